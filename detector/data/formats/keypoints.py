"""Tell pose labels from polygons. In a YOLO label file, both are a class and a row of fractions."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from detector.data.records import Findings
from detector.errors import UserError, brief

KeypointShape = tuple[int, int]  # how many keypoints, and how many numbers each has
NO_KEYPOINTS = (0, 2)


def parse_kpt_shape(value: object, path: Path) -> KeypointShape | None:
    match value:
        case None:
            return None
        case []:
            return NO_KEYPOINTS
        case [int() as count, 2 | 3 as numbers] if count >= 0:
            return count, int(numbers)
    raise UserError(
        f"{path}: 'kpt_shape' is {brief(value)}. Give the keypoints and 2 or 3 numbers each, as in [17, 3]."
    )


def infer_kpt_shape(rows: Sequence[Sequence[float]], origin: Path, findings: Findings) -> KeypointShape:
    """For labels with no `kpt_shape`. `rows` are the numbers after the class, from lines that are longer than a box."""
    if len({len(row) for row in rows}) != 1:  # every pose has the same length
        return NO_KEYPOINTS
    table = np.array(rows)
    boxes = table[:, :4]
    rest = table[:, 4:]
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():
        shape = (rest.shape[1] // 3, 3)
        keypoints = rest.reshape(len(rest), -1, 3)[..., :2]
        # A polygon may touch the image's edge, at 0 or 1, but it has no 2, and no odd number of values.
        certain = rest.shape[1] % 2 == 1 or (rest[:, 2::3] == 2).any()
        if certain or (_fit(boxes, keypoints) and not _convex(table)):
            message = "lines read as a box and keypoints, as every third number is a visibility flag"
            advice = f"State it with `kpt_shape: {list(shape)}` in a data YAML."
            findings.add("inferred_keypoints", message, [origin] * len(rows), advice=advice)
            return shape
    if rest.shape[1] % 2 or not _fit(boxes, rest.reshape(len(rest), -1, 2)):
        return NO_KEYPOINTS
    advice = f"Put `kpt_shape: [{rest.shape[1] // 2}, 2]` in the data YAML for poses, or `kpt_shape: []` for polygons."
    # Small polygons fit the box that their first two points make, but then their second point lies in it too.
    second_points = boxes[:, None, 2:]
    if not _inside(second_points, boxes).all() and not _convex(table, min_points=4):
        raise UserError(f"{origin}: the labels of '{findings.split}' look like boxes with keypoints. {advice}")
    if not _convex(table):
        message = "lines read as polygons, which could also be boxes with keypoints"
        findings.add("polygon_or_pose", message, [origin] * len(rows), advice=advice)
    return NO_KEYPOINTS


def _inside(points: np.ndarray, cxcywh: np.ndarray) -> np.ndarray:
    """[objects, points]. The margin is for keypoints that were clicked just outside their box."""
    return (np.abs(points - cxcywh[:, None, :2]) <= 0.6 * cxcywh[:, None, 2:]).all(2)


def _fit(cxcywh: np.ndarray, points: np.ndarray) -> bool:
    """Whether nearly all the boxes lie in the image, and nearly all the points in their box."""
    in_image = (np.abs(cxcywh[:, :2] - 0.5) + cxcywh[:, 2:] / 2 <= 0.51).all(1)
    labelled = (points > 0).any(2)  # a keypoint that is not labelled is written as 0 or less
    in_box = _inside(points, cxcywh)[labelled]
    return bool(in_image.mean() >= 0.9 and in_box.sum() >= 0.9 * len(in_box))


def _convex(table: np.ndarray, min_points: int = 3) -> bool:
    """Whether every row is a convex outline, as rotated boxes are."""
    outlines = table.reshape(len(table), -1, 2).astype(np.float32)
    return outlines.shape[1] >= min_points and all(map(cv2.isContourConvex, outlines))
