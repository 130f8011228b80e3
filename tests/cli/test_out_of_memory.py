import cv2
import numpy as np
import onnx.parser
import pytest
import torch

import detector
from detector.cli.commands import COMMANDS
from detector.inference.onnx_engine import OnnxEngine, open_session
from tests.support import ROOT

STORED = ROOT / "tests/stored/1"
HUGE = 2**58  # past any address space, so that it fails at once


def in_onnx_runtime():
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (int64[1] n) => (float[N] y) {y = ConstantOfShape(n)}'
    )
    open_session(graph.SerializeToString()).run(None, {"n": np.array([HUGE])})


def raising(error):
    def fail(*_):
        raise error

    return fail


FAILURES = {
    "python": lambda: bytearray(HUGE),
    "numpy": lambda: np.empty(HUGE),
    "torch": lambda: torch.empty(HUGE),
    "opencv": lambda: cv2.resize(np.zeros((2, 2), np.uint8), (2**29, 2**29)),
    "onnxruntime": in_onnx_runtime,
    "cuda": raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")),
    "mps": raising(RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)")),
}


@pytest.mark.parametrize("library", FAILURES)
def test_each_librarys_failure_is_one_line(cli, monkeypatch, library):
    monkeypatch.setattr(OnnxEngine, "__call__", lambda *_: FAILURES[library]())
    weights, image = STORED / "model.onnx", STORED / "data/valid/0001.png"
    result = cli("predict", "--weights", weights, "--source", image)
    assert result.status == 1
    assert result.err == "Error: Ran out of memory. Lower --batch or --imgsz, or close other programs.\n"
    with pytest.raises(detector.RunError, match="out of memory"):
        detector.load(weights).predict(image)
    with pytest.raises(detector.RunError, match="out of memory"):
        detector.validate(weights=weights, data=STORED / "data")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_reports_it_and_advises_only_its_own_flags(cli, monkeypatch, name):
    fields = COMMANDS[name].settings.model_fields
    monkeypatch.setitem(COMMANDS, name, COMMANDS[name]._replace(run=raising(MemoryError())))
    result = cli(name, *(part for key, field in fields.items() if field.is_required() for part in (f"--{key}", "2")))
    assert result.status == 1
    assert "Ran out of memory" in result.err
    assert ("--batch" in result.err) == ("batch" in fields)


def test_other_errors_are_left_alone(cli, monkeypatch):
    assert cli("check", "--data", "out of memory").refused("does not exist")
    monkeypatch.setitem(COMMANDS, "info", COMMANDS["info"]._replace(run=raising(RuntimeError("a bug"))))
    with pytest.raises(RuntimeError, match="a bug"):
        cli("info")
