"""The ways that tools write four numbers for a box. COCO's is assumed, unless the numbers plainly say otherwise."""

from pathlib import Path
from typing import Literal

import numpy as np

from detector.errors import UserError
from detector.ops.boxes import xywh_to_xyxy

BoxFormat = Literal["xywh", "xyxy", "cxcywh", "xywh_fraction", "xyxy_fraction", "cxcywh_fraction"]


def to_xywh(boxes: np.ndarray, sizes: np.ndarray, box_format: str) -> np.ndarray:
    """Convert to COCO's format. `sizes` holds the height and width of each box's image."""
    if box_format.endswith("_fraction"):
        boxes = boxes * np.tile(sizes[:, ::-1], 2)
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format.startswith("xyxy"):
        return np.hstack([first, second - first])
    if box_format.startswith("cxcywh"):
        return np.hstack([first - second / 2, second])
    return boxes


def outside(xywh: np.ndarray, sizes: np.ndarray, slack: float = 1.0) -> np.ndarray:
    """Which boxes leave their image by more than `slack` pixels. None does where the size is unknown."""
    box = xywh_to_xyxy(xywh)
    return sizes.all(1) & ((box[:, :2] < -slack).any(1) | (box[:, 2:] > sizes[:, ::-1] + slack).any(1))


def refuse_other_formats(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray, source: Path) -> None:
    written = boxes.any(1)
    boxes, sizes, areas = boxes[written], sizes[written], areas[written]
    if not len(boxes):
        return
    if (np.abs(boxes) <= 1.05).all(1).mean() >= 0.9:
        in_thousandths = _layout(boxes * 1000, np.full_like(sizes, 1000), np.full_like(areas, np.nan))
        likely = f"{in_thousandths[0] if in_thousandths else 'xywh'}_fraction"
        cause = "the boxes are fractions of the image: read as pixels, they are no larger than one pixel"
    elif found := _layout(boxes, sizes, areas):
        likely, cause = found
    else:
        return
    raise UserError(
        f"{source}: {cause}. COCO's boxes are x, y, width, height in pixels. State the format in a data YAML, with "
        f"the lines `box_format: {likely}` and `train: {{annotations: {source.name}}}`, and pass that as --data. "
        "`box_format: xywh` reads them as they are."
    )


def _layout(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray) -> tuple[str, str] | None:
    leaving = int(outside(boxes, sizes, slack=2).sum())
    evidence = f"read as x, y, width, height, {leaving} of {len(boxes)} leave the image"
    as_corners = to_xywh(boxes, sizes, "xyxy")
    if ((as_corners[:, 2:] >= 0).all(1) & ~outside(as_corners, sizes, slack=2)).mean() >= 0.95:
        if leaving >= max(2, 0.2 * len(boxes)):
            return "xyxy", f"the boxes are corners (x0, y0, x1, y1): {evidence}"
        fits, fits_corners = (np.isclose(areas, b[:, 2:].prod(1), rtol=0.01).mean() for b in (boxes, as_corners))
        if len(boxes) >= 3 and fits_corners >= 0.9 and fits < 0.5:
            return "xyxy", "the boxes are corners (x0, y0, x1, y1): only then do they have their stated areas"
        # Real boxes that all lie this near the origin would often be larger than their distance from it.
        if len(boxes) >= 20 and np.median(as_corners[:, 2:] / np.maximum(boxes[:, 2:], 1e-9)) < 0.4:
            return "xyxy", "the boxes are corners (x0, y0, x1, y1): every width is a little above x, and height above y"
    if leaving >= max(10, 0.1 * len(boxes)) and not outside(to_xywh(boxes, sizes, "cxcywh"), sizes, slack=2).any():
        return "cxcywh", f"the boxes are given by their centres: {evidence}"
    return None
