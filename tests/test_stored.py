"""Files that a release wrote must open in every later one. Never rewrite the samples: add new ones beside them."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import detector
from detector.ablation.jobs import Job, stored_scores
from detector.cli.commands import COMMANDS
from detector.config.card import CardFlags, ModelCard
from detector.config.settings import TrainSettings
from detector.data.splitting.lineage import as_reference
from detector.stored.checkpoint import load_checkpoint, read_tensors, write_tensors
from detector.stored.migrations.models import ONNX, RESUME, WEIGHTS
from tests.support import ROOT, edit_json

STORED = ROOT / "tests/stored/1"


@pytest.fixture(params=["1", "2", "3", "4"])
def stored(request):
    return ROOT / "tests/stored" / request.param


@pytest.mark.parametrize("name", ["run/last.safetensors", "model.onnx"])
def test_weights_give_the_detections_they_gave(stored, name):
    (found,) = detector.load(stored / name).predict(stored / "data/valid/0001.png", conf=0)
    for wanted in json.loads((stored / "detections.json").read_text()):  # scores this close may come in any order
        same = [one for one in found.detections if np.allclose(one.box, wanted["box"], atol=0.02)]
        (match,) = (one for one in same if (one.category_id, one.name) == (wanted["category_id"], wanted["name"]))
        assert match.score == pytest.approx(wanted["score"], rel=2e-3)


def test_an_interrupted_run_resumes_and_its_config_trains(stored):
    before = (stored / "run/metrics.jsonl").read_text()
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    assert detector.train(out="run", resume=True).epochs == 12
    assert len(before.splitlines()) == 10 and Path("run/metrics.jsonl").read_text().startswith(before)
    assert detector.train(config="run/config.yaml").epochs == 12


def test_a_studys_result_is_read(stored):
    scores = stored_scores(Job("baseline", 0, TrainSettings(out=stored / "study")))
    assert len(scores) >= 12 and scores["ap"] == json.loads((stored / "study/result.json").read_text())["ap"]


UNSTATED = {"rect": False, "reduce_jpeg": False, "tile": 0, "pixel_range": None}
UNSTATED |= {"nms": False, "iou": 0.7, "agnostic": False, "multi_label": True, "max_det": 300, "voters": 0}
CARDS = {
    "1": {},
    "2": {"rect": True, "reduce_jpeg": True, "tile": 0, "pixel_range": None}
    | {"nms": True, "iou": 0.6, "multi_label": True, "max_det": 300},
    "3": {"rect": True, "reduce_jpeg": True, "tile": 0, "pixel_range": None}
    | {"nms": True, "iou": 0.55, "agnostic": True, "multi_label": True, "max_det": 300, "voters": 500},
    "4": {"rect": True, "reduce_jpeg": True, "tile": 0, "pixel_range": None}
    | {"nms": True, "iou": 0.55, "agnostic": False, "multi_label": True, "max_det": 300, "voters": 500},
}


def test_old_weights_and_onnx_files_become_the_same_card(stored):
    checkpoint = load_checkpoint(stored / "run/last.safetensors")
    options = UNSTATED | CARDS[stored.name]
    assert checkpoint.card.imgsz == (64, 64)
    assert checkpoint.card.options == options
    assert set(checkpoint.assumed) == UNSTATED.keys() - CARDS[stored.name].keys()
    header = ONNX.upgrade(json.loads(onnx_metadata(stored / "model.onnx")), "model.onnx")
    assert header["preprocess"] | header["postprocess"] == options


def onnx_metadata(path):
    return next(entry.value for entry in onnx.load(path).metadata_props if entry.key == "detector")


def test_what_the_migrations_of_weights_and_resume_state_give():
    weights = {
        "format": 2,
        "imgsz": 96,
        "pixel_levels": [10, 4000],
        "framing": {"rect": False, "reduce_jpeg": True, "tile": 128},
        "decoding": {"nms": True, "iou": 0.5, "multi_label": False, "max_det": 100_000, "voting": False},
        "tensors": {"many.boxes.0": 1, "one.classes.0": 2, "nodes.one.block": 3},
    }
    assert WEIGHTS.upgrade(weights, "weights") == {
        "imgsz": [96, 96],
        "preprocess": {"rect": False, "reduce_jpeg": True, "tile": 128, "pixel_range": [10, 4000]},
        "postprocess": {"nms": True, "iou": 0.5, "multi_label": False, "max_det": 100_000, "voters": 0}
        | {"agnostic": False},
        "assumed": ["agnostic"],
        "tensors": {"head.one2many.boxes.0": 1, "head.one2one.classes.0": 2, "nodes.one.block": 3},
    }
    assert ONNX.upgrade({"format": 1, "decoding": {"voting": True}}, "file")["postprocess"]["voters"] == 500
    assert ONNX.upgrade({"format": 2, "raw": True}, "file") == {"raw": True, "layout": "raw"}
    assert ONNX.upgrade({"format": 2, "raw": False}, "file") == {"raw": False, "layout": "detections"}
    resume = {
        "format": 1,
        "history": [],
        "shares": {"many.a": 0.3},
        "frozen": ["one.b"],
        "tensors": {"model/many.a": 1},
    }
    assert RESUME.upgrade(resume, "resume") == {
        "history": [],
        "lr_scales": {"head.one2many.a": 0.3},
        "frozen": ["head.one2one.b"],
        "tensors": {"model/head.one2many.a": 1},
    }


def test_weights_and_their_onnx_file_hold_the_same_card(learnt):
    weights, exported = read_tensors(learnt.weights), json.loads(onnx_metadata(learnt.onnx))
    weights["trained_on"] = as_reference(weights["trained_on"])
    assert all(weights[key] == exported[key] for key in ModelCard.model_fields)


def test_every_option_of_the_card_is_a_flag_and_a_keyword_of_load():
    for command in ("train", "ablate", "val", "predict", "export"):
        assert CardFlags.model_fields.keys() <= COMMANDS[command].settings.model_fields.keys()
    assert {"tile", "pixel_range", "iou", "agnostic"} <= inspect.signature(detector.load).parameters.keys()


def test_newer_formats_are_refused(cli):
    for name, newer, command in (
        ("last", 5, ["info", "--weights", "run/last.safetensors"]),
        ("resume", 3, ["train", "--resume", "--out", "run"]),
    ):
        shutil.copytree(STORED, ".", dirs_exist_ok=True)
        header = read_tensors(Path(f"run/{name}.safetensors"))
        tensors = header.pop("tensors")
        write_tensors(Path(f"run/{name}.safetensors"), tensors, header | {"format": newer})
        assert cli(*command).refused(f"{name}.safetensors", f"version {newer}", "Upgrade")
    edit_json(Path("run/run.json"), lambda record: record.update(format=5))
    assert cli("train", "--resume", "--out", "run").refused("run.json", "version 5")
