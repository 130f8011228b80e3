"""Precision, recall and F1 against the score threshold, at IoU 0.5, and the thresholds that a model ships with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detector.config.card import Thresholds
from detector.data.records import Split
from detector.evaluation.detections import Detections, best_first, group_rows
from detector.evaluation.matching import Matches, count_objects, match
from detector.ops.categories import Category

RECALLS = 0.5, 0.8, 0.9, 0.95, 0.99  # that a threshold is looked up for
MIN_CLASS_BOXES = 30  # for a threshold of the class's own
PRIOR_BOXES = 100  # A class with this many goes half the way from the overall threshold to its own best one.


class Curve(NamedTuple):
    """At each distinct score, from the highest down."""

    conf: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-30)

    def threshold(self, place: int) -> float:
        """Any threshold down to the next score keeps the same boxes. The middle leaves room for other images."""
        next_score = self.conf[place + 1] if place + 1 < len(self.conf) else self.conf[place]
        return float(self.conf[place] + next_score) / 2

    def at(self, conf: float) -> dict[str, float]:
        """With no detection at all, precision is taken as 0."""
        kept = int(np.searchsorted(-self.conf, -conf, side="right"))
        precision = float(self.precision[kept - 1]) if kept else 0.0
        recall = float(self.recall[kept - 1]) if kept else 0.0
        f1 = 2 * precision * recall / (precision + recall or 1)
        return {"precision": precision, "recall": recall, "f1": f1}

    def for_recalls(self) -> list[dict[str, float | None]]:
        """The highest threshold that reaches each of `RECALLS`, with its precision. None where none does."""
        rows: list[dict[str, float | None]] = []
        for recall, place in zip(RECALLS, np.searchsorted(self.recall, RECALLS), strict=True):
            is_reached = place < len(self.conf)
            conf = float(self.conf[place]) if is_reached else None
            precision = float(self.precision[place]) if is_reached else None
            rows.append({"recall": recall, "conf": conf, "precision": precision})
        return rows


def curves(split: Split, classes: int, detections: Detections, matches: Matches) -> tuple[Curve, list[Curve]]:
    """Over all objects together, and for each class."""
    order = best_first(detections.scores)
    order = order[matches.counts[order]]
    object_counts = count_objects(split, classes)

    def curve(rows: np.ndarray, object_count: int) -> Curve:
        scores = detections.scores[rows]
        last_of_equals = np.flatnonzero(np.diff(scores, append=-np.inf))
        hits = matches.hits[rows].cumsum()[last_of_equals]
        precision = hits / (last_of_equals + 1)
        return Curve(conf=scores[last_of_equals], precision=precision, recall=hits / max(object_count, 1))

    by_class = zip(group_rows(detections.labels[order], classes), object_counts, strict=True)
    return curve(order, object_counts.sum()), [curve(order[rows], count) for rows, count in by_class]


def fit_thresholds(split: Split, classes: Sequence[Category], detections: Detections) -> Thresholds:
    """Those that give the best F1 over all objects. Where no detection is right, they are the usual one."""
    overall, by_class = curves(split, len(classes), detections, match(split, detections))
    if not overall.f1.any():
        return Thresholds()
    best_f1 = overall.f1.max()
    best_conf = overall.threshold(int(overall.f1.argmax()))
    class_thresholds = {}
    for category, curve, boxes in zip(classes, by_class, count_objects(split, len(classes)).tolist(), strict=True):
        if boxes >= MIN_CLASS_BOXES and curve.recall.any():
            trust = boxes / (boxes + PRIOR_BOXES)
            class_thresholds[category.name] = best_conf + trust * (_best_for_all(curve, best_f1) - best_conf)
    return Thresholds(overall=best_conf, by_class=class_thresholds)


def _best_for_all(curve: Curve, best_f1: float) -> float:
    """The threshold at which a class adds most to the F1 of all. A box adds if its chance is over half that F1."""
    has_hits = curve.recall > 0
    boxes_per_object = curve.recall / np.where(has_hits, curve.precision, 1)
    gains = np.where(has_hits, curve.recall - best_f1 / 2 * boxes_per_object, -np.inf)
    return curve.threshold(int(gains.argmax()))
