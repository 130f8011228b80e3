"""Read YOLO's text labels: one file an image, and one box, polygon or pose a line."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.formats.class_names import MOST_CLASSES, is_names_file, numbered
from detector.data.formats.foreign import READ_FORMATS, YOLO_LINE, refuse_foreign
from detector.data.formats.keypoints import KeypointShape, infer_kpt_shape
from detector.data.formats.sources import ItemSource, Labels
from detector.data.formats.text import head, read_lines
from detector.data.records import Findings, Images, Objects, Split
from detector.errors import UserError, brief
from detector.ops.categories import Category

ASSUMED_SIZE = "assumed_size"  # the kind of problem
_ASSUMED_SIDE = 640
_MAX_FRACTION = 2  # a box may leave its image
_SAMPLED_LINES = 1000  # are enough to tell poses from polygons


class _Line(NamedTuple):
    image: int
    where: str  # for messages
    class_id: int
    values: list[float]


def is_label_file(file: Path) -> bool:
    """Not a README, a list of images or the class names, which are .txt too."""
    if file.suffix.lower() != ".txt" or is_names_file(file):
        return False
    return re.match(rb"\s*(\Z|[-+\d.e]+[ \t]+[-+\d.])", head(file, 200)) is not None


def count_boxes(file: Path) -> int:
    """Of a file that is not read, and so may contain anything."""
    return sum(bool(line.strip()) for line in head(file, file.stat().st_size).splitlines())


@dataclass(frozen=True)
class YoloSource(ItemSource):
    kpt_shape: KeypointShape | None = None  # None: not stated

    def read(self, findings: Findings, labels_only: bool) -> Labels:
        objects = self._objects(findings)
        categories = self.categories or _unnamed(objects.labels, findings)
        self._report_shared_files(findings)

        files = [item.image for item in self.items]
        has_images = self.has_images(labels_only)
        sizes = None
        if not has_images:
            sizes = [(_ASSUMED_SIDE, _ASSUMED_SIDE)] * len(files)
            message = f"missing images, whose boxes are counted as if on {_ASSUMED_SIDE}x{_ASSUMED_SIDE} pixels"
            findings.add(ASSUMED_SIZE, message, files)
        images = Images.of_files(files, sizes)
        split = Split(name=findings.split, source=self.origin, images=images, objects=objects, categories=categories)
        return Labels(split=split, box_format="cxcywh_fraction", has_images=has_images, viewer_frame=True)

    def _objects(self, findings: Findings) -> Objects:
        files = [item.labels for item in self.items]
        keypoints, numbers_each = self.kpt_shape or infer_kpt_shape(_long_rows(files), self.origin, findings)
        positions = {category.id: position for position, category in enumerate(self.categories)}
        image_rows = []
        labels = []
        boxes = []
        for line in _lines(files):
            if line.class_id not in (positions or range(MOST_CLASSES)):
                raise UserError(
                    f"{line.where}: the class {line.class_id} does not exist in 'names'. Add it there, or fix the line."
                )
            image_rows.append(line.image)
            labels.append(positions.get(line.class_id, line.class_id))
            boxes.append(_box(line, keypoints * numbers_each))
        return Objects(
            images=np.array(image_rows, np.int64),
            xywh=np.array(boxes, np.float64).reshape(-1, 4),
            labels=np.array(labels, np.int64),
            areas=np.full(len(boxes), np.nan),
            crowd=np.zeros(len(boxes), bool),
            usable=np.ones(len(boxes), bool),
        )

    def _report_shared_files(self, findings: Findings) -> None:
        uses = Counter(item.labels for item in self.items)
        shared = [item.image for item in self.items if item.labels and uses[item.labels] > 1]
        if len(set(shared)) == len(shared):  # or one image is listed twice, which is reported as such
            findings.add("shared_label_file", "images with one stem, and so the same boxes, all kept", shared)


def _unnamed(labels: np.ndarray, findings: Findings) -> list[Category]:
    categories = numbered(range(labels.max(initial=-1) + 1))
    names = [category.name for category in categories]
    findings.add("unnamed_class", "classes with no name", names, advice="Put their names in classes.txt, one a line.")
    return categories


def _lines(files: Sequence[Path | None]) -> Iterator[_Line]:
    for image, file in enumerate(files):
        if file is None:
            continue
        for number, text in enumerate(read_lines(file), 1):
            if not text.strip():
                continue
            where = f"{file}, line {number}"
            numbers = _numbers(text)
            if len(numbers) == 5 and max(numbers[1:]) > _MAX_FRACTION:
                _refuse_corners(file)
            if len(numbers) < 5 or not numbers[0].is_integer():
                refuse_foreign([file])
                raise UserError(f"{where}: {brief(text)} is not `class x y width height`, or a class and a polygon.")
            yield _Line(image, where, int(numbers[0]), numbers[1:])


def _numbers(line: str) -> list[float]:
    """None at all, if it contains anything else."""
    try:
        return list(map(float, line.replace(",", ".").split()))  # a decimal comma
    except ValueError:
        return []


def _refuse_corners(file: Path) -> None:
    """Dividing such lines by the image's size would give boxes that are read, and are wrong."""
    rows = np.array([numbers for numbers in map(_numbers, read_lines(file)) if len(numbers) == 5])
    forms = {"class x0 y0 x1 y1": (rows[:, 0], rows[:, 1:]), "x0 y0 x1 y1 class": (rows[:, 4], rows[:, :4])}
    for form, (classes, corners) in forms.items():
        if (classes == classes.round()).all() and (corners[:, 2:] > corners[:, :2]).all():
            raise UserError(
                f"{file} seems to have lines of the form `{form}` in pixels, which is not read. Rewrite each line as "
                f"YOLO's {YOLO_LINE}. {READ_FORMATS}"
            )


def _long_rows(files: Sequence[Path | None]) -> list[list[float]]:
    """A sample of the lines that contain more than a box."""
    step = max(len(files) // _SAMPLED_LINES, 1)
    rows = []
    for line in _lines(files[::step]):
        if len(line.values) > 5:
            rows.append(line.values)
        if len(rows) == _SAMPLED_LINES:
            break
    return rows


def _box(line: _Line, keypoint_values: int) -> list[float]:
    """Its centre, width and height. A rotated box is a polygon of four points."""
    values = line.values
    if keypoint_values:
        if len(values) not in (4, 4 + keypoint_values):
            raise UserError(
                f"{line.where} has {len(values)} numbers after the class, but 'kpt_shape' makes them 4 for the box and "
                f"{keypoint_values} for the keypoints. Make them agree."
            )
        values = values[:4]
    if len(values) % 2:
        raise UserError(
            f"{line.where} has {len(values)} numbers after the class, which is no box and no polygon. Remove any score "
            "or track id from its end, write a rotated box as its four corners, or state 'kpt_shape' in the data YAML "
            "for keypoints."
        )
    if not all(-1 <= value <= _MAX_FRACTION for value in values):
        raise UserError(f"{line.where}: {brief(values)} seems to be in pixels. A YOLO line is {YOLO_LINE}.")
    if len(values) == 4:
        return values
    xs = values[0::2]
    ys = values[1::2]
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
