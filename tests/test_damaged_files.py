"""A stored file that has been damaged gets one message that names it."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from detector.stored.checkpoint import read_tensors, write_tensors
from tests.support import ROOT, edit_json

RESUME = ["train", "--resume", "--out", "run"]


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(ROOT / "tests/stored/1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_weights(cli, value):
    header = read_tensors(path := Path("run/last.safetensors"))
    tensors = header.pop("tensors")
    tensors["nodes.stem.block.layer.conv.weight"][0, 0, 0, 0] = value
    write_tensors(path, tensors, header | {"format": 1})
    assert cli("predict", "--weights", path, "--source", "data/valid").refused("NaN or infinity", "stem")


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record.pop("recipe"),
        lambda record: record.update(settings=[]),
        lambda record: record["settings"].pop("device"),
        lambda record: record["settings"].update(seed="x"),
        lambda record: record["recipe"].update(sides=[64]),
        lambda record: record["architecture"].update(spec=3),
    ],
)
def test_a_runs_record(cli, damage):
    edit_json(Path("run/run.json"), damage)
    assert cli(*RESUME).refused("run.json", "damaged")


@pytest.mark.parametrize("change", [{"history": None}, {"history": [{}]}, {"shares": []}, {"frozen": 3}])
def test_a_resume_file(cli, change):
    header = read_tensors(path := Path("run/resume.safetensors"))
    tensors = header.pop("tensors")
    write_tensors(path, tensors, header | change | {"format": 1})
    assert cli(*RESUME).refused("resume.safetensors", "damaged")


@pytest.mark.parametrize(
    "damage",
    [
        lambda header: "{",
        lambda header: "[]",
        lambda header: json.dumps(header | {"classes": 3}),
        lambda header: json.dumps(header | {"imgsz": [64]}),
        lambda header: json.dumps(header | {"pixel_levels": "x"}),
        lambda header: json.dumps({"format": 1}),
    ],
)
def test_an_onnx_header(cli, damage):
    model = onnx.load("model.onnx")
    entry = next(entry for entry in model.metadata_props if entry.key == "detector")
    entry.value = damage(json.loads(entry.value))
    onnx.save(model, "model.onnx")
    assert cli("predict", "--weights", "model.onnx", "--source", "data/valid").refused("model.onnx", "damaged")
