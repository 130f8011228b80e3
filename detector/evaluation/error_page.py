"""`errors.json`, and `errors.html`: one self-contained page of the worst images."""

import base64
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jinja2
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

PICTURE_SIDE = 640

# What the page holds at most. `errors.json` holds all.
MAX_PICTURE_BYTES = 11_000_000
MAX_PICTURES = 300
MAX_BOXES = 100_000
MAX_SUSPECTS = 1000


class _ImageErrors(NamedTuple):
    position: int
    counts: dict[str, Any]  # its line in errors.json
    object_rows: np.ndarray
    object_kinds: np.ndarray  # "crowd", "miss" or "label"
    detection_rows: np.ndarray


def error_files(split: Split, detections: Detections, scores: Scores, conf: float) -> dict[str, str]:
    """The two files' contents, by their names."""
    names = [row.name for row in scores.per_class]
    verdicts = judge(split, detections)
    images = _errors_by_image(split, detections, verdicts, conf)
    images.sort(key=lambda image: -image.counts["missed"] - image.counts["false"])
    suspects = find_suspects(split, names, detections, verdicts, conf)
    kind_counts = Counter(verdicts.kinds[detections.scores >= conf].tolist())
    summary = {
        "conf": conf,
        "totals": {key: sum(image.counts[key] for image in images) for key in ("hits", "missed", "false")},
        "counts": {name: kind_counts[kind] for kind, name in enumerate(KINDS) if kind > IGNORED},
        "costs": costs(split, len(names), detections, verdicts),
        "left_out": scores.left_out,
        "leak_share": scores.leak_share,
    }
    listing = summary | {"images": [image.counts for image in images], "suspects": suspects}
    page = summary | {
        "leak": describe_leak(scores.leak_share) if scores.leak_share else "",
        "names": names,
        "images": _shown(split, detections, verdicts, images, suspects),
        "total": len(images),
        "suspects": suspects[:MAX_SUSPECTS],
        "all_suspects": len(suspects),
    }
    template = jinja2.Template(Path(__file__).with_name("errors.html").read_text("utf-8"), autoescape=True)
    return {"errors.json": json_text(listing), "errors.html": template.render(page=page)}


def _errors_by_image(split: Split, detections: Detections, verdicts: Verdicts, conf: float) -> list[_ImageErrors]:
    """A weaker detection never changes a stronger one's verdict, so those at `conf` are a part of those of all."""
    objects = split.objects
    kept = np.flatnonzero((detections.scores >= conf) & (verdicts.kinds != IGNORED))
    is_hit = verdicts.kinds == HIT
    objects_hit = verdicts.objects[kept[is_hit[kept]]]
    is_missed = ~objects.crowd & ~np.isin(np.arange(len(objects.labels)), objects_hit)
    object_kinds = np.select([objects.crowd, is_missed], ["crowd", "miss"], "label")

    images = []
    by_image = zip(group_rows(detections.images[kept], len(split)), group_rows(objects.images, len(split)), strict=True)
    for position, (places, object_rows) in enumerate(by_image):
        rows = kept[places]
        hits = int(is_hit[rows].sum())
        counts = {
            "file": str(split.images.files[position]),
            "image_id": split.images.ids[position],
            "hits": hits,
            "missed": int(is_missed[object_rows].sum()),
            "false": len(rows) - hits,
        }
        image = _ImageErrors(
            position=position,
            counts=counts,
            object_rows=object_rows,
            object_kinds=object_kinds[object_rows],
            detection_rows=rows,
        )
        images.append(image)
    return images


def _shown(
    split: Split, detections: Detections, verdicts: Verdicts, images: list[_ImageErrors], suspects: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """The worst images, after those of the surest suspects, until the page is full."""
    doubted = {suspect["file"] for suspect in suspects[: MAX_PICTURES // 4]}
    priority = sorted(range(len(images)), key=lambda rank: images[rank].counts["file"] not in doubted)
    shown = {}
    picture_bytes = 0
    box_count = 0
    for rank in priority[:MAX_PICTURES]:
        image = images[rank]
        picture = _picture(split, image.position)
        picture_bytes += len(picture)
        box_count += len(image.object_rows) + len(image.detection_rows)
        if picture_bytes > MAX_PICTURE_BYTES or box_count > MAX_BOXES:
            break
        boxes = _boxes(split, detections, verdicts, image)
        size = split.images.sizes[image.position].tolist()
        shown[rank] = image.counts | {"boxes": boxes, "size": size, "picture": picture}
    return [shown[rank] for rank in sorted(shown)]


def _boxes(split: Split, detections: Detections, verdicts: Verdicts, image: _ImageErrors) -> list[list[Any]]:
    """Each as its kind, its label, xywh and any score."""
    boxes = []
    for kind, row in zip(image.object_kinds.tolist(), image.object_rows, strict=True):
        xywh = split.objects.xywh[row].round(1).tolist()
        boxes.append([kind, int(split.objects.labels[row]), *xywh, None])
    for row in image.detection_rows:
        xywh = detections.xywh[row].round(1).tolist()
        score = round(float(detections.scores[row]), 2)
        boxes.append([KINDS[verdicts.kinds[row]], int(detections.labels[row]), *xywh, score])
    return boxes


def _picture(split: Split, position: int) -> str:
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
