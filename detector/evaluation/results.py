"""Read and write a COCO results list."""

import json
import logging
import math
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detector.data.records import Split, id_key
from detector.errors import UserError, brief
from detector.evaluation.detections import Detections
from detector.evaluation.result_ids import IdColumn, describe_shift
from detector.ops.categories import Category
from detector.runtime.files import read_json

log = logging.getLogger(__name__)


def write_results(path: Path, detections: Detections, split: Split, classes: Sequence[Category]) -> None:
    """With the split's own ids. Where it gives one name several ids, the first stands for them."""
    ids = {category.name: category.id for category in (*classes, *reversed(split.categories))}
    with path.open("w") as file:
        file.write("[")
        for number, (image, xywh, score, label) in enumerate(zip(*detections, strict=True)):
            result = {
                "image_id": split.images.ids[image],
                "category_id": ids[classes[label].name],
                "bbox": xywh.tolist(),
                "score": float(score),
            }
            file.write(f"{', ' if number else ''}{json.dumps(result)}")
        file.write("]")


class _Columns:
    """Takes each result as it is parsed: in arrays it needs 56 bytes, and as a dict about ten times that."""

    def __init__(self, images: IdColumn, categories: IdColumn) -> None:
        self.images = images
        self.categories = categories
        self.numbers = array("d")

    def take(self, record: dict[str, Any]) -> object:
        """Leaves `self` in the place of a whole result, and any other record as it is."""
        try:
            image = record["image_id"]
            category = record["category_id"]
            x, y, width, height = record["bbox"]
            numbers = [float(value) for value in (x, y, width, height, record["score"])]
        except (KeyError, TypeError, ValueError, OverflowError):
            return record
        if not all(map(math.isfinite, numbers)) or id_key(image) is None or id_key(category) is None:
            return record
        self.images.append(image)
        self.categories.append(category)
        self.numbers.extend(numbers)
        return self

    def __repr__(self) -> str:
        return "{...}"


def read_results(path: Path, split: Split, classes: Sequence[Category]) -> Detections:
    labels = {category.name: label for label, category in enumerate(classes)}
    images = IdColumn("image_id", {id_key(key): position for position, key in enumerate(split.images.ids)})
    labels_by_id = {id_key(category.id): labels[category.name] for category in split.categories}
    dropped = len(classes)  # the label of a result whose class --classes leaves out
    labels_by_id |= {id_key(category.id): dropped for category in split.dropped_categories}
    categories = IdColumn("category_id", labels_by_id)
    numbers = _parse(path, _Columns(images, categories))
    detections = Detections(
        images=images.positions(), xywh=numbers[:, :4], scores=numbers[:, 4], labels=categories.positions()
    )

    shift = describe_shift(split, detections, images, categories)
    for column, positions in ((images, detections.images), (categories, detections.labels)):
        if len(strangers := np.flatnonzero(positions < 0)):
            row = strangers[0]
            raise UserError(
                f"{path}: result number {row + 1} has the {column.key} {brief(column.at(row))}, which "
                f"is not in {split.source}. {shift or 'Pass the --data and --split that it was made for.'}"
            )
    if shift:
        log.warning(f"{path} is scored as it is written. {shift}")
    is_dropped = detections.labels == dropped
    if not is_dropped.any():
        return detections
    log.info(f"{path} has {is_dropped.sum():,} detections of classes that are not kept. They are not scored.")
    return detections.take(~is_dropped)


def _parse(path: Path, columns: _Columns) -> np.ndarray:
    """Fill the columns, and return [results, 5]: xywh and score."""
    results = read_json(path, "The predictions file", object_hook=columns.take)
    numbers = np.frombuffer(columns.numbers).reshape(-1, 5)
    for number, result in enumerate(results if isinstance(results, list) else [], 1):
        if result is not columns:
            raise UserError(
                f"{path}: result number {number} is {brief(result)}. It needs an image_id, a category_id, "
                "a bbox of four numbers, and a score."
            )
    if not isinstance(results, list) or len(results) != len(numbers):
        raise UserError(f"{path} is not a COCO results list. Write one with `detector val --save-predictions`.")
    return numbers
