"""Precision, recall and F1 against the score threshold, at IoU 0.5, and the thresholds that a model ships with."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detector.config.card import ModelCard, Thresholds
from detector.config.class_mapping import ClassMapping
from detector.data.records import Split
from detector.evaluation.class_labels import NOT_SCORED, data_labels
from detector.evaluation.detections import Detections, best_first, group_rows
from detector.evaluation.matching import Matches, count_objects
from detector.ops.categories import Category
from detector.runtime.console import conf_text

RECALLS = 0.5, 0.8, 0.9, 0.95, 0.99  # that a threshold is looked up for
MIN_CLASS_BOXES = 30  # with fewer, a class's best threshold is too noisy to improve on the overall one
PRIOR_BOXES = 100  # A class with this many goes half the way from the overall threshold to its own best one.
MAX_F1_LOSS = 0.1  # the fraction of its best F1 that a class may lose to a threshold that is too high
MIN_F1 = 0.1  # under this the model cannot find a class, and a lower threshold would only add false alarms


class Curve(NamedTuple):
    """At each distinct score, from the highest down."""

    conf: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    objects: int

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-30)

    @property
    def detections(self) -> np.ndarray:
        """How many are kept. It is given as 1 until one of them is right."""
        hits = self.recall * self.objects
        return np.divide(hits, self.precision, out=np.ones_like(hits), where=hits > 0)

    def threshold(self, place: int) -> float:
        """Any threshold down to the next score keeps the same boxes. The middle leaves room for other images."""
        next_score = self.conf[place + 1] if place + 1 < len(self.conf) else self.conf[place]
        return float(self.conf[place] + next_score) / 2

    @property
    def best_threshold(self) -> float:
        return self.threshold(int(self.f1.argmax()))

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


class Curves(NamedTuple):
    overall: Curve  # over the classes that have boxes. Objects of the others may well be there, unlabelled.
    by_class: list[Curve]


def make_curves(split: Split, classes: int, detections: Detections, matches: Matches) -> Curves:
    object_counts = count_objects(split, classes)
    order = best_first(detections.scores)
    order = order[matches.counts[order] & (object_counts[detections.labels[order]] > 0)]
    is_hit = matches.hits

    def curve(rows: np.ndarray, objects: int) -> Curve:
        scores = detections.scores[rows]
        last_of_equals = np.flatnonzero(np.diff(scores, append=-np.inf))
        hits = is_hit[rows].cumsum()[last_of_equals]
        precision = hits / (last_of_equals + 1)
        return Curve(conf=scores[last_of_equals], precision=precision, recall=hits / max(objects, 1), objects=objects)

    by_class = zip(group_rows(detections.labels[order], classes), object_counts.tolist(), strict=True)
    return Curves(
        overall=curve(order, int(object_counts.sum())),
        by_class=[curve(order[rows], objects) for rows, objects in by_class],
    )


def describe_conf(conf: float | None) -> str:
    """For a `Scores.conf`."""
    return "the stored thresholds" if conf is None else f"--conf {conf_text(conf)}"


def choose_thresholds(
    curves: Curves, classes: Sequence[Category], card: ModelCard, mapping: ClassMapping | None = None
) -> Thresholds:
    """New thresholds for the model of `card`, from the curves of the data's `classes`, as `mapping` made them.

    A class that has no boxes in the data keeps its threshold from `card`. So do all, if no detection is right.
    """
    if not curves.overall.f1.any():
        return card.thresholds
    overall = curves.overall.best_threshold
    names = [category.name for category in card.classes]
    thresholds = dict(zip(names, card.thresholds.of(card.classes), strict=True))
    for name, curve in curves_by_name(curves, classes, card, mapping or ClassMapping()).items():
        thresholds[name] = _class_threshold(curve, overall)
    return Thresholds(overall=overall, by_class={name: conf for name, conf in thresholds.items() if conf != overall})


def curves_by_name(
    curves: Curves, classes: Sequence[Category], card: ModelCard, mapping: ClassMapping
) -> dict[str, Curve]:
    """For those of the model's classes that have boxes in the data. Classes that are scored as one share a curve."""
    labels = data_labels(card.classes, classes, mapping).tolist()
    scored = {name: label for (_, name), label in zip(card.classes, labels, strict=True) if label != NOT_SCORED}
    return {name: curves.by_class[label] for name, label in scored.items() if curves.by_class[label].objects}


def _class_threshold(curve: Curve, overall: float) -> float:
    """The overall threshold is the surer estimate, but the easy and common classes set it, so it can hide this one."""
    best_f1 = curve.f1.max(initial=0)
    if best_f1 < MIN_F1:
        return overall
    own = curve.best_threshold
    trust = curve.objects / (curve.objects + PRIOR_BOXES) if curve.objects >= MIN_CLASS_BOXES else 0
    blended = overall + trust * (own - overall)
    loss = best_f1 - curve.at(blended)["f1"]
    noise = 0.5 / math.sqrt(curve.objects)  # the largest standard error of a proportion
    hides_objects = blended > own and loss > max(MAX_F1_LOSS * best_f1, noise)
    return own if hides_objects else blended
