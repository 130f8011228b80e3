"""Parse one COCO annotation file, with COCO-VID's videos."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detector.data.formats.attributes import ATTRIBUTE_KEYS, IGNORED_ARE, attributes_of, is_ignored, rotation
from detector.data.formats.text import clean_text, coordinates, misspelling, to_number
from detector.data.records import Findings, Images, Objects, Split, id_key, id_order, texts
from detector.errors import UserError, brief, some
from detector.ops.categories import Category, Id, class_name
from detector.runtime.files import read_json
from detector.runtime.garbage import collector_paused

Record = dict[str, Any]

_TRUTH = {None: False, 0: False, 1: True, "0": False, "1": True, "false": False, "true": True, "": False}
_FRAME_KEYS = ("frame_id", "frame_index", "frame_idx", "frame_num", "frame_number")


class CocoFile(NamedTuple):
    split: Split  # its boxes are the file's own four numbers
    degrees: np.ndarray  # by which each box is turned
    namings: list[list[str]]  # each way in which the file names all its images, the likeliest first


def read_coco(path: Path, findings: Findings) -> CocoFile:
    with collector_paused():  # parsed JSON has no cycles
        coco = read_json(path, "The annotation file", object_hook=_drop_outline)
        _check_sections(coco, path)
        images = _with_videos(_images(coco["images"], path), coco, path)
        namings = _namings(images, coco["images"])
        images = replace(images, files=texts(namings[0]))

        annotations = _Annotations(coco.get("annotations", []), path)
        categories = _categories(coco["categories"], annotations.category_ids(), path)
        objects = annotations.objects(images, categories)
        flagged, degrees = annotations.attributes()

    flagged &= ~objects.crowd
    message = f"boxes marked ignore or difficult, {IGNORED_ARE}"
    findings.add("ignore_flag", message, images.files[objects.images[flagged]])
    objects = replace(objects, crowd=objects.crowd | flagged, usable=objects.usable & ~flagged)
    by_image = np.argsort(objects.images, kind="stable")
    split = Split(
        name=findings.split, source=path, images=images, objects=objects.take(by_image), categories=categories
    )
    return CocoFile(split=split, degrees=degrees[by_image], namings=namings)


def _drop_outline(record: Record) -> Record:
    """Outlines are most of a COCO file, so free each one as it is parsed, unless it is all that gives the box."""
    if record.get("bbox") and "segmentation" in record:
        record["segmentation"] = record["segmentation"] not in (None, [], [[]], "")
    return record


def _check_sections(coco: Any, path: Path) -> None:
    if isinstance(coco, list):
        if not coco or (isinstance(coco[0], dict) and "image_id" in coco[0]):
            raise UserError(
                f"{path} is a results list (detections), not annotations. Pass the ground truth as --data, and score "
                "this file with `detector val --predictions`."
            )
        raise UserError(f"{path} is a list, not COCO annotations. Export the labels in COCO format.")
    for key in ("images", "categories"):
        if not isinstance(coco, dict) or key not in coco:
            fix = misspelling(key, coco if isinstance(coco, dict) else ()) or " Export the labels in COCO format."
            raise UserError(f"{path} has no '{key}', so it is not COCO annotations.{fix}")
    for key in ("images", "categories", "annotations"):
        records = coco.get(key, [])
        if not isinstance(records, list) or not all(type(record) is dict for record in records):
            raise UserError(f"{path}: '{key}' must be a list of records. Export the labels again.")
    if not coco.get("annotations"):
        _refuse_misplaced_boxes(coco, path)


def _refuse_misplaced_boxes(coco: Record, path: Path) -> None:
    """A file may lack 'annotations', as COCO's test files do. One that has its boxes elsewhere is no such file."""
    for key, value in coco.items():
        if _contains_boxes(value):
            raise UserError(f"{path} has its boxes under the key {brief(key)}. Rename that to 'annotations'.")
    for image in coco["images"]:
        if keys := [key for key, value in image.items() if _contains_boxes(value)]:
            raise UserError(
                f"{path} has its boxes inside each image, under the key {brief(keys[0])}. Move them to one list, "
                "'annotations', and give each an 'image_id'."
            )


