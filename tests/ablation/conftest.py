import pytest

from detector.commands import ablate
from detector.loss.iou import BOX_LOSSES
from detector.model.attention import KINDS
from detector.model.blocks import BLOCKS


@pytest.fixture(autouse=True)
def forget_plugins():
    yield
    for table in (KINDS, BLOCKS, BOX_LOSSES):
        table.pop("mine", None)


@pytest.fixture
def no_extras(monkeypatch):
    """Exports and pictures take most of a tiny study's time."""
    monkeypatch.setattr(ablate, "measure_variants", lambda planned: ({}, []))
    monkeypatch.setattr(ablate, "_heat_maps", lambda *_: [])
    for plot in ("commands.ablate.plot_learning", "ablation.report.plot_intervals", "ablation.report.plot_latency"):
        monkeypatch.setattr(f"detector.{plot}", lambda _: b"")
    monkeypatch.setattr("detector.training.run.plot_curves", lambda *_: None)


@pytest.fixture
def settings(learnt, data):
    return {"data": data, "weights": learnt.weights, "epochs": 1, "batch": 6, "seeds": 2, "device": "cpu", "out": "out"}
