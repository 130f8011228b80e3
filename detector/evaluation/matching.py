"""Match detections to objects at IoU 0.5, for thresholds, errors and the confusion matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detector.data.records import Objects, Split
from detector.evaluation.detections import Detections, best_first, group_rows
from detector.ops.boxes import area, intersection, iou, xywh_to_xyxy

OVERLAP = 0.5
UNMATCHED = -1


class Matches(NamedTuple):
    """One flag for each detection, in their order."""

    hits: np.ndarray  # whether it found an object of its class
    counts: np.ndarray  # one that only lies in a crowd is neither right nor wrong


def count_objects(split: Split, classes: int) -> np.ndarray:
    """Of each class, without the crowd regions."""
    return np.bincount(split.objects.labels[~split.objects.crowd], minlength=classes)


def by_image(split: Split, detections: Detections) -> Iterator[tuple[Objects, np.ndarray]]:
    """Each image's objects, and the rows of its detections, best first."""
    for image, rows in enumerate(group_rows(detections.images, len(split))):
        yield split.objects.of(image), rows[best_first(detections.scores[rows])]


def match_image(
    objects: Objects, detections: Detections, across_classes: bool, min_iou: float = OVERLAP
) -> tuple[np.ndarray, np.ndarray]:
    """Best score first. Returns each detection's object or -1, and whether it counts: one in a crowd does not."""
    boxes = xywh_to_xyxy(detections.xywh)
    truth = xywh_to_xyxy(objects.xywh)
    overlaps = iou(boxes, truth)
    same_class = detections.labels[:, None] == objects.labels
    matches = np.full(len(boxes), UNMATCHED)
    is_free = np.ones(len(truth), bool)
    # A confusion is only what no right detection explains, so other classes come second.
    for allowed in (same_class, ~same_class) if across_classes else (same_class,):
        fits = overlaps * (allowed & ~objects.crowd)
        for row in np.flatnonzero((fits >= min_iou).any(axis=1) & (matches == UNMATCHED)):
            best = (fits[row] * is_free).argmax()
            if is_free[best] and fits[row, best] >= min_iou:
                matches[row] = best
                is_free[best] = False

    inside = intersection(boxes, truth) >= min_iou * np.maximum(area(boxes), 1e-12)[:, None]
    excuses = np.where(objects.distractor, overlaps >= min_iou, inside) & same_class & objects.crowd
    return matches, (matches != UNMATCHED) | ~excuses.any(axis=1)


def match(split: Split, detections: Detections, min_iou: float = OVERLAP) -> Matches:
    count = len(detections.scores)
    matches = Matches(hits=np.zeros(count, bool), counts=np.ones(count, bool))
    for objects, rows in by_image(split, detections):
        if len(rows) and len(objects.labels):
            matched, counts = match_image(objects, detections.take(rows), across_classes=False, min_iou=min_iou)
            matches.hits[rows] = matched != UNMATCHED
            matches.counts[rows] = counts
    return matches


def confusion_matrix(split: Split, detections: Detections, classes: int, conf: float) -> np.ndarray:
    """Counts by [true, predicted] class. The last row and column are the background."""
    background = classes
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    confident = detections.take(detections.scores >= conf)
    for objects, rows in by_image(split, confident):
        predicted = confident.take(rows)
        matches, counts = match_image(objects, predicted, across_classes=True)
        true_labels = np.append(objects.labels, background)[matches]  # UNMATCHED picks the last
        np.add.at(matrix, (true_labels[counts], predicted.labels[counts]), 1)
        missed = ~objects.crowd & ~np.isin(np.arange(len(objects.labels)), matches)
        np.add.at(matrix, (objects.labels[missed], background), 1)
    return matrix


def ranks(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's place within its group, from 0 for the best score."""
    order = np.lexsort((-scores, groups))
    ordered = groups[order]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return places