def _contains_boxes(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and not first.keys().isdisjoint(("bbox", "box", "segmentation", "category_id"))


def _written_id(record: Record) -> Id:
    return int(record["id"]) if isinstance(record["id"], float) else record["id"]


def _images(records: list[Record], path: Path) -> Images:
    files: dict[Id, str] = {}
    sizes = []
    for record in records:
        key = id_key(record.get("id"))
        name = clean_text(record.get("file_name"))
        misspelt = "" if name else misspelling("file_name", record)
        if key is None or (name is None and "file_name" in record) or misspelt:
            fix = misspelt or " Add or fix them."
            raise UserError(f"{path}: the image {brief(record)} needs an 'id' and a 'file_name'.{fix}")
        file = (name or f"image {key!r}").replace("\\", "/")  # scoring a results list needs no file
        if key in files:
            raise UserError(
                f"{path}: two images have the id {brief(key)}: {files[key]} and {file}. Their boxes cannot be told "
                "apart. Give each image its own id; joined files need renumbering."
            )
        size = [to_number(record.get(side) or 0) for side in ("height", "width")]
        if not all(0 <= side < 2**31 for side in size):
            raise UserError(f"{path}: the 'width' and 'height' of {file} must be whole numbers. Fix or remove them.")
        files[key] = file
        sizes.append([round(side) for side in size])
    return Images.listed([_written_id(record) for record in records], list(files.values()), sizes)


def _with_videos(images: Images, coco: Record, path: Path) -> Images:
    """A video is known by its name, which other splits can share. Its id means nothing outside the file."""
    if all(record.get("video_id") is None for record in coco["images"]):
        return images
    names = _video_names(coco.get("videos"))
    videos = []
    frames = []
    for position, record in enumerate(coco["images"]):
        key = id_key(record.get("video_id"))
        if key is None:
            videos.append("")
            frames.append(position)
        else:
            videos.append(names.get(key) or f"video {key} of {path}")
            frames.append(_frame_number(record, position, path))
    return replace(images, videos=texts(videos), frames=np.array(frames, np.int64))


def _video_names(records: object) -> dict[Id | None, str | None]:
    """By id, for the names that only one video has."""
    names = {}
    for record in records if isinstance(records, list) else []:
        if isinstance(record, dict):
            names[id_key(record.get("id"))] = clean_text(record.get("name") or record.get("file_name"))
    uses = Counter(names.values())
    return {key: name for key, name in names.items() if uses[name] == 1}


def _frame_number(record: Record, position: int, path: Path) -> int:
    """Frames without a number keep the file's order."""
    written = next((record[key] for key in _FRAME_KEYS if record.get(key) is not None), position)
    frame = id_key(written)
    if not isinstance(frame, int) or abs(frame) >= 2**62:
        raise UserError(f"{path}: the image {brief(record)} needs a whole number as its 'frame_id'.")
    return frame


def _namings(images: Images, records: list[Record]) -> list[list[str]]:
    """A 'file_name' may lack its folder, which COCO Annotator gives in 'path', and COCO-VID as the video's name."""
    names = images.files.tolist()
    paths = []
    in_videos = []
    for name, video, record in zip(names, images.videos.tolist(), records, strict=True):
        paths.append((clean_text(record.get("path")) or name).replace("\\", "/"))
        in_videos.append(f"{video}/{name}" if video else name)
    namings = [names, *(naming for naming in (paths, in_videos) if naming != names)]
    return sorted(namings, key=lambda naming: -len(set(naming)))


def _categories(records: list[Record], used: set[Id | None], path: Path) -> list[Category]:
    categories: dict[Id, Category] = {}
    for record in records:
        key = id_key(record.get("id"))
        typed = clean_text(record.get("name"))
        if key is None or typed is None:
            raise UserError(f"{path}: the category {brief(record)} needs an 'id' and a 'name'. Add or fix them.")
        # Roboflow adds a parent that stands for the project, and is no class.
        children = (other for other in records if other is not record and other.get("supercategory") == typed)
        if key not in used and record.get("supercategory") == "none" and any(children):
            continue
        name = class_name(typed)
        earlier = categories.setdefault(key, Category(_written_id(record), name))
        if earlier.name != name:
            raise UserError(
                f"{path}: the category id {brief(key)} names both {brief(earlier.name)} and {brief(name)}. "
                "Give each its own id."
            )
    return sorted(categories.values(), key=lambda category: id_order(category.id))


class _Annotations:
    """Turns the records of 'annotations' into columns, in the file's order."""

    def __init__(self, records: list[Record], path: Path) -> None:
        self.records = records
        self.path = path

    def category_ids(self) -> set[Id | None]:
        if self.records and all(record.get("category_id") is None for record in self.records):
            fix = "Give each annotation a 'category_id', and list those in 'categories'."
            raise UserError(f"{self.path}: no box has a class. {fix}{misspelling('category_id', self.records[0])}")
        return {id_key(record.get("category_id")) for record in self.records}

    def objects(self, images: Images, categories: list[Category]) -> Objects:
        image_rows = self._look_up("image_id", images.ids.tolist(), "images")
        labels = self._look_up("category_id", [category.id for category in categories], "categories")
        boxes = self._boxes()
        crowd = self._crowd_flags()
        areas = np.array([to_number(record.get("area")) for record in self.records], np.float64)
        return Objects(images=image_rows, xywh=boxes, labels=labels, areas=areas, crowd=crowd, usable=~crowd)

    def attributes(self) -> tuple[np.ndarray, np.ndarray]:
        """Which boxes are flagged to be ignored, and by how many degrees each is turned."""
        flagged = np.zeros(len(self.records), bool)
        degrees = np.zeros(len(self.records))
        for row, record in enumerate(self.records):
            if ATTRIBUTE_KEYS.isdisjoint(record):
                continue
            attributes = attributes_of(record)
            flagged[row] = is_ignored(attributes)
            if not record.get("segmentation"):  # the box around an outline is upright already
                degrees[row] = rotation(attributes)
        return flagged, degrees

    def _look_up(self, key: str, ids: list[Id], section: str) -> np.ndarray:
        positions = {id_key(written): position for position, written in enumerate(ids)}
        rows = np.array([positions.get(id_key(record.get(key)), -1) for record in self.records], np.int64)
        unknown = np.flatnonzero(rows < 0)
        if len(unknown):
            known = some([brief(known_id) for known_id in positions], 5) or "none"
            raise self._refusal(
                unknown[0],
                key,
                f"has the {key} {brief(self.records[unknown[0]].get(key))}, which does not exist in '{section}' (its "
                f"ids are {known}). Add it there, or remove the {len(unknown):,} annotations like this.",
            )
        return rows

    def _boxes(self) -> np.ndarray:
        if not self.records:
            return np.zeros((0, 4))
        written = [record.get("bbox") or _outline_box(record.get("segmentation")) for record in self.records]
        boxes = coordinates(written, (len(written), 4))
        if boxes is None:
            row = next(row for row, box in enumerate(written) if coordinates(box, (4,)) is None)
            bbox = brief(self.records[row].get("bbox"))
            raise self._refusal(row, "bbox", f"has the bbox {bbox}. Give it four numbers, or a polygon.")
        return boxes

    def _crowd_flags(self) -> np.ndarray:
        flags = [_truth(record.get("iscrowd")) for record in self.records]
        if None in flags:
            row = flags.index(None)
            written = brief(self.records[row]["iscrowd"])
            raise self._refusal(row, "iscrowd", f"has the iscrowd {written}. Make it 0 or 1.")
        return np.array(flags, bool)

    def _refusal(self, row: int, key: str, cause: str) -> UserError:
        record = self.records[row]
        if key not in record and (fix := misspelling(key, record)):
            cause = f"has no '{key}'.{fix}"
        named = f" (id {brief(record['id'])})" if "id" in record else ""
        return UserError(f"{self.path}: annotation number {row + 1}{named} {cause}")


def _truth(flag: Any) -> bool | None:
    if type(flag) in (list, dict):
        return None
    return _TRUTH.get(flag.lower() if type(flag) is str else flag)


def _outline_box(outline: Any) -> list[float] | None:
    """The box around a list of polygons, or around one polygon written without that list."""
    if not isinstance(outline, list):
        return None
    values = []
    for part in outline:
        values += part if isinstance(part, list) else [part]
    numbers = coordinates(values, (len(values),))
    if numbers is None or len(numbers) < 4 or len(numbers) % 2:
        return None
    points = numbers.reshape(-1, 2)
    return [*points.min(0), *np.ptp(points, axis=0)]
