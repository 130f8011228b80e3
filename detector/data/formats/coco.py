"""Read one COCO annotation file, as labelling tools write it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from detector.data.formats.coco_vid import with_videos
from detector.data.formats.text import clean_text
from detector.data.records import Findings, Images, Objects, Split, id_key, id_order
from detector.errors import UserError, brief, some
from detector.ops.categories import Category, Id, class_name
from detector.runtime.files import read_json

_TRUTH = {None: False, 0: False, 1: True, "0": False, "1": True, "false": False, "true": True, "": False}


def read_coco(path: Path, findings: Findings) -> Split:
    """The boxes are the file's own four numbers, and the labels are positions in the split's `categories`."""
    with _collector_paused():
        coco = read_json(path, "The annotation file", object_hook=_drop_outline)
        _check_sections(coco, path)
        images, positions = _images(coco["images"], path)
        images = with_videos(images, coco, path)
        annotations = coco.get("annotations") or []
        if annotations and all(record.get("category_id") is None for record in annotations):
            raise UserError(
                f"{path}: no box has a class. Give each annotation a 'category_id', and list those in 'categories'."
            )
        categories = _categories(coco["categories"], {id_key(a.get("category_id")) for a in annotations}, path)
        objects = _objects(annotations, positions, categories, path)
        flagged = [a for a in annotations if a.get("ignore") in (1, "1") and a.get("iscrowd") not in (1, "1")]
        findings.add(
            "ignore_flag",
            "boxes marked 'ignore', trained on and scored like any other, as in pycocotools",
            [images.files[positions[id_key(record["image_id"])]] for record in flagged],
            advice="Set 'iscrowd' to 1 to ignore them.",
        )
        return Split(findings.split, path, images, objects, categories)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsed JSON has no cycles, so searching millions of new records for them is wasted time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _drop_outline(record: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a COCO file, so free each one as it is parsed, unless it is all that gives the box."""
    if record.get("bbox"):
        record.pop("segmentation", None)
    return record


def _check_sections(coco: Any, path: Path) -> None:
    if isinstance(coco, list):
        if not coco or (isinstance(coco[0], dict) and "image_id" in coco[0]):
            raise UserError(
                f"{path} is a results list (detections), not annotations. Pass the ground truth as --data, and score "
                "this file with `detector val --predictions`."
            )
        raise UserError(f"{path} holds a list, not COCO annotations. Export the labels in COCO format.")
    for key in ("images", "categories"):
        if not isinstance(coco, dict) or key not in coco:
            raise UserError(f"{path} has no '{key}', so it is not COCO annotations. Export the labels in COCO format.")
    for key in ("images", "categories", "annotations"):
        records = coco.get(key, [])
        if not isinstance(records, list) or not all(type(record) is dict for record in records):
            raise UserError(f"{path}: '{key}' must be a list of records. Export the labels again.")


def _own_id(value: Any) -> Id:
    return int(value) if isinstance(value, float) else value


def _images(records: list[dict[str, Any]], path: Path) -> tuple[Images, dict[Id | None, int]]:
    positions: dict[Id | None, int] = {}
    files: list[str] = []
    sizes = []
    for record in records:
        key, file = id_key(record.get("id")), clean_text(record.get("file_name"))
        if key is None or (file is None and "file_name" in record):
            raise UserError(f"{path}: the image {brief(record)} needs an 'id' and a 'file_name'. Add or fix them.")
        file = (file or f"image {key!r}").replace("\\", "/")  # scoring a results list needs no file
        if key in positions:
            raise UserError(
                f"{path}: two images have the id {brief(key)}: {files[positions[key]]} and {file}. Their boxes "
                "cannot be told apart. Give each image its own id; joined files need renumbering."
            )
        size = [id_key(record.get(side) or 0) for side in ("height", "width")]
        if not all(isinstance(side, int) and 0 <= side < 2**31 for side in size):
            raise UserError(f"{path}: the 'width' and 'height' of {file} must be whole numbers. Fix or remove them.")
        positions[key] = len(files)
        files.append(file)
        sizes.append([int(side or 0) for side in size])
    return Images.listed([_own_id(record["id"]) for record in records], files, sizes), positions


