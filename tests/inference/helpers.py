"""What the tests of prediction share."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from detector.config.card import ModelCard
from detector.ops.boxes import xywh_to_xyxy
from detector.ops.categories import Category
from tests.support import PADDED, ROOT

ONNX = ROOT / "tests/stored/1/model.onnx"


def picture(name, width=48, seed=0):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (32, width, 3), np.uint8)).save(name)
    return Path(name)


def files(lines):
    return [Path(line["file"]).as_posix() for line in lines]


def script(name, *arguments, edits=None):
    """What a script in docs prints. It runs in this process, which spares its imports."""
    source = (ROOT / "docs" / name).read_text()
    for old, new in (edits or {}).items():
        assert old in source
        source = source.replace(old, new)
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]), redirect_stdout(io.StringIO()) as printed:
        exec(source, {"__name__": "__main__"})
    return printed.getvalue()


class Blobs:
    """A perfect detector of white rectangles, and of whatever part of one it is shown."""

    stride = 32
    fixed = False
    temporal = False

    def __init__(self, score=0.9, **options):
        self.score = score
        card = ModelCard(classes=[Category(1, "blob")], imgsz=(128, 128)).with_options(**PADDED)
        self.card = card.with_options(nms=True, iou=0.6, **options)

    def __call__(self, images, conf, state=None, labels=None, max_det=None):
        batch = np.zeros((len(images), max_det or self.card.postprocess.max_det, 6))
        for rows, image in zip(batch, images, strict=True):
            white = (image[..., 0] > 127).astype(np.uint8)
            boxes = cv2.connectedComponentsWithStats(white)[2][1 : len(rows) + 1, :4]
            rows[: len(boxes), :4] = xywh_to_xyxy(boxes)
            rows[: len(boxes), 4] = self.score
        return batch, []
