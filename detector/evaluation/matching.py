"""Match detections to objects at IoU 0.5, for thresholds, errors and the confusion matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detector.data.records import Split
from detector.evaluation.detections import Detections, are_unknown, best_first, group_rows
from detector.ops.boxes import area, intersection, iou, xywh_to_xyxy

OVERLAP = 0.5
UNMATCHED = -1


class Matches(NamedTuple):
    """One entry for each detection, in their order."""

    objects: np.ndarray  # the row in the split's objects that it found, or -1
    counts: np.ndarray  # one that only lies in a crowd, or whose class is unknown there, is neither right nor wrong

    @property
    def hits(self) -> np.ndarray:
        return self.objects != UNMATCHED


def count_objects(split: Split, classes: int) -> np.ndarray:
    """Of each class, without the crowd regions."""
    return np.bincount(split.objects.labels[~split.objects.crowd], minlength=classes)


def by_image(split: Split, detections: Detections) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each image that has detections, the rows of its objects and those of its detections, best first."""
    all_object_rows = group_rows(split.objects.images, len(split))
    for object_rows, rows in zip(all_object_rows, group_rows(detections.images, len(split)), strict=True):
        if len(rows):
            yield object_rows, rows[best_first(detections.scores[rows])]


def match(split: Split, detections: Detections, min_iou: float = OVERLAP) -> Matches:
    """Each detection takes the free object of its class that it overlaps most, best score first."""
    count = len(detections.scores)
    matches = Matches(objects=np.full(count, UNMATCHED), counts=~are_unknown(split, detections))
    for object_rows, rows in by_image(split, detections):
        objects = split.objects.take(object_rows)
        boxes = xywh_to_xyxy(detections.xywh[rows])
        truth = xywh_to_xyxy(objects.xywh)
        overlaps = iou(boxes, truth)
        same_class = detections.labels[rows, None] == objects.labels
        matched = _assign(overlaps * (same_class & ~objects.crowd), object_rows, min_iou)

        inside = intersection(boxes, truth) >= min_iou * np.maximum(area(boxes), 1e-12)[:, None]
        excuses = np.where(objects.distractor, overlaps >= min_iou, inside) & same_class & objects.crowd
        matches.objects[rows] = matched
        matches.counts[rows] &= (matched != UNMATCHED) | ~excuses.any(axis=1)
    return matches


def _assign(overlaps: np.ndarray, object_rows: np.ndarray, min_iou: float) -> np.ndarray:
    """From [detections, objects], best detection first, to each detection's object or -1."""
    matched = np.full(len(overlaps), UNMATCHED)
    is_free = np.ones(len(object_rows), bool)
    for row in np.flatnonzero((overlaps >= min_iou).any(axis=1)):
        best = (overlaps[row] * is_free).argmax()
        if is_free[best] and overlaps[row, best] >= min_iou:
            matched[row] = object_rows[best]
            is_free[best] = False
    return matched


def confusion_matrix(split: Split, detections: Detections, matches: Matches, thresholds: np.ndarray) -> np.ndarray:
    """Counts by [true, predicted] class, at each class's threshold. The last row and column are the background.

    A confusion is a false alarm on a missed object of another class, so one count stands for both of those errors.
    """
    objects = split.objects
    is_counted = detections.reach(thresholds) & matches.counts
    counted = detections.take(is_counted)
    matched = matches.objects[is_counted]
    is_free = ~objects.crowd
    is_free[matched[matched != UNMATCHED]] = False
    for object_rows, rows in by_image(split, counted):
        false_rows = rows[matched[rows] == UNMATCHED]
        missed_rows = object_rows[is_free[object_rows]]
        overlaps = iou(xywh_to_xyxy(counted.xywh[false_rows]), xywh_to_xyxy(objects.xywh[missed_rows]))
        matched[false_rows] = _assign(overlaps, missed_rows, OVERLAP)
    is_free[matched[matched != UNMATCHED]] = False

    background = len(thresholds)
    true_labels = np.append(objects.labels, background)[matched]  # UNMATCHED picks the last
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (true_labels, counted.labels), 1)
    np.add.at(matrix, (objects.labels[is_free], background), 1)
    return matrix
