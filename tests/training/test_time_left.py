"""An epoch's line says how long the run will still take."""

import re
from itertools import count
from types import SimpleNamespace

import pytest

from detector.runtime.display import duration_text
from detector.training import trainer
from tests.support import ROOT, flags


@pytest.mark.parametrize(("seconds", "text"), [(0.2, "1 s"), (89, "89 s"), (600, "10 min"), (7190, "2 h 0 min")])
def test_durations(seconds, text):
    assert duration_text(seconds) == text


def test_the_time_left_counts_the_epochs_and_validations_to_come(cli, few, monkeypatch):
    """By this clock, each epoch and each validation takes a minute."""
    monkeypatch.setattr(trainer, "time", SimpleNamespace(perf_counter=count(step=60).__next__))
    monkeypatch.setattr("detector.evaluation.validation.render", lambda figure: b"")
    settings = flags(data=few, model=ROOT / "tests/mini.yaml", imgsz=64, epochs=5, val_every=2, progressive=False)
    done = cli("train", *settings, "--export", "false")
    assert re.findall(r"Epoch (\d)/5: .*about (.*) left", done.err) == [
        ("1", "4 min"),  # no validation has been timed yet
        ("2", "5 min"),
        ("3", "4 min"),
        ("4", "2 min"),
    ]
