"""Read the `predictions.jsonl` that `predict` writes."""

import json
import logging
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.data.formats.paths import folded, parts_of
from detector.data.records import Split
from detector.errors import UserError, brief, some
from detector.evaluation.detections import Detections, from_table
from detector.ops.categories import Category

log = logging.getLogger(__name__)


def is_json_lines(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**12)
    return path.suffix.lower() == ".jsonl" or start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b'{"file"')


def read_json_lines(path: Path, split: Split, classes: Sequence[Category]) -> Detections:
    """Images are matched by the ends of their paths, and classes by name."""
    by_name, labels = defaultdict(list), {category.name: label for label, category in enumerate(classes)}
    for row, image in enumerate(split.images.files.tolist()):
        by_name[_backwards(image)[0]].append(row)
    numbers, seen, strangers = array("d"), set[int](), Counter[str]()
    with path.open("rb") as lines:
        for number, line in ((number, line) for number, line in enumerate(lines, 1) if line.strip()):
            try:
                record = json.loads(line)
                file = _backwards(record["file"])
                rows = [
                    (*map(float, one["box"]), float(one["score"]), str(one["name"])) for one in record["detections"]
                ]
                if not all(len(row) == 6 and all(map(math.isfinite, row[:5])) for row in rows):  # type: ignore[arg-type]
                    raise ValueError
            except (ValueError, KeyError, TypeError, AttributeError):
                raise UserError(f"{path}, line {number}: {brief(line)} is not a line that `predict` writes.") from None
            position = _find(file, by_name[file[0]], split)
            if position is None or position in seen:
                why = "comes twice" if position in seen else f"is not one image of {split.source}"
                raise UserError(f"{path}, line {number}: {record['file']} {why}. Predict on that split's images alone.")
            seen.add(position)
            strangers.update(str(row[5]) for row in rows if row[5] not in labels)
            for *box, name in (row for row in rows if row[5] in labels):
                numbers.extend([position, *box, labels[str(name)]])  # type: ignore[list-item]
    if strangers:
        log.warning(f"{strangers.total():,} detections are of classes that the data lacks: {some(list(strangers))}.")
    if len(seen) < len(split):
        log.warning(f"{path} has no line for {len(split) - len(seen):,} images, so their objects count as missed.")
    table = np.array(numbers).reshape(-1, 7)
    table[:, 3:5] -= table[:, 1:3]
    if len(table) and table[:, 5].min() >= 0.05:
        log.warning(f"{path} has no low scores, which lowers mAP. For a fair figure, predict with --conf 0.001.")
    return from_table(table)


def _backwards(file: str) -> list[str]:
    return [folded(part) for part in reversed(parts_of(file))] or [""]


def _find(file: list[str], namesakes: list[int], split: Split) -> int | None:
    """Of the images with the file's name, the one whose folders agree with it furthest."""
    for length in range(1, len(file) + 1):
        namesakes = [own for own in namesakes if _backwards(split.images.files[own])[:length] == file[:length]]
        if len(namesakes) == 1:
            return namesakes[0]
    return None
