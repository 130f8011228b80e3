"""Read YOLO's text labels: one file an image, and one box, polygon or pose a line."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from detector.data.formats.class_names import MOST_CLASSES, is_names_file, numbered
from detector.data.formats.foreign import refuse_foreign
from detector.data.formats.keypoints import infer_kpt_shape
from detector.data.formats.sources import YoloSource
from detector.data.formats.text import head, read_lines
from detector.data.records import Findings, Images, Objects, Split
from detector.errors import UserError, brief

SAMPLED_LINES = 1000  # are enough to tell poses from polygons


def is_label_file(file: Path) -> bool:
    """Not a README, a list of images or the class names, which are .txt too."""
    if file.suffix.lower() != ".txt" or is_names_file(file):
        return False
    return re.match(r"\s*(\Z|[-+\d.e]+[ \t]+[-+\d.])", head(file, 200)) is not None


def count_boxes(file: Path) -> int:
    return sum(bool(line.strip()) for line in file.read_bytes().decode("utf-8-sig", "replace").splitlines())


def read_yolo(source: YoloSource, findings: Findings) -> Split:
    """The boxes are `cxcywh_fraction`."""
    files = [item.labels for item in source.items]
    keypoints, numbers = source.kpt_shape or infer_kpt_shape(_long_rows(files), source.origin, findings)
    positions = {category.id: position for position, category in enumerate(source.categories)}
    rows = []
    for image, where, label, values in _lines(files):
        if label not in (positions or range(MOST_CLASSES)):
            raise UserError(f"{where}: the class {label} does not exist in 'names'. Add it there, or fix the line.")
        rows.append((image, positions.get(label, label), *_box(values, keypoints * numbers, where)))
    table = np.array(rows, np.float64).reshape(-1, 6)
    labels = table[:, 1].astype(int)

    categories = source.categories or numbered(range(labels.max(initial=-1) + 1))
    if not source.categories:
        advice = "Put their names in classes.txt, one a line."
        findings.add("unnamed_class", "classes with no name", [c.name for c in categories], advice=advice)
    uses = Counter(files)
    shared = [item.image for item in source.items if item.labels and uses[item.labels] > 1]
    if len(set(shared)) == len(shared):  # or one image is listed twice, which is reported as such
        findings.add("shared_label_file", "images with one stem, and so the same boxes, all kept", shared)
    crowd = np.zeros(len(table), bool)
    objects = Objects(table[:, 0].astype(int), table[:, 2:], labels, np.full(len(table), np.nan), crowd, ~crowd)
    return Split(findings.split, source.origin, Images.of_files([i.image for i in source.items]), objects, categories)


def _lines(files: Sequence[Path | None]) -> Iterator[tuple[int, str, int, list[float]]]:
    """Each line's image, its place for messages, its class and its other numbers."""
    for image, file in enumerate(files):
        if file is None:
            continue
        for number, line in enumerate(read_lines(file), 1):
            if not line.strip():
                continue
            where = f"{file}, line {number}"
            try:
                label, *values = map(float, line.split())
            except ValueError:
                values = []
            if len(values) < 4 or not label.is_integer():
                refuse_foreign([file])
                raise UserError(f"{where}: {brief(line)} is not `class x y width height`, or a class and a polygon.")
            yield image, where, int(label), values


def _long_rows(files: Sequence[Path | None]) -> list[list[float]]:
    rows = []
    for _, _, _, values in _lines(files[:: max(len(files) // SAMPLED_LINES, 1)]):
        if len(values) > 5:
            rows.append(values)
        if len(rows) == SAMPLED_LINES:
            break
    return rows


def _box(values: list[float], keypoint_values: int, where: str) -> list[float]:
    if keypoint_values and len(values) not in (4, 4 + keypoint_values):
        raise UserError(
            f"{where} has {len(values)} numbers after the class, but 'kpt_shape' makes them 4 for the box and "
            f"{keypoint_values} for the keypoints. Make them agree."
        )
    if keypoint_values:
        values = values[:4]
    if len(values) % 2:
        raise UserError(
            f"{where} has {len(values)} numbers after the class, which is no box and no polygon. Remove any score or "
            "track id from its end, or state 'kpt_shape' in the data YAML for keypoints."
        )
    if not all(-1 <= value <= 2 for value in values):
        raise UserError(f"{where}: {brief(values)} is not in fractions. Divide by the image's width and height.")
    if len(values) == 4:
        return values
    (x0, x1), (y0, y1) = ((min(axis), max(axis)) for axis in (values[0::2], values[1::2]))
    return [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
