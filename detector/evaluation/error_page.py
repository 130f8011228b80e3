"""`errors.json`, and `errors.html`: one self-contained page of the worst images."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from detector.data.records import Split
from detector.data.splitting.leaks import describe_leak
from detector.evaluation.detections import Detections, group_rows
from detector.evaluation.errors import HIT, IGNORED, KINDS, Verdicts, costs, judge
from detector.evaluation.scores import Scores
from detector.evaluation.suspects import find_suspects
from detector.media.images import UnreadableImageError
from detector.preprocess.letterbox import fitted
from detector.runtime.files import json_text
from detector.viz.pages import fill_page

PICTURE_SIDE = 640
LOWEST_ON_SLIDER = 0.05  # any image has hundreds of weaker boxes

# What the page holds at most. `errors.json` holds all.
MAX_PICTURE_BYTES = 11_000_000
MAX_PICTURES = 300
MAX_BOXES = 100_000
MAX_SUSPECTS = 1000


class _ImageErrors(NamedTuple):
    position: int
    counts: dict[str, Any]  # its line in errors.json
    object_rows: np.ndarray
    detection_rows: np.ndarray  # down to the slider's lowest score


def error_files(split: Split, detections: Detections, scores: Scores, conf: float) -> dict[str, str]:
    """The two files' contents, by their names."""
    names = [row.name for row in scores.per_class]
    verdicts = judge(split, detections)
    hit_scores = _hit_scores(split, detections, verdicts)
    images = _errors_by_image(split, detections, verdicts, hit_scores, conf)
    images.sort(key=lambda image: -image.counts["missed"] - image.counts["false"])
    suspects = find_suspects(split, names, detections, verdicts, conf)
    hundredths = np.arange(round(100 * LOWEST_ON_SLIDER), 100) / 100
    slider_scores = sorted({conf, *hundredths.tolist()})
    summary = _counts_at(conf, split, detections, verdicts) | {
        "costs": costs(split, len(names), detections, verdicts),
        "left_out": scores.left_out,
        "leak_share": scores.leak_share,
    }
    listing = summary | {"images": [image.counts for image in images], "suspects": suspects}
    page = summary | {
        "leak": describe_leak(scores.leak_share) if scores.leak_share else "",
        "names": names,
        "slider": [_counts_at(score, split, detections, verdicts) for score in slider_scores],
        "images": _shown(split, detections, verdicts, hit_scores, images, suspects),
        "total": len(images),
        "suspects": suspects[:MAX_SUSPECTS],
        "all_suspects": len(suspects),
    }
    return {
        "errors.json": json_text(listing),
        "errors.html": fill_page(Path(__file__).with_name("errors.html"), page=page),
    }


def _counts_at(conf: float, split: Split, detections: Detections, verdicts: Verdicts) -> dict[str, Any]:
    """A weaker detection never changes a stronger one's verdict, so those at `conf` are a part of those of all."""
    kind_counts = np.bincount(verdicts.kinds[detections.scores >= conf], minlength=len(KINDS)).tolist()
    false_counts = {name: kind_counts[kind] for kind, name in enumerate(KINDS) if kind > IGNORED}
    hits = kind_counts[HIT]
    totals = {"hits": hits, "missed": int((~split.objects.crowd).sum()) - hits, "false": sum(false_counts.values())}
    return {"conf": conf, "totals": totals, "counts": false_counts}


def _hit_scores(split: Split, detections: Detections, verdicts: Verdicts) -> np.ndarray:
    """For each object, the score of the detection that found it, or -1. It is missed at any threshold above that."""
    is_hit = verdicts.kinds == HIT
    hit_scores = np.full(len(split.objects.labels), -1.0)
    hit_scores[verdicts.objects[is_hit]] = detections.scores[is_hit]
    return hit_scores


def _errors_by_image(
    split: Split, detections: Detections, verdicts: Verdicts, hit_scores: np.ndarray, conf: float
) -> list[_ImageErrors]:
    objects = split.objects
    drawn = np.flatnonzero((detections.scores >= min(conf, LOWEST_ON_SLIDER)) & (verdicts.kinds != IGNORED))
    is_missed = ~objects.crowd & (hit_scores < conf)

    images = []
    by_image = zip(
        group_rows(detections.images[drawn], len(split)), group_rows(objects.images, len(split)), strict=True
    )
    for position, (places, object_rows) in enumerate(by_image):
        rows = drawn[places]
        kinds_at_conf = verdicts.kinds[rows][detections.scores[rows] >= conf]
        counts = {
            "file": str(split.images.files[position]),
            "image_id": split.images.ids[position],
            "hits": int((kinds_at_conf == HIT).sum()),
            "missed": int(is_missed[object_rows].sum()),
            "false": int((kinds_at_conf != HIT).sum()),
        }
        images.append(_ImageErrors(position=position, counts=counts, object_rows=object_rows, detection_rows=rows))
    return images


def _shown(
    split: Split,
    detections: Detections,
    verdicts: Verdicts,
    hit_scores: np.ndarray,
    images: list[_ImageErrors],
    suspects: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    """The worst images, after those of the surest suspects, until the page is full."""
    doubted = {suspect["file"] for suspect in suspects[: MAX_PICTURES // 4]}
    priority = sorted(range(len(images)), key=lambda rank: images[rank].counts["file"] not in doubted)
    shown = {}
    picture_bytes = 0
    box_count = 0
    for rank in priority[:MAX_PICTURES]:
        image = images[rank]
        picture = embedded_picture(split, image.position)
        picture_bytes += len(picture)
        box_count += len(image.object_rows) + len(image.detection_rows)
        if picture_bytes > MAX_PICTURE_BYTES or box_count > MAX_BOXES:
            break
        boxes = _boxes(split, detections, verdicts, hit_scores, image)
        size = split.images.sizes[image.position].tolist()
        shown[rank] = image.counts | {"boxes": boxes, "size": size, "picture": picture}
    return [shown[rank] for rank in sorted(shown)]


def _boxes(
    split: Split, detections: Detections, verdicts: Verdicts, hit_scores: np.ndarray, image: _ImageErrors
) -> list[list[Any]]:
    """Each as its kind, its label, xywh and its score. An object has the score that it was found at."""
    boxes = []
    for row in image.object_rows:
        kind = "crowd" if split.objects.crowd[row] else "label"
        xywh = split.objects.xywh[row].round(1).tolist()
        boxes.append([kind, int(split.objects.labels[row]), *xywh, float(hit_scores[row])])
    for row in image.detection_rows:
        xywh = detections.xywh[row].round(1).tolist()
        score = float(detections.scores[row])
        boxes.append([KINDS[verdicts.kinds[row]], int(detections.labels[row]), *xywh, score])
    return boxes


def embedded_picture(split: Split, position: int) -> str:
    """Empty where only the labels are at hand."""
    try:
        pixels = split.images.read(position, PICTURE_SIDE)
    except UnreadableImageError:
        return ""
    if max(pixels.shape) > PICTURE_SIDE:
        height, width = fitted(pixels.shape[:2], (PICTURE_SIDE, PICTURE_SIDE))
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 70])
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
