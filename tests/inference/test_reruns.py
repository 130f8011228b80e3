"""A second run into one folder loses nothing."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from detector.data.dataset import open_split
from detector.inference.onnx_engine import OnnxEngine
from detector.runtime.files import remove_abandoned
from tests.inference.helpers import files, picture
from tests.support import ANNOTATIONS, write_video

FORMATS = "jsonl", "coco", "yolo"


@pytest.fixture
def into_out(predict):
    def call(form, *arguments):
        return predict(*arguments, "--out", "out", "--format", form, "--conf", 0, "--max-det", 3)[0]

    return call


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def stored_lines():
    return [json.loads(line) for line in Path("out/predictions.jsonl").read_text().splitlines()]


def video(name, frames=3, seed=0):
    Path(name).parent.mkdir(exist_ok=True)
    return write_video(Path(name), np.random.default_rng(seed).integers(0, 255, (frames, 32, 48, 3), np.uint8))


@pytest.mark.parametrize("edit", [lambda text: f"{1 - int(text[0] == '1')}{text[1:]}", lambda text: ""])
def test_a_corrected_label_is_kept_and_the_others_are_written_again(into_out, edit):
    picture("in/a.png"), picture("in/b.png")
    into_out("yolo", "in")
    label = Path("out/labels/a.txt")
    label.write_text(edit(label.read_text()))
    with Path("out/data.yaml").open("a") as file:
        file.write("# checked\n")
    corrected = contents()
    Path("out/labels/b.txt").unlink()
    result = into_out("yolo", "in")
    assert result.status == 0 and "Kept 2 files" in result.err and contents() == corrected


@pytest.mark.parametrize(("form", "name"), [("coco", ANNOTATIONS), ("jsonl", "predictions.jsonl"), ("jsonl", "a.png")])
def test_an_edited_file_that_would_be_replaced_refuses_the_run(into_out, form, name):
    into_out(form, picture("a.png"))
    path = Path("out", name)
    path.write_bytes(path.read_bytes()[::-1])
    edited = contents()
    assert into_out(form, "a.png").refused(name) and contents() == edited


@pytest.mark.parametrize("form", FORMATS)
def test_a_failing_run_leaves_earlier_results_whole(into_out, monkeypatch, form):
    into_out(form, picture("a.png"), video("b.mkv", 12))
    before = contents()
    Path("broken.mp4").write_text("no video")
    assert into_out(form, "broken.mp4").status == 2 and contents() == before
    os.truncate("b.mkv", os.path.getsize("b.mkv") // 2)
    assert into_out(form, "b.mkv").status == 1 and contents() == before

    calls = iter([OnnxEngine.__call__] * 2)

    def fail_on_the_third(*arguments):
        for call in calls:
            return call(*arguments)
        raise MemoryError

    monkeypatch.setattr(OnnxEngine, "__call__", fail_on_the_third)
    assert into_out(form, picture("a.png", seed=1), picture("c.png"), picture("d.png")).status == 1
    assert contents() == before


@pytest.mark.parametrize("form", FORMATS)
def test_a_second_batch_adds_to_the_first_even_under_the_same_names(into_out, form):
    for seed, batch in enumerate("12"):
        picture(f"{batch}/a.png", seed=seed), video(f"{batch}/v.mkv", seed=seed)
    picture("2/b.png")
    into_out(form, "1")
    first = {path: content for path, content in contents().items() if path.suffix in (".png", ".jpg", ".mp4", ".txt")}
    assert into_out(form, "2").status == 0
    both = contents()
    assert first.items() <= both.items()
    assert files(stored_lines()) == ["1/a.png", *["1/v.mkv"] * 3, "2/a.png", "2/b.png", *["2/v.mkv"] * 3]
    for batch in "21":
        assert into_out(form, batch).status == 0 and contents() == both

    if form == "jsonl":
        assert {path.name for path in both if path.suffix == ".mp4"} == {"v.mp4", "v-2.mp4"}
        return
    split, _ = open_split("out")
    frames = [f"{stem}_00000{number}" for stem in ("v", "v-2") for number in range(3)]
    assert {Path(file).stem for file in split.images.files} == {"a", "a-2", "b", *frames}
    assert len(set(split.objects.images)) == 9
    if form == "coco":
        assert len(set(split.images.videos.tolist()) - {""}) == 2


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_a_data_set_takes_no_other_format_or_classes(into_out, monkeypatch, form):
    into_out("jsonl", picture("a.png"))
    assert into_out(form, "a.png").status == 0
    assert (
        next(Path("out").rglob("images/a.png" if form == "yolo" else "a.png")).read_bytes()
        == Path("a.png").read_bytes()
    )
    before = contents()
    for other in set(FORMATS) - {form}:
        assert into_out(other, "a.png").refused(f"--format {form}")
    opening = OnnxEngine.__init__

    def with_other_classes(engine, *arguments, **flags):
        opening(engine, *arguments, **flags)
        engine.card = engine.card.model_copy(update={"classes": engine.card.classes[::-1]})

    monkeypatch.setattr(OnnxEngine, "__init__", with_other_classes)
    assert into_out(form, "a.png").refused("other classes") and contents() == before


@pytest.mark.parametrize("out", [[], ["--out", "runs/predict"]])
def test_the_next_run_clears_what_a_killed_one_left(predict, out):
    Path("runs/predict").mkdir(parents=True)
    for suffix in ("jsonl", "claim", "0", "1"):
        Path(f"runs/predict/.partial-00.{suffix}").touch()
    assert predict(picture("a.png"), *out)[0].status == 0 and not list(Path().rglob(".partial-*"))


def test_the_files_of_a_run_that_is_alive_are_not_cleared(into_out, monkeypatch):
    call = OnnxEngine.__call__
    monkeypatch.setattr(OnnxEngine, "__call__", lambda *arguments: remove_abandoned(Path()) or call(*arguments))
    assert into_out("jsonl", *(picture(f"{name}.png") for name in "abcd")).status == 0
    assert len(list(Path("out").glob("*.png"))) == len(stored_lines()) == 4
