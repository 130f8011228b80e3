"""Paired differences between models on the same images, with intervals from resampling those images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from detector.data.records import Split
from detector.evaluation.detections import Detections
from detector.evaluation.floor import learnt_nothing
from detector.evaluation.intervals import Estimate, estimate
from detector.evaluation.resampling import (
    draw_weights,
    groups_with_classes,
    mean_over_classes,
    resampled_half_width,
    weighted_class_ap,
)
from detector.evaluation.scores import Scores
from detector.runtime.display import Displayed
from detector.runtime.timing import Timing

RESOLUTION = 0.0005  # of AP. Two runtimes' rounding moves it by less, and does so alike in every resampling.
MIN_CLASS_GROUPS = 5  # that have a class. Fewer can all favour one model by chance, and resampling cannot show that.


@dataclass(frozen=True)
class ComparedClass:
    """One model on one class that has boxes. The difference is from the first model."""

    name: str
    boxes: int
    known: bool  # whether the model has this class. Saved predictions have those that they detect.
    ap: float
    delta: float
    interval: tuple[float, float] | None
    verdict: str | None


@dataclass(frozen=True)
class SharedClasses:
    """One model on the classes that both it and the first model know."""

    names: list[str]
    ap: float
    delta: float
    interval: tuple[float, float] | None
    verdict: str | None


@dataclass(frozen=True)
class ComparedModel:
    """AP figures are fractions. The difference is from the first model."""

    name: str
    ap: float
    ap50: float
    delta: float
    interval: tuple[float, float] | None
    verdict: str | None  # baseline, better, worse or unclear
    latency_ms: float | None  # of one input at the model's size; None for saved predictions
    runtime: str | None
    leak_share: float | None
    latency_high_ms: float | None = None  # where the spread of `latency_ms` ends
    per_class: list[ComparedClass] = field(default_factory=list)
    shared: SharedClasses | None = None  # None for the first model, and for one that has no class in common with it

    @property
    def timing(self) -> Timing | None:
        return None if self.latency_ms is None else Timing(self.latency_ms, self.latency_high_ms or self.latency_ms)


@dataclass(frozen=True)
class Comparison(Displayed):
    models: list[ComparedModel]
    data: str
    split: str
    images: int
    groups: int  # the images, or whole videos and sets of copies, that are resampled
    left_out: int  # images of a one-split folder that one of the models has seen
    page: Path


class Differences(NamedTuple):
    """Of one model from the first."""

    overall: Estimate
    per_class: list[ComparedClass]
    shared: SharedClasses | None


class _Resampled(NamedTuple):
    """One model's AP."""

    scores: Scores
    by_draw: np.ndarray  # [resamplings, classes], with NaN where a resampling lacks the class

    def ap(self, labels: list[int]) -> float:
        """On the split itself. Of all the classes, it is `Scores.ap` to the last digit."""
        rows = self.scores.per_class
        if len(labels) == sum(row.boxes > 0 for row in rows):
            return self.scores.ap
        return fmean(rows[label].ap for label in labels)


_BASELINE = Estimate(delta=0.0, interval=(0.0, 0.0), verdict="baseline")


def differences(
    split: Split,
    detections: Sequence[Detections],
    scores: Sequence[Scores],
    known: Sequence[Collection[int]] | None = None,
) -> list[Differences]:
    """Of each model from the first, which is the baseline. `known` are each model's classes, and by default all."""
    rows = scores[0].per_class
    known = known or [range(len(rows))] * len(scores)
    present = [label for label, row in enumerate(rows) if row.boxes]
    has_class = groups_with_classes(split, len(rows))
    weights = draw_weights(split)
    models = [_resample(split, *model, weights) for model in zip(detections, scores, strict=True)]
    comparisons = len(models) - 1

    def on_some(model: _Resampled, labels: list[int], among: int) -> Estimate:
        """Only the groups that have these classes say much about them."""
        groups = int(has_class[:, labels].any(axis=1).sum())
        return _difference(model, models[0], labels, among, groups if groups >= MIN_CLASS_GROUPS else 0)

    results = []
    for model, model_known in zip(models, known, strict=True):
        is_baseline = model is models[0]
        per_class = []
        for label in present:
            own = _BASELINE if is_baseline else on_some(model, [label], comparisons * len(present))
            figures = model.scores.per_class[label].ap, own.delta or 0.0, own.interval, own.verdict
            per_class.append(ComparedClass(rows[label].name, rows[label].boxes, label in model_known, *figures))

        overall = _BASELINE if is_baseline else _difference(model, models[0], present, comparisons, len(has_class))
        both_know = [label for label in present if label in model_known and label in known[0]]
        shared = None
        if both_know and not is_baseline:
            own = overall if both_know == present else on_some(model, both_know, comparisons)
            figures = model.ap(both_know), own.delta or 0.0, own.interval, own.verdict
            shared = SharedClasses([rows[label].name for label in both_know], *figures)
        results.append(Differences(overall=overall, per_class=per_class, shared=shared))
    return results


def _resample(split: Split, detections: Detections, scores: Scores, weights: np.ndarray) -> _Resampled:
    by_draw = weighted_class_ap(split, len(scores.per_class), detections, weights, scores.max_det)
    return _Resampled(scores=scores, by_draw=by_draw.mean(axis=2))


def _difference(model: _Resampled, baseline: _Resampled, labels: list[int], comparisons: int, groups: int) -> Estimate:
    """In the mean AP of some classes. The intervals of all the `comparisons` hold together."""
    if not labels:
        return Estimate(delta=0.0)
    ap = model.ap(labels)
    baseline_ap = baseline.ap(labels)
    if groups < 2 or learnt_nothing([baseline_ap, ap]):
        return Estimate(delta=ap - baseline_ap)
    by_draw = model.by_draw[:, labels] - baseline.by_draw[:, labels]
    with_objects = by_draw[np.isfinite(by_draw).any(axis=1)]
    half_width = resampled_half_width(mean_over_classes(with_objects), comparisons, groups)
    return estimate(ap - baseline_ap, max(half_width, RESOLUTION))
