from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from detector.ablation import plots
from detector.ablation.analysis import Analysis
from detector.ablation.changes import find_changes
from detector.ablation.statistics import seeds_needed
from detector.ablation.wording import _advice_on_folds
from detector.viz.network import PLAIN, lay_out
from tests.support import TINY, planned, study


def test_a_drawing_marks_exactly_what_changed(few):
    Path("other.yaml").write_text(
        f"base: {TINY}\nnodes: {{p5_up: {{type: dysample}}, extra: {{type: conv, channels: 512, after: p4}}}}"
    )
    study(base={}, other={"model": "other.yaml", "attention": {"p3": None, "p5": "c2psa+cbam"}})
    base, other = (variant.setup for variant in planned(data=few, model=TINY, imgsz=64).values())
    assert {box.fill for box in plots.network_boxes(base.model, find_changes(base, base, []))} == {PLAIN}
    boxes = plots.network_boxes(other.model, find_changes(base, other, []))
    meanings = {fill: meaning for meaning, fill in plots._MARKS.items()}
    assert {box.name: meanings[box.fill] for box in boxes if box.fill != PLAIN} == {
        "p3": "attention removed",
        "extra": "added",
        "down5": "changed",  # it reads the new node
        "p5": "added",
        "p5_up": "changed",
    }

    centres, rows = lay_out(boxes)
    assert all(rows[box.stride][0] < centres[box.name][1] < rows[box.stride][1] for box in boxes)
    assert all((np.abs(first - second) > (2, 0.5)).any() for first, second in combinations(centres.values(), 2))
    assert centres["p5"][0] < centres["mid4"][0] < centres["out4"][0] < centres["head on out4"][0]


def test_the_advice_on_seeds_uses_the_variance_that_the_interval_does(monkeypatch):
    differences = np.array([[0, 0, 0], [-1e-4, 0, 1e-4], [-0.02, 0, 0.02]])
    monkeypatch.setattr("detector.ablation.analysis.stored_scores", lambda difference: {"ap": 0.5 + difference})
    analysis = Analysis({str(row): SimpleNamespace(jobs=row) for row in differences}, [], groups=5)
    assert analysis._seeds_needed(1, folds=1) == pytest.approx(seeds_needed(0.02 / 2**0.5, 2), abs=1)
    assert analysis._seeds_needed(2, folds=1) == seeds_needed(0.02, 2) > analysis._seeds_needed(2, folds=3)


@pytest.mark.parametrize(("with_images", "advised"), [(0.03, True), (0.0101, False)])
def test_folds_are_advised_where_the_images_make_most_of_the_noise(with_images, advised):
    row = SimpleNamespace(interval=(-0.01, 0.01), interval_with_images=(-with_images, with_images))
    report = SimpleNamespace(compared=[row], folds=1, split="val")
    assert bool(_advice_on_folds(report)) == advised
