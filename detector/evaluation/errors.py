"""Sort a model's errors into kinds, and give the mAP50 that each costs, as in "TIDE" (Bolya, 2020)."""

from typing import NamedTuple

import numpy as np

from detector.data.records import Objects, Split
from detector.evaluation.detections import Detections, best_first, group_rows
from detector.evaluation.matching import OVERLAP, UNMATCHED, Matches, by_image, count_objects
from detector.ops.boxes import iou, xywh_to_xyxy

KINDS = "hit", "ignored", "wrong_class", "poor_box", "duplicate", "background", "class_and_box"
HIT, IGNORED, WRONG_CLASS, POOR_BOX, DUPLICATE, BACKGROUND, CLASS_AND_BOX = range(len(KINDS))
NEAR = 0.1  # the IoU under which a detection lies on the background
_RECALLS = np.linspace(0, 1, 101)


class Verdicts(NamedTuple):
    kinds: np.ndarray  # for each detection, a position in `KINDS`
    objects: np.ndarray  # for each detection, the row in the split's objects that it found or nearly found, or -1
    hit_scores: np.ndarray  # for each object, the score of the detection that found it, or -1


class ImageCounts(NamedTuple):
    """One count for each image."""

    hits: np.ndarray
    missed: np.ndarray
    false: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return self.missed + self.false


def judge(split: Split, detections: Detections, matches: Matches) -> Verdicts:
    """A weaker detection never changes a stronger one's verdict, so these apply at any threshold."""
    hits = matches.hits
    kinds = np.select([hits, ~matches.counts], [HIT, IGNORED], BACKGROUND)
    targets = matches.objects.copy()
    for object_rows, rows in by_image(split, detections):
        if len(object_rows):
            false_rows = rows[kinds[rows] == BACKGROUND]
            kinds[false_rows], nearest = _kinds_of_errors(split.objects.take(object_rows), detections.take(false_rows))
            targets[false_rows] = np.where(nearest == UNMATCHED, UNMATCHED, object_rows[nearest])
    hit_scores = np.full(len(split.objects.labels), -1.0)
    hit_scores[targets[hits]] = detections.scores[hits]
    return Verdicts(kinds=kinds, objects=targets, hit_scores=hit_scores)


def _kinds_of_errors(objects: Objects, false_alarms: Detections) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each false alarm of one image, and the object that it nearly found, or -1."""
    overlaps = iou(xywh_to_xyxy(false_alarms.xywh), xywh_to_xyxy(objects.xywh)) * ~objects.crowd
    same_class = false_alarms.labels[:, None] == objects.labels
    with_class = overlaps * same_class
    with_others = overlaps * ~same_class
    best_with_class = with_class.max(axis=1)
    # The first test that is true decides, in TIDE's order.
    tests = {
        POOR_BOX: ((best_with_class >= NEAR) & (best_with_class < OVERLAP), with_class.argmax(axis=1)),
        WRONG_CLASS: (with_others.max(axis=1) >= OVERLAP, with_others.argmax(axis=1)),
        DUPLICATE: (best_with_class >= OVERLAP, with_class.argmax(axis=1)),
        BACKGROUND: (overlaps.max(axis=1) < NEAR, UNMATCHED),
    }
    conditions, targets = zip(*tests.values(), strict=True)
    return np.select(conditions, list(tests), CLASS_AND_BOX), np.select(conditions, targets, UNMATCHED)


def count_by_image(split: Split, detections: Detections, verdicts: Verdicts, thresholds: np.ndarray) -> ImageCounts:
    is_kept = detections.reach(thresholds)
    objects = np.bincount(split.objects.images[~split.objects.crowd], minlength=len(split))
    hits = np.bincount(detections.images[is_kept & (verdicts.kinds == HIT)], minlength=len(split))
    false = np.bincount(detections.images[is_kept & (verdicts.kinds > IGNORED)], minlength=len(split))
    return ImageCounts(hits=hits, missed=objects - hits, false=false)


def costs(split: Split, classes: int, detections: Detections, verdicts: Verdicts) -> dict[str, float]:
    """What mAP50 would gain, as a fraction, if one kind of error were fixed and the others stayed."""
    is_scored = count_objects(split, classes) > 0
    if not is_scored.any():
        return {}
    kinds = verdicts.kinds
    targets = verdicts.objects
    true_labels = split.objects.labels
    object_rows = np.arange(len(true_labels))
    is_real = ~split.objects.crowd
    is_unfound = is_real & ~np.isin(object_rows, targets[kinds == HIT])

    # An object that nothing found can be won by the best detection that has only its class, or only its box, wrong.
    near = np.flatnonzero(np.isin(kinds, (WRONG_CLASS, POOR_BOX)))
    near = near[is_unfound[targets[near]]]
    near = near[best_first(detections.scores[near])]
    _, first_for_each_object = np.unique(targets[near], return_index=True)
    winners = near[first_for_each_object]
    is_missed = is_unfound & ~np.isin(object_rows, targets[winners])

    def map50(fixed: int | None = None, counted: np.ndarray = is_real) -> float:
        won = winners[kinds[winners] == fixed]
        hits = kinds == HIT
        hits[won] = True
        labels = detections.labels.copy()
        labels[won] = true_labels[targets[won]]
        kept = np.flatnonzero(hits | ((kinds != fixed) & (kinds != IGNORED)))
        kept = kept[best_first(detections.scores[kept])]
        object_counts = np.bincount(true_labels[counted], minlength=classes)
        by_class = zip(group_rows(labels[kept], classes), object_counts, strict=True)
        ap = np.array([average_precision(hits[kept[rows]], count) for rows, count in by_class])
        return float(ap[is_scored].mean())

    base = map50()
    gains = {KINDS[kind]: map50(fixed=kind) - base for kind in range(WRONG_CLASS, len(KINDS))}
    return gains | {"miss": map50(counted=is_real & ~is_missed) - base}


def average_precision(hits: np.ndarray, objects: int) -> float:
    """COCO's mean over 101 recalls. `hits` are best first."""
    places = np.flatnonzero(hits) + 1
    return float(interpolated_ap(np.arange(1, len(places) + 1), places, objects))


def interpolated_ap(hits: np.ndarray, detections: np.ndarray, objects: np.ndarray | float) -> np.ndarray:
    """From the running counts, at each hit, of hits and of all detections. Those run along the last axis."""
    precision = hits / np.maximum(detections, 1e-30)
    recall = hits / np.maximum(objects, 1e-30)
    envelope = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
    recalls_reached = np.searchsorted(_RECALLS, recall, side="right")
    return (envelope * np.diff(recalls_reached, prepend=0)).sum(axis=-1) / len(_RECALLS)
