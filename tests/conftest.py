import json
import logging
import os
import shutil
from typing import NamedTuple

# Only the test of the real DINOv2 downloads anything, and not where the environment says offline.
os.environ.setdefault(
    "HF_HUB_OFFLINE", "0" if os.environ.get("DETECTOR_OFFLINE", "").lower() in ("", "0", "false") else "1"
)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Test files run side by side, and threads that wait for each other on shared cores are many times slower than one.
os.environ.update(OMP_NUM_THREADS="1", DETECTOR_OFFLINE="1", YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")

import pytest
import torch
from filelock import FileLock

import detector
from detector.cli import main
from detector.data.demo import generate
from tests.support import ROOT, TINY

os.environ["PYTHONPATH"] = str(ROOT)
# pytest adds its handler to loggers that do not propagate, and any handler here turns on torch's slow tracing.
logging.getLogger("torch.__trace").propagate = True


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert self.status == 2, self.err
        assert self.out == ""
        assert self.err.count("Error:") == 1
        for word in words:
            assert word in self.err
        return True


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def few(tmp_path_factory):
    """Too few images to learn from. Read it only."""
    folder = tmp_path_factory.mktemp("few")
    generate(folder, {"train": 12, "valid": 5})
    return folder


@pytest.fixture
def clips(tmp_path):
    """Videos of 8 frames, in COCO-VID."""
    generate(tmp_path / "clips", {"train": 3, "valid": 2}, name="demo-video")
    return tmp_path / "clips"


@pytest.fixture
def data(few, tmp_path):
    """A copy of `few` to edit."""
    return shutil.copytree(few, tmp_path / "data")


class Learnt(NamedTuple):
    data: object
    out: object
    weights: object
    onnx: object


@pytest.fixture(scope="session")
def learnt(tmp_path_factory, worker_id):
    """One small run that has really learnt, shared by all test processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "learnt"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            generate(folder / "data", {"train": 128, "valid": 32})
            detector.train(data=folder / "data", model=TINY, imgsz=128, epochs=12, out=folder / "run", device="cpu")
    return Learnt(folder / "data", folder / "run", folder / "run/best.safetensors", folder / "run/best.onnx")


def pytest_collection_modifyitems(items):
    """One process starts at the top and trains `learnt`. The other starts halfway down, and need not wait for it."""
    items.sort(key=lambda item: "learnt" not in item.fixturenames)
