"""`convert --data` writes what was read."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from detector.data.dataset import open_dataset
from detector.data.videos import sequences
from tests.data.writers import BOX, batch, boxes_of, labelled, picture, put, voc, yolo

CAT = ("cat", 10, 10, 20, 20)


def convert(cli, *arguments, form="coco", out="out"):
    return cli("convert", "--data", *arguments, "--format", form, "--out", out)


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_splits_and_namesakes_are_kept(cli, form):
    labelled("a/train/x.png", "a/train/x.xml", [CAT])
    labelled("a/val/x.png", "a/val/x.xml", [BOX])
    labelled("b/X.jpg", "b/X.xml", [CAT, BOX])
    assert convert(cli, "a", "b", form=form).status == 0
    assert boxes_of("out") == {"train": {"x": [CAT], "X-2": [CAT, BOX]}, "val": {"x": [BOX]}}
    assert next(Path("out").rglob("X-2.jpg")).read_bytes() == Path("b/X.jpg").read_bytes()


def test_pycocotools_reads_the_boxes_and_the_crowds(cli):
    from pycocotools.coco import COCO

    labelled("set/a.png", "set/a.xml", [CAT])
    picture("set/b.png")
    put("set/b.xml", voc(extra="<difficult>1</difficult>"))
    assert "1 are left out" in convert(cli, "set", form="yolo").err
    assert convert(cli, "set", "--rename", "dog=pet").status == 0
    coco = COCO("out/_annotations.coco.json")
    rows = [(coco.cats[one["category_id"]]["name"], *one["bbox"], one["iscrowd"]) for one in coco.anns.values()]
    assert rows == [(*CAT, 0), ("pet", *BOX[1:], 1)]
    assert not Path("out/labels").exists()


def test_a_turned_photo_is_written_upright_and_a_deep_image_keeps_its_bits(cli):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture("set/turned.png", exif=exif)
    Image.fromarray(np.arange(8000, dtype=np.uint16).reshape(80, 100)).save("set/deep.tif")
    for stem in ("turned", "deep"):
        put(f"set/{stem}.txt", yolo())
    assert convert(cli, "set").status == 0
    assert boxes_of("out") == boxes_of("set")
    assert Image.open("out/turned.png").size == (80, 100)
    assert Path("out/deep.tif").read_bytes() == Path("set/deep.tif").read_bytes()


def test_videos_are_kept(cli, clips):
    assert convert(cli, clips).status == 0
    before, after = (sequences(open_dataset(data).splits["train"].images) for data in (clips, "out"))
    assert [video.tolist() for video in after] == [video.tolist() for video in before]


def test_it_says_that_unknown_classes_become_background(cli):
    batch("cats", {"a": [CAT]}, "voc")
    batch("all", {"b": [CAT, BOX]}, "voc")
    assert "1 images are not labelled for some of dog" in convert(cli, "cats", "all").err


def test_it_replaces_nothing_but_its_own_unedited_output(cli):
    batch("set", {"a": [CAT]}, "voc")
    assert convert(cli, "set", out="set").refused("did not write")
    assert convert(cli, "set").status == 0
    assert convert(cli, "out", "--single-class").refused("holds images of --data")
    index = Path("out/_annotations.coco.json")
    index.write_text(json.dumps(json.loads(index.read_text()), indent=1))
    assert convert(cli, "set").refused("_annotations.coco.json")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "either --data"),
        (["--data", "set", "--model", "default"], "either --data"),
        (["--data", "set"], "--format is required"),
        (["--model", "default", "--format", "coco"], "--format is for --data"),
    ],
)
def test_wrong_flags_are_refused(cli, arguments, words):
    assert cli("convert", "--out", "out.yaml", *arguments).refused(words)
