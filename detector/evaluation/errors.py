"""Sort a model's errors into kinds, and price each in mAP50, as in "TIDE" (Bolya, 2020)."""

from typing import NamedTuple

import numpy as np

from detector.data.records import Objects, Split
from detector.evaluation.detections import Detections, group_rows
from detector.evaluation.matching import OVERLAP, by_image, match_image
from detector.ops.boxes import iou, xywh_to_xyxy

KINDS = "hit", "ignored", "wrong_class", "poor_box", "duplicate", "background", "class_and_box"
HIT, IGNORED, WRONG_CLASS, POOR_BOX, DUPLICATE, BACKGROUND, CLASS_AND_BOX = range(len(KINDS))
NEAR = 0.1  # the IoU under which a detection lies on the background


class Verdicts(NamedTuple):
    """One for each detection."""

    kinds: np.ndarray  # positions in `KINDS`
    objects: np.ndarray  # the row in the split's objects that it found, or nearly found; or -1


def judge(split: Split, found: Detections) -> Verdicts:
    verdicts, first = Verdicts(np.full(len(found.scores), BACKGROUND, np.int8), np.full(len(found.scores), -1)), 0
    for objects, rows in by_image(split, found):
        if len(rows) and len(objects.labels):
            verdicts.kinds[rows], own = _judge_image(objects, found.take(rows))
            verdicts.objects[rows] = np.where(own < 0, -1, first + own)
        first += len(objects.labels)
    return verdicts


def _judge_image(objects: Objects, found: Detections) -> tuple[np.ndarray, np.ndarray]:
    matches, counts = match_image(objects, found, across_classes=False)
    overlaps = iou(xywh_to_xyxy(found.xywh), xywh_to_xyxy(objects.xywh)) * ~objects.crowd
    same = found.labels[:, None] == objects.labels
    own, other = overlaps * same, overlaps * ~same
    # The first test that holds decides, in TIDE's order.
    tests = {
        HIT: (matches >= 0, matches),
        IGNORED: (~counts, -1),
        POOR_BOX: ((own.max(1) >= NEAR) & (own.max(1) < OVERLAP), own.argmax(1)),
        WRONG_CLASS: (other.max(1) >= OVERLAP, other.argmax(1)),
        DUPLICATE: (own.max(1) >= OVERLAP, own.argmax(1)),
        BACKGROUND: (overlaps.max(1) < NEAR, -1),
    }
    holds, targets = zip(*tests.values(), strict=True)
    return np.select(holds, list(tests), CLASS_AND_BOX), np.select(holds, targets, -1)


def costs(split: Split, classes: int, found: Detections, verdicts: Verdicts) -> dict[str, float]:
    """What mAP50 would gain, as a fraction, if one kind of error were fixed and the others stayed."""
    kinds, targets = verdicts
    real, labels = ~split.objects.crowd, split.objects.labels
    unfound = real & ~np.isin(np.arange(len(labels)), targets[kinds == HIT])
    # An object that nothing found can be won by the best detection that has only its class, or only its box, wrong.
    near = np.flatnonzero(np.isin(kinds, (WRONG_CLASS, POOR_BOX)))
    near = near[unfound[targets[near]]]
    near = near[np.argsort(-found.scores[near], kind="stable")]
    winners = near[np.unique(targets[near], return_index=True)[1]]
    missed = unfound & ~np.isin(np.arange(len(labels)), targets[winners])
    scored = np.bincount(labels[real], minlength=classes) > 0

    def map50(fixed: int | None = None, counted: np.ndarray = real) -> float:
        hits, own_labels, won = kinds == HIT, found.labels.copy(), winners[kinds[winners] == fixed]
        hits[won], own_labels[won] = True, labels[targets[won]]
        kept = np.flatnonzero(hits | ((kinds != fixed) & (kinds != IGNORED)))
        kept = kept[np.argsort(-found.scores[kept], kind="stable")]
        by_class = zip(
            group_rows(own_labels[kept], classes), np.bincount(labels[counted], minlength=classes), strict=True
        )
        return float(np.array([average_precision(hits[kept[rows]], count) for rows, count in by_class])[scored].mean())

    if not scored.any():
        return {}
    base = map50()
    gains = {KINDS[kind]: map50(kind) - base for kind in range(WRONG_CLASS, len(KINDS))}
    return gains | {"miss": map50(counted=real & ~missed) - base}


def average_precision(hits: np.ndarray, objects: int) -> float:
    """COCO's mean over 101 recalls. `hits` are best first."""
    places = np.flatnonzero(hits) + 1
    return interpolated_ap(np.arange(1, len(places) + 1), places, objects)


def interpolated_ap(true: np.ndarray, detections: np.ndarray, objects: float) -> float:
    """From the running counts, at each hit, of hits and of all detections."""
    envelope = np.maximum.accumulate((true / np.maximum(detections, 1e-30))[::-1])[::-1]
    return float(np.append(envelope, 0)[np.searchsorted(true / max(objects, 1e-30), np.linspace(0, 1, 101))].mean())
