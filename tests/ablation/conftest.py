import pytest

from detector.ablation import outputs, plots, report
from detector.loss.iou import BOX_LOSSES
from detector.model.attention import KINDS
from detector.model.blocks import BLOCKS
from tests.support import MINI


@pytest.fixture(autouse=True)
def forget_plugins():
    yield
    for table in (KINDS, BLOCKS, BOX_LOSSES):
        for name in [name for name in table if name.startswith("mine")]:
            del table[name]


@pytest.fixture
def no_extras(monkeypatch):
    """Exports and pictures take most of a tiny study's time."""
    monkeypatch.setattr(report, "measure_variants", lambda planned: ({}, []))
    monkeypatch.setattr(report, "heat_maps", lambda *_: [])
    monkeypatch.setattr(report, "measure_reliance", lambda *_: [])
    monkeypatch.setattr(outputs, "render", lambda *_, **__: b"")
    for plot in ("intervals", "learning", "precision_recall", "latency", "network"):
        monkeypatch.setattr(plots, f"plot_{plot}", lambda *_: None)
    monkeypatch.setattr("detector.training.run.plot_curves", lambda *_: b"")


@pytest.fixture
def settings(learnt, data):
    return {"data": data, "weights": learnt.weights, "epochs": 1, "batch": 6, "seeds": 2, "device": "cpu", "out": "out"}


@pytest.fixture
def quick(data):
    """For tests that need runs, and no scores above zero."""
    return {
        "data": data,
        "model": MINI,
        "imgsz": 64,
        "epochs": 1,
        "batch": 6,
        "seeds": 1,
        "device": "cpu",
        "out": "out",
    }
