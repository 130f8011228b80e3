"""`errors.json`, and `errors.html`: one self-contained page of the worst images."""

import base64
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from detector.data.records import Split
from detector.evaluation.detections import Detections, group_rows
from detector.evaluation.errors import HIT, IGNORED, KINDS, Verdicts, costs, judge
from detector.evaluation.suspects import find_suspects
from detector.media.images import UnreadableImageError
from detector.preprocess.letterbox import fitted
from detector.runtime.files import write, write_json

PICTURE_SIDE = 640
# What the page holds at most. `errors.json` holds all.
PICTURE_BYTES, MOST_PICTURES, MOST_BOXES, MOST_SUSPECTS = 11_000_000, 300, 100_000, 1000


def write_errors(split: Split, names: list[str], found: Detections, conf: float, out: Path) -> None:
    verdicts = judge(split, found)
    images = sorted(_images(split, found, verdicts, conf), key=lambda image: -image["missed"] - image["false"])
    suspects, by_kind = (
        find_suspects(split, names, found, verdicts, conf),
        Counter(verdicts.kinds[found.scores >= conf].tolist()),
    )
    summary = {
        "conf": conf,
        "totals": {key: sum(image[key] for image in images) for key in ("hits", "missed", "false")},
        "counts": {name: by_kind[kind] for kind, name in enumerate(KINDS) if kind > IGNORED},
        "costs": costs(split, len(names), found, verdicts),
    }
    listed = [{key: image[key] for key in ("file", "image_id", "hits", "missed", "false")} for image in images]
    write_json(out / "errors.json", summary | {"images": listed, "suspects": suspects})

    page = summary | {"names": names, "images": _shown(split, images, suspects), "total": len(images)}
    page |= {"suspects": suspects[:MOST_SUSPECTS], "all_suspects": len(suspects)}
    template = jinja2.Template(Path(__file__).with_name("errors.html").read_text("utf-8"), autoescape=True)
    write(out / "errors.html", template.render(page=page))


def _images(split: Split, found: Detections, verdicts: Verdicts, conf: float) -> list[dict[str, Any]]:
    """A weaker detection never changes a stronger one's verdict, so those at `conf` are a part of those of all."""
    kept, objects = np.flatnonzero((found.scores >= conf) & (verdicts.kinds != IGNORED)), split.objects
    is_hit = verdicts.kinds == HIT
    missed = ~objects.crowd & ~np.isin(np.arange(len(objects.labels)), verdicts.objects[kept[is_hit[kept]]])
    images = []
    by_image = zip(group_rows(found.images[kept], len(split)), group_rows(objects.images, len(split)), strict=True)
    for position, (places, labelled) in enumerate(by_image):
        rows, hits = kept[places], int(is_hit[kept[places]].sum())
        labels = np.select([objects.crowd[labelled], missed[labelled]], ["crowd", "miss"], "label")
        boxes = [*zip(labels, objects.labels[labelled], objects.xywh[labelled], [None] * len(labels), strict=True)]
        boxes += zip(
            [KINDS[k] for k in verdicts.kinds[rows]],
            found.labels[rows],
            found.xywh[rows],
            found.scores[rows],
            strict=True,
        )
        image = {
            "file": str(split.images.files[position]),
            "image_id": split.images.ids[position],
            "position": position,
        }
        images.append(
            image | {"hits": hits, "missed": int(missed[labelled].sum()), "false": len(rows) - hits, "boxes": boxes}
        )
    return images


def _shown(split: Split, images: list[dict[str, Any]], suspects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The worst images, after those of the surest suspects, until the page is full."""
    doubted = {suspect["file"] for suspect in suspects[: MOST_PICTURES // 4]}
    shown, spent, boxes = {}, 0, 0
    for rank, image in sorted(enumerate(images), key=lambda pair: pair[1]["file"] not in doubted)[:MOST_PICTURES]:
        size, picture = split.images.sizes[image["position"]].tolist(), _picture(split, image["position"])
        spent, boxes = spent + len(picture), boxes + len(image["boxes"])
        if spent > PICTURE_BYTES or boxes > MOST_BOXES:
            break
        drawn = [
            [str(kind), int(label), *xywh.round(1).tolist(), score and round(float(score), 2)]
            for kind, label, xywh, score in image["boxes"]
        ]
        shown[rank] = image | {"boxes": drawn, "size": size, "picture": picture}
    return [shown[rank] for rank in sorted(shown)]


def _picture(split: Split, position: int) -> str:
    """Empty where only the labels are at hand."""
    try:
        pixels = split.images.read(position, PICTURE_SIDE)
    except UnreadableImageError:
        return ""
    if max(pixels.shape) > PICTURE_SIDE:
        pixels = cv2.resize(pixels, fitted(pixels.shape[:2], (PICTURE_SIDE,) * 2)[::-1], interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
