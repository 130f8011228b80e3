"""Labels that are probably wrong or missing: those where a confident model disagrees."""

from typing import Any

import numpy as np

from detector.data.records import Split
from detector.evaluation.detections import Detections
from detector.evaluation.errors import BACKGROUND, HIT, Verdicts
from detector.evaluation.matching import OVERLAP, by_image
from detector.ops.boxes import iou, xywh_to_xyxy

_DOMINANCE = 3  # times the score that the model gives the label's own class


def find_suspects(
    split: Split, names: list[str], found: Detections, verdicts: Verdicts, conf: float
) -> list[dict[str, Any]]:
    """The surest first. How much a score says differs by model and class, so each bar comes from that class's hits."""
    hits = (verdicts.kinds == HIT) & (found.scores >= conf / 4)
    by_class = [found.scores[hits & (found.labels == label)] for label in range(len(names))]
    # To overrule a label, a score need only be like the class's weaker hits. To add one, it must be like the best.
    overrules = np.array([np.quantile(own, 0.05) if len(own) else conf for own in by_class])
    adds = np.array([max(np.quantile(own, 0.9), conf) if len(own) else max(conf, 0.5) for own in by_class])
    suspects = []

    def add(kind: str, image: int, xywh: np.ndarray, label: str | None, row: int) -> None:
        place = {"kind": kind, "file": str(split.images.files[image]), "image_id": split.images.ids[image]}
        guess = {"predicted": names[found.labels[row]], "score": float(found.scores[row])}
        suspects.append(place | {"bbox": xywh.round(2).tolist(), "label": label} | guess)

    for image, (objects, rows) in enumerate(by_image(split, found)):
        on_object = iou(xywh_to_xyxy(objects.xywh), xywh_to_xyxy(found.xywh[rows])) >= OVERLAP
        for number in np.flatnonzero(~objects.crowd):
            near = rows[on_object[number]]
            agreeing = found.labels[near] == objects.labels[number]
            rivals = near[~agreeing & (verdicts.kinds[near] != HIT)]  # a hit belongs to another object there
            own = found.scores[near[agreeing]].max(initial=0)
            if len(rivals) and found.scores[rivals[0]] >= max(overrules[found.labels[rivals[0]]], _DOMINANCE * own):
                add("wrong_class", image, objects.xywh[number], names[objects.labels[number]], rivals[0])
        for row in rows[(verdicts.kinds[rows] == BACKGROUND) & (found.scores[rows] >= adds[found.labels[rows]])]:
            add("missing", image, found.xywh[row], None, row)
    return sorted(suspects, key=lambda suspect: -suspect["score"])
