"""run.json: its migrations, and resuming a run that an earlier release started."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import create_model

import detector
from detector.config import recipe
from detector.config.settings import TrainSettings
from detector.data import resume
from detector.data.splitting.hold_out import open_for_training
from detector.data.splitting.lineage import UNKNOWN, seen
from detector.stored import run_record, runs
from detector.stored.checkpoint import load_checkpoint
from detector.stored.migrations.lineage import trained_on
from detector.stored.migrations.runs import RUN
from detector.stored.runs import RunFolder
from detector.training.prepare import ALONE
from detector.training.resuming import prepare_resumed
from tests.support import ANNOTATIONS, MINI, QUICK, ROOT, edit_json

STORED = ROOT / "tests/stored"


def copy_released(version):
    shutil.copytree(STORED / str(version), ".", dirs_exist_ok=True)


def resumed(**given):
    return prepare_resumed(TrainSettings(**given), RunFolder(Path("run")), ALONE)


def upgraded(version):
    return RUN.upgrade(json.loads((STORED / f"{version}/run/run.json").read_text()), "run.json")


def test_the_recipe_of_format_1():
    assert upgraded(1)["recipe"] == json.loads("""{
        "epochs": 12, "batch": 2, "accumulate": 1, "steps_per_epoch": 1, "progressive": true, "progressive_start": 0.6,
        "imgsz_schedule": [40, 40, 40, 40, 40, 48, 48, 48, 64, 64, 64, 64], "clip_share": 0.35, "clip_frames": 1,
        "lr": 0.03, "adam_lr": 0.009, "loaded_lr": 0.1, "warmup": 0.05, "cooldown": 0.6, "weight_decay": 0.1,
        "momentum": 0.9, "muon_iterations": 3, "adam_betas": [0.9, 0.99], "clip": 10, "bn_momentum": 0.1,
        "hold_stride": 0, "hold_statistics": false,
        "ema_steps": 1, "box_gain": 7.5, "box_loss": "ciou", "class_gain": 0.5, "l1_gain": 1.5, "dfl_gain": 1.5,
        "one2one_weight": 0.5, "teacher_gain": 40, "tal_alpha": 0.5, "tal_beta": 6, "tal_topk": 10, "one2one_topk": 7,
        "mosaic": 1, "mosaic_off": null, "mosaic_epochs": 9, "zoom": 0.5, "shift": 0.1, "hue": 0.015,
        "saturation": 0.5, "brightness": 0.3, "flip": 0.5, "flipud": 0, "rotate90": 0, "rect": false, "frame_step": 2
    }""")


def test_format_1_without_gains_in_its_recipe_has_that_releases():
    stored = json.loads((STORED / "1/run/run.json").read_text())
    del stored["recipe"]["class_gain"], stored["recipe"]["overlap_power"]
    header = RUN.upgrade(stored, "run.json")
    for part in (header["recipe"], header["settings"]):
        assert (part["class_gain"], part["tal_beta"]) == (2.0, 2.0)


def test_the_record_of_format_2():
    stored = json.loads((STORED / "2/run/run.json").read_text())
    stored["settings"] |= {"tile": 128, "max_det": 1000}
    header = RUN.upgrade(stored | {"teaching": "dinov2/abc", "videos": "def"}, "run.json")
    assert header == {key: stored[key] for key in ("settings", "architecture", "weights", "processes")} | {
        "recipe": stored["recipe"] | {"hold_stride": 0, "hold_statistics": False},
        "card": {
            "classes": [],
            "imgsz": [64, 64],
            "preprocess": {"rect": True, "reduce_jpeg": True, "tile": 128},
            "postprocess": {"nms": True, "iou": 0.6, "max_det": 1000, "voters": 500},
        },
        "data": {"fingerprint": stored["data"], "unlabelled": "abc", "videos": "def"},
        "teacher": "dinov2",
        "hold_out_kept_videos": True,
    }


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_run_keeps_its_card_and_updates_its_own_files(version, caplog):
    copy_released(version)
    before = load_checkpoint(Path("run/last.safetensors")).card
    config = Path("run/config.yaml").read_bytes()
    after = load_checkpoint(detector.train(out="run", resume=True).last).card
    assert (dict(after.preprocess), dict(after.postprocess)) == (dict(before.preprocess), dict(before.postprocess))
    assert json.loads(Path("run/run.json").read_text())["format"] == 4 and "reads differently" not in caplog.text
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == 12
    assert Path("run/config.yaml").read_bytes() == config and not list(Path("run").glob("*-2.*"))


def test_a_released_run_whose_weights_are_gone_takes_its_card_from_its_settings():
    copy_released(1)
    Path("run/last.safetensors").unlink()
    card = resumed().card
    assert [category.name for category in card.classes] == ["circle", "square", "triangle"]
    assert (card.postprocess.nms, card.preprocess.rect, card.imgsz) == (False, False, (64, 64))


def one_split(videos):
    """Fifteen images, of which the last copies the third. Written by hand, as an encoder's bytes may change."""
    Path("set").mkdir()
    coco = json.loads((STORED / "2/data/train" / ANNOTATIONS).read_text()) | {"images": [], "annotations": []}
    for number in range(15):
        rows = [bytes([(2 if number == 14 else number) + 5 * row]) * 20 for row in range(16)]
        Path(f"set/{number}.pgm").write_bytes(b"P5 20 16 255\n" + b"".join(rows))
        frame = {"video_id": number // 2, "frame_id": number % 2} if videos else {}
        coco["images"].append({"id": number, "file_name": f"{number}.pgm", "width": 20, "height": 16} | frame)
        box = {"id": number + 1, "image_id": number, "category_id": number % 3 + 1, "bbox": [2, 2, 9, 9], "area": 81}
        coco["annotations"].append(box)
    Path("set", ANNOTATIONS).write_text(json.dumps(coco))


def stems(split):
    return sorted(int(Path(file).stem) for file in split.images.files.tolist())


# Each fingerprint and hold-out is what that release gave.
STILLS = "705ea09cc836ac278dfeb55f2e2d89f093944007d4177696da4ecd5cadd406ed", [0, 2, 3, 14]
VIDEOS = "87fc72423ee763f9d3252e872b52d8b566c54b80e2ee2191c21337a9f21198e7", [4, 5]


@pytest.mark.parametrize(
    ("version", "videos", "fingerprint", "held_out"),
    [
        (2, False, *STILLS),
        (2, True, *VIDEOS),
        (1, True, *STILLS),
        (2, True, *STILLS),  # it did not know the images for frames
        (2, True, "read differently", VIDEOS[1]),
        (1, True, "read differently", STILLS[1]),
    ],
)
def test_a_released_run_has_the_hold_out_that_it_had(version, videos, fingerprint, held_out, caplog):
    copy_released(version)
    one_split(videos)
    edit_json(Path("run/run.json"), lambda record: record.update(data=fingerprint))
    setup = resumed(data="set")
    assert stems(setup.dataset.splits["val"]) == held_out
    assert ("reads differently" in caplog.text) == (fingerprint == "read differently")

    RunFolder(Path("run")).claim_files(setup.progress.history)
    RunFolder(Path("run")).write_record(setup.record)
    caplog.clear()
    assert stems(resumed(data="set").dataset.splits["val"]) == held_out and "reads differently" not in caplog.text


def test_released_weights_learn_their_training_images_from_their_run():
    copy_released(2)
    dataset = open_for_training("data")
    lineage = trained_on(load_checkpoint(Path("run/last.safetensors")))
    assert [seen(split.images, [lineage]).mean() for split in dataset.splits.values()] == [1, 0]
    shutil.rmtree("data")
    assert trained_on(load_checkpoint(Path("run/last.safetensors"))) == UNKNOWN


def test_other_classes_are_answered_with_the_command_that_fine_tunes(cli):
    copy_released(1)
    for split in ("train", "valid"):
        edit_json(Path("data", split, ANNOTATIONS), lambda coco: coco["categories"][0].update(name="disc"))
    refusal = cli("train", "--resume", "--out", "run")
    assert refusal.refused("disc", "`detector train --weights run/last.safetensors --data data`")


def test_a_later_release_tells_an_edit_from_another_reading(data, monkeypatch, caplog):
    detector.train(data=data, out="run", **QUICK | {"model": MINI, "epochs": 1})
    edit_json(Path("run/run.json"), lambda record: record["data"].update(fingerprint="as it was read then"))
    with pytest.raises(detector.UserError, match="other images or labels"):
        resumed()
    monkeypatch.setattr(resume, "__version__", "99.0")
    assert resumed() and "reads differently" in caplog.text

    labels = data / "train" / ANNOTATIONS
    original = labels.read_bytes()
    edit_json(labels, lambda coco: coco["annotations"].pop())
    with pytest.raises(detector.UserError, match="other images or labels"):
        resumed()
    labels.write_bytes(original)
    shutil.copy(data / "train/0002.png", data / "train/0001.png")
    with pytest.raises(detector.UserError, match="other images or labels"):
        resumed()


def test_a_new_hyperparameter_leaves_stored_runs_whole(monkeypatch):
    copy_released(2)
    RunFolder(Path("run")).claim_files([])
    RunFolder(Path("run")).write_record(RunFolder(Path("run")).read_record())
    later_recipe = create_model("Recipe", __base__=recipe.Recipe, blur=(float, 0.25))
    later_settings = create_model("TrainSettings", __base__=TrainSettings, blur=(float, 0.25))
    monkeypatch.setattr(run_record, "TrainSettings", later_settings)
    monkeypatch.setattr(runs, "RunRecord", create_model("Record", __base__=runs.RunRecord, recipe=(later_recipe, ...)))
    # As if this option of the card had been added since as well.
    edit_json(Path("run/run.json"), lambda record: record["card"]["postprocess"].pop("agnostic"))
    record = RunFolder(Path("run")).read_record()
    assert (record.recipe.blur, record.settings["blur"]) == (0.25, 0.25)
    assert record.card.postprocess.agnostic is False


def test_a_run_that_numbered_its_classes_keeps_the_numbers_once_their_names_are_found():
    copy_released(3)
    numbered = [[number, f"class_{number}"] for number in (1, 2, 3)]
    edit_json(Path("run/run.json"), lambda record: record["card"].update(classes=numbered))
    assert [list(category) for category in resumed().dataset.classes] == numbered
