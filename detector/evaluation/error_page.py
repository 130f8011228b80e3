"""`errors.json`, and `errors.html`: one self-contained page of the worst images."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from detector.data.records import Split
from detector.data.splitting.leaks import describe_leak
from detector.errors import some
from detector.evaluation.assessment import Assessment
from detector.evaluation.detections import Detections, best_first
from detector.evaluation.errors import HIT, IGNORED, KINDS, ImageCounts, Verdicts, costs, count_by_image, judge
from detector.evaluation.suspects import find_suspects
from detector.evaluation.thresholds import describe_conf
from detector.media.images import UnreadableImageError
from detector.runtime.console import conf_text
from detector.runtime.files import json_text
from detector.viz.drawing import shrunk
from detector.viz.pages import fill_page

PICTURE_SIDE = 640
LOWEST_ON_SLIDER = 0.05  # any image has hundreds of weaker boxes

# The most that the page shows. `errors.json` lists all.
MAX_PICTURE_BYTES = 11_000_000
MAX_PICTURES = 300
MAX_BOXES = 100_000
MAX_SUSPECTS = 1000


class Box(NamedTuple):
    """An object or a detection, as a page draws it."""

    kind: str  # "label" or "crowd" for an object, and one of `KINDS` for a detection
    label: int
    x: float
    y: float
    width: float
    height: float
    score: float  # an object has the score that it was found at, or -1


def error_files(split: Split, detections: Detections, assessment: Assessment) -> dict[str, str]:
    """The two files' contents, by their names."""
    scores = assessment.scores
    thresholds = assessment.thresholds
    names = [row.name for row in scores.per_class]
    verdicts = judge(split, detections, assessment.matches)
    counts = count_by_image(split, detections, verdicts, thresholds)
    worst_first = best_first(counts.errors).tolist()
    suspects = find_suspects(split, names, detections, verdicts, thresholds)
    as_scored = {"conf": scores.conf} | _counts_at(thresholds, split, detections, verdicts)
    summary = as_scored | {
        "thresholds": thresholds.tolist(),
        "costs": costs(split, len(names), detections, verdicts),
        "left_out": scores.left_out,
        "leak_share": scores.leak_share,
    }
    images = [_describe_image(split, counts, position) for position in worst_first]

    hundredths = np.arange(round(100 * LOWEST_ON_SLIDER), 100) / 100
    other_steps = [
        {"conf": conf} | _counts_at(np.full(len(names), conf), split, detections, verdicts)
        for conf in hundredths.tolist()
        if conf != scores.conf
    ]
    middle = float(np.median(thresholds))  # where the classes' own thresholds lie on the slider
    slider = sorted([as_scored, *other_steps], key=lambda step: middle if step is as_scored else step["conf"])
    min_score = min(LOWEST_ON_SLIDER, thresholds.min())
    page = summary | {
        "leak": describe_leak(scores.leak_share) if scores.leak_share else "",
        "names": names,
        "threshold": describe_conf(scores.conf),
        "unlabelled": some([row.name for row in scores.per_class if row.false_alarms and not row.boxes]),
        "has_unknown": split.images.unknown_classes is not None,
        "lower": _lower_thresholds(names, assessment.stored, scores.conf),
        "slider": slider,
        "images": _shown(split, detections, verdicts, min_score, worst_first, suspects),
        "total": len(split),
        "suspects": suspects[:MAX_SUSPECTS],
        "all_suspects": len(suspects),
    }
    return {
        "errors.json": json_text(summary | {"images": images, "suspects": suspects}),
        "errors.html": fill_page(Path(__file__).with_name("errors.html"), page=page),
    }


def _lower_thresholds(names: list[str], stored: Sequence[float] | None, conf: float | None) -> str:
    """The classes that `predict` finds more of than the page counts, each with its threshold."""
    if stored is None or conf is None:
        return ""
    lower = [f"{name} ({conf_text(own)})" for name, own in zip(names, stored, strict=True) if own < conf - 0.01]
    return some(lower, 8)


def _counts_at(thresholds: np.ndarray, split: Split, detections: Detections, verdicts: Verdicts) -> dict[str, Any]:
    kind_counts = np.bincount(verdicts.kinds[detections.reach(thresholds)], minlength=len(KINDS)).tolist()
    false_counts = {name: kind_counts[kind] for kind, name in enumerate(KINDS) if kind > IGNORED}
    hits = kind_counts[HIT]
    totals = {"hits": hits, "missed": int((~split.objects.crowd).sum()) - hits, "false": sum(false_counts.values())}
    return {"totals": totals, "counts": false_counts}


def _describe_image(split: Split, counts: ImageCounts, position: int) -> dict[str, Any]:
    """Its entry in errors.json."""
    image_counts = {name: int(column[position]) for name, column in counts._asdict().items()}
    return {"file": str(split.images.files[position]), "image_id": split.images.ids[position], **image_counts}


def _shown(
    split: Split,
    detections: Detections,
    verdicts: Verdicts,
    min_score: float,
    worst_first: list[int],
    suspects: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    """The worst images, after those of the surest suspects, until the page is full."""
    files = split.images.files
    doubted = {suspect["file"] for suspect in suspects[: MAX_PICTURES // 4]}
    priority = sorted(worst_first, key=lambda position: files[position] not in doubted)
    shown = {}
    picture_bytes = 0
    box_count = 0
    for position in priority[:MAX_PICTURES]:
        picture = embedded_picture(split, position)
        boxes = boxes_of_image(split, position, detections, verdicts, min_score)
        picture_bytes += len(picture)
        box_count += len(boxes)
        if picture_bytes > MAX_PICTURE_BYTES or box_count > MAX_BOXES:
            break
        size = split.images.sizes[position].tolist()
        shown[position] = {"file": str(files[position]), "boxes": boxes, "size": size, "picture": picture}
    return [shown[position] for position in worst_first if position in shown]


def boxes_of_image(
    split: Split, position: int, detections: Detections, verdicts: Verdicts, min_score: float
) -> list[Box]:
    """Its objects, and then its detections that count."""
    objects = split.objects
    boxes = []
    for row in np.flatnonzero(objects.images == position):
        kind = "crowd" if objects.crowd[row] else "label"
        xywh = objects.xywh[row].round(1).tolist()
        boxes.append(Box._make([kind, int(objects.labels[row]), *xywh, float(verdicts.hit_scores[row])]))
    for row in np.flatnonzero(detections.images == position):
        score = float(detections.scores[row])
        if score >= min_score and verdicts.kinds[row] != IGNORED:
            xywh = detections.xywh[row].round(1).tolist()
            boxes.append(Box._make([KINDS[verdicts.kinds[row]], int(detections.labels[row]), *xywh, score]))
    return boxes


def embedded_picture(split: Split, position: int) -> str:
    """Empty where only the labels are at hand."""
    try:
        pixels = split.images.read(position, PICTURE_SIDE)
    except UnreadableImageError:
        return ""
    pixels = shrunk(pixels, PICTURE_SIDE)
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 70])
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
