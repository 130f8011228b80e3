"""Read the `predictions.jsonl` that `predict` writes."""

import json
import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.formats.paths import folded, parts_of
from detector.data.formats.text import head
from detector.data.records import Split
from detector.errors import UserError, brief, some
from detector.evaluation.class_labels import NOT_SCORED, labels_by_name
from detector.evaluation.detections import Detections, from_table
from detector.ops.categories import Category
from detector.postprocess.candidates import LOWEST_SCORE
from detector.runtime import limits
from detector.runtime.files import read_bounded
from detector.runtime.text import decode

log = logging.getLogger(__name__)

HIGH_THRESHOLD = 0.05  # a file whose lowest score is above this was cut off by --conf


class _Line(NamedTuple):
    number: int
    file: str
    names: list[str]  # of each detection's class
    rows: list[list[float]]  # xyxy and score


def is_json_lines(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl" or head(path).lstrip().startswith(b'{"file"')


def read_json_lines(path: Path, split: Split, classes: Sequence[Category]) -> Detections:
    """Images are matched by the ends of their paths, and classes by name."""
    namesakes = defaultdict(list)
    for row, file in enumerate(split.images.files.tolist()):
        namesakes[_backwards(file)[0]].append(row)

    numbers = array("d")
    seen = set[int]()
    name_numbers: dict[str, int] = {}
    for line in _parse(path):
        parts = _backwards(line.file)
        position = _find(parts, namesakes[parts[0]], split)
        if position is None or position in seen:
            why = "comes twice" if position in seen else f"is not one image of {split.source}"
            raise UserError(f"{path}, line {line.number}: {line.file} {why}. Predict on that split's images alone.")
        seen.add(position)
        for name, values in zip(line.names, line.rows, strict=True):
            numbers.extend([position, *values, name_numbers.setdefault(name, len(name_numbers))])

    table = np.array(numbers).reshape(-1, 7)
    table[:, 3:5] -= table[:, 1:3]
    detections = _with_data_labels(from_table(table), list(name_numbers), split, classes)
    if len(seen) < len(split):
        log.warning(f"{path} has no line for {len(split) - len(seen):,} images, so their objects count as missed.")
    if len(detections.scores) and detections.scores.min() >= HIGH_THRESHOLD:
        log.warning(
            f"{path} has no low scores, which lowers mAP. For a fair figure, predict with --conf {LOWEST_SCORE}."
        )
    return detections


def _with_data_labels(
    detections: Detections, names: list[str], split: Split, classes: Sequence[Category]
) -> Detections:
    """From labels that are positions in `names`."""
    labels = labels_by_name(names, classes, split.mapping)
    detections = detections._replace(labels=labels[detections.labels])
    is_scored = detections.labels != NOT_SCORED
    if strangers := [name for name, label in zip(names, labels, strict=True) if label == NOT_SCORED]:
        log.warning(f"{(~is_scored).sum():,} detections are of classes that the data lacks: {some(strangers)}.")
    return detections.take(is_scored)


def _parse(path: Path) -> Iterator[_Line]:
    text = decode(read_bounded(path, limits.ANNOTATION_BYTES, "The predictions file"), path)
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            names = [str(detection["name"]) for detection in record["detections"]]
            rows = [[*map(float, detection["box"]), float(detection["score"])] for detection in record["detections"]]
            is_whole = all(len(row) == 5 and all(map(math.isfinite, row)) for row in rows)
            if not is_whole or not isinstance(record["file"], str):
                raise ValueError
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise UserError(f"{path}, line {number}: {brief(line)} is not a line that `predict` writes.") from None
        yield _Line(number=number, file=record["file"], names=names, rows=rows)


def _backwards(file: str) -> list[str]:
    """A path's parts, from its name up."""
    return [folded(part) for part in reversed(parts_of(file))] or [""]


def _find(parts: list[str], namesakes: list[int], split: Split) -> int | None:
    """Of the images with the file's name, the one whose folders agree with it furthest."""
    for length in range(1, len(parts) + 1):
        namesakes = [row for row in namesakes if _backwards(split.images.files[row])[:length] == parts[:length]]
        if len(namesakes) == 1:
            return namesakes[0]
    return None
