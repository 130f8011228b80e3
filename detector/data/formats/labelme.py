"""labelme's JSON: one file an image."""

from pathlib import Path
from typing import Any

import numpy as np

from detector.data.formats.attributes import attributes_of, is_ignored, rotation
from detector.data.formats.shapes import Annotation, Shape, shape_reader
from detector.data.formats.text import clean_text, contains, coordinates, stated_size
from detector.errors import UserError, brief
from detector.ops.categories import class_name
from detector.runtime.files import read_json

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def _is_labelme(file: Path) -> bool:
    if file.suffix.lower() != ".json":
        return False
    return contains(file, rb'"shapes"\s*:') and contains(file, rb'"(imagePath|points)"')


def _read(path: Path) -> Annotation:
    content = read_json(path, "The label file")
    records = content.get("shapes") if isinstance(content, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise UserError(f"{path}: 'shapes' must be a list of records. Save it from labelme again.")
    shapes: dict[tuple[str, str], Shape] = {}
    left_out = []
    for number, record in enumerate(records, 1):
        where = f"{path}, shape number {number}"
        kind = record.get("shape_type") or "polygon"
        shape = _shape(record, kind, where)
        if shape is None:
            left_out.append("not_a_box")
            continue
        # The polygons of one group are the visible parts of one object.
        grouped = kind == "polygon" and record.get("group_id") is not None
        key = (shape.name, f"group {record['group_id']}" if grouped else where)
        if key in shapes:
            left_out.append("grouped_shape")
            shape = _joined(shapes[key], shape)
        shapes[key] = shape
    return Annotation(
        shapes=list(shapes.values()),
        left_out=left_out,
        image=clean_text(content.get("imagePath")) or "",
        size=stated_size(content.get("imageHeight"), content.get("imageWidth")),
    )


def _shape(record: dict[str, Any], kind: object, where: str) -> Shape | None:
    name = clean_text(record.get("label"))
    if name is None:
        raise UserError(f"{where} has no 'label'. Give it a class.")
    if kind in _WITHOUT_AREA or name == "__ignore__":
        return None
    points = _points(record.get("points"), where)
    if kind == "circle":  # its centre, and a point on it
        radius = np.linalg.norm(points[-1] - points[0])
        points = np.array([points[0] - radius, points[0] + radius])
    attributes = attributes_of(record)
    two_corners = kind == "rectangle" and len(points) == 2  # four corners are turned already
    return Shape(
        name=class_name(name),
        xyxy=(*points.min(0), *points.max(0)),
        ignored_as="difficult_box" if is_ignored(attributes) else "",
        degrees=rotation(attributes) if two_corners else 0.0,
    )


def _points(written: Any, where: str) -> np.ndarray:
    points = coordinates(written, (len(written), 2)) if isinstance(written, list) else None
    if points is None:
        raise UserError(f"{where} has the points {brief(written)}. Make them pairs of numbers.")
    return points


def _joined(first: Shape, second: Shape) -> Shape:
    corners = np.reshape([first.xyxy, second.xyxy], (4, 2))
    return first._replace(xyxy=(*corners.min(0), *corners.max(0)), ignored_as=first.ignored_as or second.ignored_as)


READER = shape_reader("labelme", _is_labelme, _read, viewer_frame=True)
