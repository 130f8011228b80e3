"""What `predict` reads, passes over and may overwrite."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from PIL import Image

import detector
from detector.runtime.files import replacing, sole_writer
from tests.inference.helpers import ONNX, files, picture


def test_each_file_that_is_passed_over_is_counted_with_its_reason(predict):
    for name in ("in/a.png", "in/.b.png", "in/.cache/c.png", "in/out/d.png", "elsewhere/e.png"):
        picture(name)
    for name in ("in/f.cr2", "in/g.txt"):
        Path(name).touch()
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    result, lines = predict("in", "--out", "in/out")
    assert result.status == 0 and files(lines) == ["in/a.png", "in/linked/e.png"]
    for words in ("2 (hidden)", "1 (inside --out)", "2 (not named as an image", "1 (links back", "Passed over 6."):
        assert words in result.err
    assert predict("in/*.cr2")[0].refused("no images", "f.cr2")


@pytest.mark.parametrize("source", [".", "**/*.png"])
def test_earlier_output_is_not_read_again(predict, source):
    picture("a.png")
    for out in ([], [], ["--out", "results"], ["--out", "results"], []):
        assert files(predict(source, *out)[1]) == ["a.png"]
    shutil.copytree("results", "copy", copy_function=shutil.copy)
    picture("results/mine.png")
    assert files(predict(source)[1]) == ["a.png", "results/mine.png"]
    assert files(predict("copy")[1]) == ["copy/a.png"]  # named on purpose


def test_out_replaces_its_own_pictures_and_never_a_users(predict):
    picture("in/a.png")
    mine = picture("album/a.png", width=50).read_bytes()
    assert predict("in", "--out", "album")[0].refused("a.png", "did not write")
    assert os.listdir("album") == ["a.png"] and Path("album/a.png").read_bytes() == mine
    assert predict("in", "--out", "album", "--draw", "false")[0].status == 0
    assert predict("in", "--out", "album")[0].refused("did not write")

    assert predict("in", "--out", "out")[0].status == predict("in", "--out", "out", "--conf", 0)[0].status == 0
    Path("out/a.png").write_bytes(mine)
    assert predict("in", "--out", "out")[0].refused("did not write")


@pytest.mark.parametrize("name", ["a.tif", "a.webp", "a.png"])
def test_every_page_is_read(predict, caplog, name):
    first, *rest = (Image.new("RGB", (48, 32), (level,) * 3) for level in (0, 100, 200))
    first.save(name, save_all=True, append_images=rest, lossless=True)
    assert [line["page"] for line in predict(name, "--conf", 1)[1]] == [0, 1, 2]
    drawn = [Image.open(f"runs/predict/a{page}.png").getpixel((0, 0))[0] for page in ("", ".page1", ".page2")]
    assert drawn == [0, 100, 200]
    assert len(detector.load(ONNX).predict(name)) == 1
    assert "3 pages, and only the first" in caplog.text


def test_previews_are_not_pages_and_a_lost_page_is_reported(predict):
    photo, preview = Image.new("RGB", (48, 32)), Image.new("RGB", (24, 16))
    photo.save("phone.jpg", "MPO", save_all=True, append_images=[preview])
    photo, preview = photo.copy(), preview.copy()  # without the JPEG encoder's settings
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    photo.save("map.tif", save_all=True, append_images=[preview])
    assert [(line["width"], "page" in line) for line in predict("phone.jpg", "map.tif")[1]] == [(48, False)] * 2

    photo.save("cut.tif", save_all=True, append_images=[photo] * 3)
    os.truncate("cut.tif", os.path.getsize("cut.tif") * 5 // 8)
    result, lines = predict("cut.tif")
    assert result.status == 1 and len(lines) == 2


def test_threads_that_write_to_one_folder_do_not_mix():
    both_written = Barrier(2, timeout=300)

    def write(name):
        with replacing(Path(f"{name}.json")) as partial:
            partial.write_text(name)
            both_written.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.json": "a", "b.json": "b"}


def test_a_folders_writer_refuses_a_second_and_clears_only_what_is_abandoned():
    def enter():
        with sole_writer(Path()):
            pass

    Path(".partial-1.png").touch()
    with replacing(Path("a.json")) as partial:
        partial.write_text("a")
        with sole_writer(Path()), ThreadPoolExecutor(1) as pool, pytest.raises(detector.UserError, match="thread"):
            pool.submit(enter).result()
    assert [path.name for path in Path().glob("*") if path.name != ".lock"] == ["a.json"]
