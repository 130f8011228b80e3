"""Files that a release wrote must open in every later one. Never rewrite the samples: add new ones beside them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.ablation.jobs import Job, stored_scores
from detector.config.settings import TrainSettings
from detector.stored.checkpoint import read_tensors, write_tensors
from tests.support import ROOT, edit_json

STORED = ROOT / "tests/stored/1"


@pytest.fixture(params=["1", "2"])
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


def test_newer_formats_are_refused(cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    for name, newer, command in (
        ("last", 4, ["info", "--weights", "run/last.safetensors"]),
        ("resume", 3, ["train", "--resume", "--out", "run"]),
    ):
        header = read_tensors(Path(f"run/{name}.safetensors"))
        tensors = header.pop("tensors")
        write_tensors(Path(f"run/{name}.safetensors"), tensors, header | {"format": newer})
        assert cli(*command).refused(f"{name}.safetensors", f"version {newer}", "Upgrade")
    edit_json(Path("run/run.json"), lambda record: record.update(format=3))
    assert cli("train", "--resume", "--out", "run").refused("run.json", "version 3")