def _categories(records: list[dict[str, Any]], used: set[Id | None], path: Path) -> list[Category]:
    found: dict[Id, Category] = {}
    for record in records:
        key, name = id_key(record.get("id")), clean_text(record.get("name"))
        if key is None or name is None:
            raise UserError(f"{path}: the category {brief(record)} needs an 'id' and a 'name'. Add or fix them.")
        # Roboflow adds a parent that stands for the project, and is no class.
        children = (other for other in records if other is not record and other.get("supercategory") == name)
        if key not in used and record.get("supercategory") == "none" and any(children):
            continue
        name = class_name(name)
        if found.setdefault(key, Category(_own_id(record["id"]), name)).name != name:
            raise UserError(
                f"{path}: the category id {brief(key)} names both {brief(found[key].name)} and {brief(name)}. "
                "Give each its own id."
            )
    return sorted(found.values(), key=lambda category: id_order(category.id))


def _objects(
    records: list[dict[str, Any]], positions: dict[Id | None, int], categories: list[Category], path: Path
) -> Objects:
    def refuse(row: int, cause: str) -> UserError:
        named = f" (id {brief(records[row]['id'])})" if "id" in records[row] else ""
        return UserError(f"{path}: annotation number {row + 1}{named} {cause}")

    def look_up(key: str, table: dict[Id | None, int], section: str) -> np.ndarray:
        rows = np.array([table.get(id_key(record.get(key)), -1) for record in records], np.int64)
        if len(bad := np.flatnonzero(rows < 0)):
            raise refuse(
                bad[0],
                f"has the {key} {brief(records[bad[0]].get(key))}, which does not exist in '{section}' (its ids are "
                f"{some([brief(known) for known in table], 5) or 'none'}). Add it there, or remove the "
                f"{len(bad):,} annotations like this.",
            )
        return rows

    images = look_up("image_id", positions, "images")
    labels = look_up("category_id", {id_key(c.id): i for i, c in enumerate(categories)}, "categories")
    written = [record.get("bbox") or _outline_box(record.get("segmentation")) for record in records]
    boxes = _numbers(written, (len(records), 4)) if records else np.zeros((0, 4))
    if boxes is None:
        row = next(row for row, box in enumerate(written) if _numbers(box, (4,)) is None)
        raise refuse(row, f"has the bbox {brief(records[row].get('bbox'))}. Give it four numbers, or a polygon.")
    flags = [_TRUTH.get(f.lower() if type(f) is str else f) if type(f) not in (list, dict) else None
             for f in (record.get("iscrowd") for record in records)]  # fmt: skip
    if None in flags:
        row = flags.index(None)
        raise refuse(row, f"has the iscrowd {brief(records[row]['iscrowd'])}. Make it 0 or 1.")
    areas = np.array([_area(record.get("area")) for record in records], np.float64)
    crowd = np.array(flags, bool)
    return Objects(images, boxes, labels, areas, crowd, ~crowd).take(np.argsort(images, kind="stable"))


def _numbers(values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        array = np.array(values, np.float64)
    except (ValueError, TypeError, OverflowError):
        return None
    return array if array.shape == shape and (np.abs(array) < 1e12).all() else None


def _area(value: Any) -> float:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return np.nan


def _outline_box(outline: Any) -> list[float] | None:
    """The box around a list of polygons, or around one polygon written without that list."""
    if not isinstance(outline, list) or not outline:
        return None
    flat = [value for part in outline for value in (part if isinstance(part, list) else [part])]
    points = _numbers(flat, (len(flat),))
    if points is None or len(points) < 4 or len(points) % 2:
        return None
    low, high = points.reshape(-1, 2).min(0), points.reshape(-1, 2).max(0)
    return [*low, *(high - low)]
