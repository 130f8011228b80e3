"""The ways that tools write four numbers for a box. COCO's is assumed, unless the numbers plainly say otherwise."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from detector.errors import UserError
from detector.ops.boxes import xywh_to_xyxy

BoxFormat = Literal["xywh", "xyxy", "cxcywh", "xywh_fraction", "xyxy_fraction", "cxcywh_fraction"]


class _Guess(NamedTuple):
    box_format: str
    evidence: str


def to_xywh(boxes: np.ndarray, sizes: np.ndarray, box_format: str) -> np.ndarray:
    """Convert to COCO's format. `sizes` has the height and width of each box's image."""
    if box_format.endswith("_fraction"):
        boxes = boxes * np.tile(sizes[:, ::-1], 2)
    first_pair = boxes[:, :2]
    second_pair = boxes[:, 2:]
    if box_format.startswith("xyxy"):
        return np.hstack([first_pair, second_pair - first_pair])
    if box_format.startswith("cxcywh"):
        return np.hstack([first_pair - second_pair / 2, second_pair])
    return boxes


def around_turned(xywh: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """The upright box around each box that is turned about its centre. The direction makes no difference."""
    radians = np.deg2rad(degrees)[:, None]
    cosine = np.abs(np.cos(radians)).round(15)  # so that a quarter turn is exact
    sine = np.abs(np.sin(radians)).round(15)
    sides = xywh[:, 2:]
    centres = xywh[:, :2] + sides / 2
    upright_sides = sides * cosine + sides[:, ::-1] * sine
    return np.hstack([centres - upright_sides / 2, upright_sides])


def outside(xywh: np.ndarray, sizes: np.ndarray, slack: float = 1.0) -> np.ndarray:
    """Which boxes leave their image by more than `slack` pixels. None does where the size is unknown."""
    xyxy = xywh_to_xyxy(xywh)
    starts_before = (xyxy[:, :2] < -slack).any(1)
    ends_after = (xyxy[:, 2:] > sizes[:, ::-1] + slack).any(1)
    return sizes.all(1) & (starts_before | ends_after)


def refuse_other_formats(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray, source: Path | str) -> None:
    """The numbers can show that they are not COCO's, but seldom which of the other formats they are in."""
    written = boxes.any(1)
    if not written.any():
        return
    boxes = boxes[written]
    guess = _as_fractions(boxes) or _as_pixels(boxes, sizes[written], areas[written])
    if guess:
        raise UserError(
            f"{source}: {guess.evidence}. COCO's boxes are x, y, width, height in pixels. State the format in a data "
            f"YAML, with the lines `box_format: {guess.box_format}` and `train: {{annotations: {Path(source).name}}}`, "
            "and pass that as --data. `box_format: xywh` reads them as they are."
        )


def _as_fractions(boxes: np.ndarray) -> _Guess | None:
    if (np.abs(boxes) <= 1.05).all(1).mean() < 0.9:
        return None
    in_thousandths = _as_pixels(boxes * 1000, np.full((len(boxes), 2), 1000), np.full(len(boxes), np.nan))
    order = in_thousandths.box_format if in_thousandths else "xywh"
    evidence = "the boxes are fractions of the image: read as pixels, they are no larger than one pixel"
    return _Guess(f"{order}_fraction", evidence)


def _as_pixels(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray) -> _Guess | None:
    leaving = int(outside(boxes, sizes, slack=2).sum())
    too_many_leave = f"read as x, y, width, height, {leaving} of {len(boxes)} leave the image"

    from_corners = to_xywh(boxes, sizes, "xyxy")
    corners_fit = (from_corners[:, 2:] >= 0).all(1) & ~outside(from_corners, sizes, slack=2)
    if corners_fit.mean() >= 0.95:
        corners = "the boxes are corners (x0, y0, x1, y1)"
        if leaving >= max(2, 0.2 * len(boxes)):
            return _Guess("xyxy", f"{corners}: {too_many_leave}")
        areas_fit = _fraction_with_area(from_corners, areas) >= 0.9 and _fraction_with_area(boxes, areas) < 0.5
        if len(boxes) >= 3 and areas_fit:
            return _Guess("xyxy", f"{corners}: only then do they have their stated areas")
        # Real boxes that all lie this near the origin would often be larger than their distance from it.
        if len(boxes) >= 20 and np.median(from_corners[:, 2:] / np.maximum(boxes[:, 2:], 1e-9)) < 0.4:
            return _Guess("xyxy", f"{corners}: every width is a little above x, and height above y")

    from_centres = to_xywh(boxes, sizes, "cxcywh")
    if leaving >= max(10, 0.1 * len(boxes)) and not outside(from_centres, sizes, slack=2).any():
        return _Guess("cxcywh", f"the boxes are given by their centres: {too_many_leave}")
    return None


def _fraction_with_area(xywh: np.ndarray, areas: np.ndarray) -> float:
    return float(np.isclose(areas, xywh[:, 2:].prod(1), rtol=0.01).mean())
