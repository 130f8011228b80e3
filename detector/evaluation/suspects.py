"""Labels that are probably wrong or missing: those where a confident model disagrees."""

from typing import Any

import numpy as np

from detector.data.records import Split
from detector.evaluation.detections import Detections
from detector.evaluation.errors import BACKGROUND, HIT, IGNORED, Verdicts
from detector.evaluation.matching import OVERLAP, by_image
from detector.ops.boxes import iou, xywh_to_xyxy

_DOMINANCE = 3  # times the score that the model gives the label's own class


def find_suspects(
    split: Split, names: list[str], detections: Detections, verdicts: Verdicts, thresholds: np.ndarray
) -> list[dict[str, Any]]:
    """The surest first."""
    scores = detections.scores
    labels = detections.labels
    to_overrule, to_add = _min_scores(detections, verdicts, thresholds)
    suspects: list[dict[str, Any]] = []

    def add(kind: str, xywh: np.ndarray, label: str | None, row: int) -> None:
        image = detections.images[row]
        suspect = {
            "kind": kind,
            "file": str(split.images.files[image]),
            "image_id": split.images.ids[image],
            "bbox": xywh.round(2).tolist(),
            "label": label,
            "predicted": names[labels[row]],
            "score": float(scores[row]),
        }
        suspects.append(suspect)

    for object_rows, rows in by_image(split, detections):
        objects = split.objects.take(object_rows)
        is_on_object = iou(xywh_to_xyxy(objects.xywh), xywh_to_xyxy(detections.xywh[rows])) >= OVERLAP
        for number in np.flatnonzero(~objects.crowd):
            near = rows[is_on_object[number]]
            agrees = labels[near] == objects.labels[number]
            rivals = near[~agrees & (verdicts.kinds[near] > IGNORED)]  # the others may belong to another object there
            if not len(rivals):
                continue
            rival = rivals[0]
            support = scores[near[agrees]].max(initial=0)
            if scores[rival] >= max(to_overrule[labels[rival]], _DOMINANCE * support):
                add("wrong_class", objects.xywh[number], names[objects.labels[number]], rival)
        is_unlabelled = (verdicts.kinds[rows] == BACKGROUND) & (scores[rows] >= to_add[labels[rows]])
        for row in rows[is_unlabelled]:
            add("missing", detections.xywh[row], None, row)
    return sorted(suspects, key=lambda suspect: -suspect["score"])


def _min_scores(detections: Detections, verdicts: Verdicts, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the score that overrules a label, and the score that adds one.

    How much a score says differs by model and class. So the first is like that class's weaker hits, and the
    second like its best.
    """
    to_overrule = thresholds.copy()
    to_add = np.maximum(thresholds, 0.5)
    is_hit = (verdicts.kinds == HIT) & detections.reach(thresholds / 4)
    for label in np.unique(detections.labels[is_hit]):
        hit_scores = detections.scores[is_hit & (detections.labels == label)]
        to_overrule[label] = np.quantile(hit_scores, 0.05)
        to_add[label] = max(np.quantile(hit_scores, 0.9), thresholds[label])
    return to_overrule, to_add
