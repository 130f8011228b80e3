"""Paired differences between models on the same images, with intervals from resampling those images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detector.data.records import Split
from detector.evaluation.detections import Detections
from detector.evaluation.floor import learnt_nothing
from detector.evaluation.intervals import Estimate, estimate
from detector.evaluation.resampling import count_groups, draw_weights, resampled_half_width, weighted_ap
from detector.evaluation.scores import Scores
from detector.runtime.display import Displayed
from detector.runtime.timing import Timing

RESOLUTION = 0.0005  # of AP. Two runtimes' rounding moves it by less, and does so alike in every resampling.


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


def differences(split: Split, detections: Sequence[Detections], scores: Sequence[Scores]) -> list[Estimate]:
    """Of each model from the first, which is the baseline."""
    groups = count_groups(split)
    weights = draw_weights(split)
    classes = len(scores[0].per_class)
    resampled = [weighted_ap(split, classes, rows, weights, scores[0].max_det).mean(axis=1) for rows in detections]
    estimates = [Estimate(delta=0.0, interval=(0.0, 0.0), verdict="baseline")]
    for model_scores, model_resampled in zip(scores[1:], resampled[1:], strict=True):
        delta = model_scores.ap - scores[0].ap
        if groups < 2 or learnt_nothing([scores[0].ap, model_scores.ap]):
            estimates.append(Estimate(delta=delta))
            continue
        half_width = resampled_half_width(model_resampled - resampled[0], len(scores) - 1, groups)
        estimates.append(estimate(delta, max(half_width, RESOLUTION)))
    return estimates
