"""Match detections to objects at IoU 0.5, for the F1 curve and the confusion matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detector.data.records import Objects, Split
from detector.evaluation.detections import Detections
from detector.ops.boxes import area, intersection, iou, xywh_to_xyxy

OVERLAP = 0.5


class F1Curve(NamedTuple):
    """Over all objects together, at each distinct score from the highest down."""

    conf: np.ndarray
    f1: np.ndarray


def _by_image(split: Split, found: Detections) -> Iterator[tuple[Objects, Detections]]:
    order = np.lexsort((-found.scores, found.images))
    starts = np.searchsorted(found.images[order], np.arange(len(split) + 1))
    for image in range(len(split)):
        rows = order[starts[image] : starts[image + 1]]
        yield split.objects.of(image), Detections(*(column[rows] for column in found))


def _match(objects: Objects, found: Detections, across_classes: bool) -> tuple[np.ndarray, np.ndarray]:
    """Best score first. Returns each detection's object or -1, and whether it counts: one in a crowd does not."""
    boxes, truth = xywh_to_xyxy(found.xywh), xywh_to_xyxy(objects.xywh)
    overlap, same = iou(boxes, truth) * ~objects.crowd, found.labels[:, None] == objects.labels
    matches, free = np.full(len(boxes), -1), np.ones(len(truth), bool)
    for allowed in (same, ~same)[: 1 + across_classes]:  # a confusion is only what no right detection explains
        fitting = overlap * allowed
        for row in np.flatnonzero((fitting >= OVERLAP).any(1) & (matches < 0)):
            best = (fitting[row] * free).argmax()
            if free[best] and fitting[row, best] >= OVERLAP:
                matches[row], free[best] = best, False
    inside = intersection(boxes, truth) >= OVERLAP * np.maximum(area(boxes), 1e-12)[:, None]
    return matches, (matches >= 0) | ~(inside & same & objects.crowd).any(1)


def f1_curve(split: Split, found: Detections) -> F1Curve:
    parts = [np.zeros((0, 2))]
    for objects, own in _by_image(split, found):
        matches, counts = _match(objects, own, across_classes=False)
        parts.append(np.column_stack([own.scores, matches >= 0])[counts])
    table = np.concatenate(parts)
    scores, hits = table[np.argsort(-table[:, 0], kind="stable")].T
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + (~split.objects.crowd).sum())
    last_of_equals = np.diff(scores, append=-np.inf) != 0
    return F1Curve(scores[last_of_equals], f1[last_of_equals])


def confusion_matrix(split: Split, found: Detections, classes: int, conf: float) -> np.ndarray:
    """Counts by [true, predicted] class. The last row and column are the background."""
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    for objects, own in _by_image(split, Detections(*(column[found.scores >= conf] for column in found))):
        matches, counts = _match(objects, own, across_classes=True)
        np.add.at(matrix, (np.append(objects.labels, classes)[matches][counts], own.labels[counts]), 1)
        missed = ~objects.crowd & ~np.isin(np.arange(len(objects.labels)), matches)
        np.add.at(matrix, (objects.labels[missed], classes), 1)
    return matrix
