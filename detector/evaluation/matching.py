"""Match detections to objects at IoU 0.5, for thresholds, errors and the confusion matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detector.data.records import Objects, Split
from detector.evaluation.detections import Detections, group_rows
from detector.ops.boxes import area, intersection, iou, xywh_to_xyxy

OVERLAP = 0.5


class Matches(NamedTuple):
    """One flag for each detection, in their order."""

    hits: np.ndarray  # whether it found an object of its class
    counts: np.ndarray  # one that only lies in a crowd is neither right nor wrong


def by_image(split: Split, found: Detections) -> Iterator[tuple[Objects, np.ndarray]]:
    """Each image's objects, and the rows of its detections, best first."""
    for image, rows in enumerate(group_rows(found.images, len(split))):
        yield split.objects.of(image), rows[np.argsort(-found.scores[rows], kind="stable")]


def match_image(
    objects: Objects, found: Detections, across_classes: bool, least: float = OVERLAP
) -> tuple[np.ndarray, np.ndarray]:
    """Best score first. Returns each detection's object or -1, and whether it counts: one in a crowd does not."""
    boxes, truth = xywh_to_xyxy(found.xywh), xywh_to_xyxy(objects.xywh)
    overlap, same = iou(boxes, truth) * ~objects.crowd, found.labels[:, None] == objects.labels
    matches, free = np.full(len(boxes), -1), np.ones(len(truth), bool)
    for allowed in (same, ~same)[: 1 + across_classes]:  # a confusion is only what no right detection explains
        fitting = overlap * allowed
        for row in np.flatnonzero((fitting >= least).any(1) & (matches < 0)):
            best = (fitting[row] * free).argmax()
            if free[best] and fitting[row, best] >= least:
                matches[row], free[best] = best, False
    inside = intersection(boxes, truth) >= least * np.maximum(area(boxes), 1e-12)[:, None]
    return matches, (matches >= 0) | ~(inside & same & objects.crowd).any(1)


def match(split: Split, found: Detections, least: float = OVERLAP) -> Matches:
    matches = Matches(np.zeros(len(found.scores), bool), np.ones(len(found.scores), bool))
    for objects, rows in by_image(split, found):
        if len(rows) and len(objects.labels):
            matched, matches.counts[rows] = match_image(objects, found.take(rows), False, least)
            matches.hits[rows] = matched >= 0
    return matches


def confusion_matrix(split: Split, found: Detections, classes: int, conf: float) -> np.ndarray:
    """Counts by [true, predicted] class. The last row and column are the background."""
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    confident = found.take(found.scores >= conf)
    for objects, rows in by_image(split, confident):
        own = confident.take(rows)
        matches, counts = match_image(objects, own, across_classes=True)
        np.add.at(matrix, (np.append(objects.labels, classes)[matches][counts], own.labels[counts]), 1)
        missed = ~objects.crowd & ~np.isin(np.arange(len(objects.labels)), matches)
        np.add.at(matrix, (objects.labels[missed], classes), 1)
    return matrix


def ranks(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's place within its group, from 0 for the best score."""
    order = np.lexsort((-scores, groups))
    ordered = groups[order]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return places
