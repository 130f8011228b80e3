"""Precision, recall and F1 against the score threshold, at IoU 0.5."""

from typing import NamedTuple

import numpy as np

from detector.data.records import Split
from detector.evaluation.detections import Detections, group_rows
from detector.evaluation.matching import Matches

RECALLS = 0.5, 0.8, 0.9, 0.95, 0.99  # that a threshold is looked up for


class Curve(NamedTuple):
    """At each distinct score, from the highest down."""

    conf: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-30)

    def at(self, conf: float) -> dict[str, float]:
        """With no detection at all, precision is taken as 0."""
        kept = int(np.searchsorted(-self.conf, -conf, side="right"))
        precision, recall = (float(own[kept - 1]) if kept else 0.0 for own in (self.precision, self.recall))
        return {"precision": precision, "recall": recall, "f1": 2 * precision * recall / (precision + recall or 1)}

    def for_recalls(self) -> list[dict[str, float | None]]:
        """The highest threshold that reaches each of `RECALLS`, with its precision. None where none does."""
        rows: list[dict[str, float | None]] = []
        for recall, place in zip(RECALLS, np.searchsorted(self.recall, RECALLS), strict=True):
            conf, precision = (float(own[place]) if place < len(own) else None for own in (self.conf, self.precision))
            rows.append({"recall": recall, "conf": conf, "precision": precision})
        return rows


def curves(split: Split, classes: int, found: Detections, matches: Matches) -> tuple[Curve, list[Curve]]:
    """Over all objects together, and for each class."""
    order = np.argsort(-found.scores, kind="stable")
    order = order[matches.counts[order]]
    objects = np.bincount(split.objects.labels[~split.objects.crowd], minlength=classes)

    def curve(rows: np.ndarray, count: int) -> Curve:
        scores, hits = found.scores[rows], matches.hits[rows].cumsum()
        last_of_equals = np.flatnonzero(np.diff(scores, append=-np.inf))
        return Curve(
            scores[last_of_equals], hits[last_of_equals] / (last_of_equals + 1), hits[last_of_equals] / max(count, 1)
        )

    by_class = zip(group_rows(found.labels[order], classes), objects, strict=True)
    return curve(order, objects.sum()), [curve(order[rows], count) for rows, count in by_class]
