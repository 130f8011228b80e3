"""Read one image's labels in labelme's JSON."""

from pathlib import Path
from typing import Any

import numpy as np

from detector.data.formats.sources import Annotation, Shape
from detector.data.formats.text import clean_text, contains
from detector.data.records import id_key
from detector.errors import UserError, brief
from detector.ops.categories import class_name
from detector.runtime.files import read_json

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_labelme(file: Path) -> bool:
    return (
        file.suffix.lower() == ".json" and contains(file, rb'"shapes"\s*:') and contains(file, rb'"(imagePath|points)"')
    )


def read_labelme(path: Path) -> Annotation:
    content = read_json(path, "The label file")
    records = content.get("shapes") if isinstance(content, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise UserError(f"{path}: 'shapes' must be a list of records. Save it from labelme again.")
    outlines: dict[tuple[str, str], list[np.ndarray]] = {}
    left_out = []
    for number, record in enumerate(records, 1):
        where = f"{path}, shape number {number}"
        name, kind = clean_text(record.get("label")), record.get("shape_type") or "polygon"
        if name is None:
            raise UserError(f"{where} has no 'label'. Give it a class.")
        if kind in _WITHOUT_AREA or name == "__ignore__":
            left_out.append("not_a_box")
            continue
        # The polygons of one group are the visible parts of one object.
        grouped = kind == "polygon" and record.get("group_id") is not None
        key = class_name(name), f"group {record['group_id']}" if grouped else where
        if key in outlines:
            left_out.append("grouped_shape")
        outlines.setdefault(key, []).append(_outline(record.get("points"), kind, where))
    shapes = []
    for (name, _), parts in outlines.items():
        points = np.concatenate(parts)
        shapes.append(Shape(name, (*points.min(0), *points.max(0))))
    height, width = (id_key(content.get(key)) for key in ("imageHeight", "imageWidth"))
    stated = all(isinstance(side, int) and 0 < side < 2**31 for side in (height, width))
    size = (int(height or 0), int(width or 0)) if stated else (0, 0)
    return Annotation(clean_text(content.get("imagePath")) or "", size, shapes, left_out)


def _outline(written: Any, kind: object, where: str) -> np.ndarray:
    """Points whose extremes are the shape's box."""
    try:
        points = np.array(written, np.float64)
    except (ValueError, TypeError, OverflowError):
        points = np.zeros(0)
    if points.shape[1:] != (2,) or not (np.abs(points) < 1e12).all():
        raise UserError(f"{where} has the points {brief(written)}. Make them pairs of numbers.")
    if kind == "circle":  # its centre, and a point on it
        radius = np.linalg.norm(points[-1] - points[0])
        return np.array([points[0] - radius, points[0] + radius])
    return points
