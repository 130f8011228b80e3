"""The detections of a whole split: from a predictor, and to and from a COCO results list."""

import json
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.records import Split, id_key
from detector.errors import UserError, brief, some
from detector.inference.predictor import Predictor
from detector.ops.categories import Category
from detector.runtime.console import progress_bar
from detector.runtime.files import read_json, write

log = logging.getLogger(__name__)

LOWEST_SCORE = 0.001


class Detections(NamedTuple):
    images: np.ndarray  # positions in the split
    xywh: np.ndarray
    scores: np.ndarray
    labels: np.ndarray  # positions in the data set's classes


def _from_table(table: np.ndarray) -> Detections:
    return Detections(table[:, 0].astype(np.int64), table[:, 1:5], table[:, 5], table[:, 6].astype(np.int64))


def join(parts: Sequence[Detections]) -> Detections:
    return Detections(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def detect_split(
    predictor: Predictor, split: Split, classes: Sequence[Category], batch: int = 8, positions: range | None = None
) -> Detections:
    """The model's classes are matched to the data's by name. Those that the data lacks are not scored."""
    labels = {category.name: label for label, category in enumerate(classes)}
    own = [category.name for category in predictor.classes]
    if not labels.keys() & own:
        raise UserError(
            f"The model's classes ({some(own)}) and those of {split.source} ({some(list(labels))}) have no name in "
            "common. Score it on its own data, or fine-tune it with `detector train --weights`."
        )
    if strangers := [name for name in labels if name not in own]:
        log.warning(f"The model has no class named {some(strangers)}, so all such objects count as missed.")
    table = np.array([labels.get(name, -1) for name in own])

    positions = range(len(split)) if positions is None else positions
    tables = [np.zeros((0, 7))]
    with ThreadPoolExecutor() as pool, progress_bar("Validating", len(positions)) as advance:
        chunks = (positions[first : first + batch] for first in range(0, len(positions), batch))
        images = chain.from_iterable(zip(chunk, pool.map(split.images.read, chunk), strict=True) for chunk in chunks)
        for position, _, rows in predictor.detect(images, LOWEST_SCORE, batch):
            rows[:, 2:4] -= rows[:, :2]
            rows[:, 5] = table[rows[:, 5].astype(int)]
            tables.append(np.insert(rows[rows[:, 5] >= 0], 0, position, axis=1))
            advance()
    return _from_table(np.concatenate(tables))


def write_results(path: Path, found: Detections, split: Split, classes: Sequence[Category]) -> None:
    """With the split's own ids. Where it gives one name several ids, the first stands for them."""
    ids = {category.name: category.id for category in (*classes, *reversed(split.categories))}
    results = [
        {"image_id": split.images.ids[image], "category_id": ids[classes[label].name], "bbox": box, "score": score}
        for image, box, score, label in zip(*(column.tolist() for column in found), strict=True)
    ]
    write(path, json.dumps(results))


def read_results(path: Path, split: Split, classes: Sequence[Category]) -> Detections:
    results = read_json(path, "The predictions file")
    if not isinstance(results, list):
        raise UserError(f"{path} is not a COCO results list. Write one with `detector val --save-predictions`.")
    images = {id_key(key): position for position, key in enumerate(split.images.ids)}
    by_name = {category.name: label for label, category in enumerate(classes)}
    labels = {id_key(category.id): by_name[category.name] for category in split.categories}
    table = np.zeros((len(results), 7))
    for number, result in enumerate(results):
        try:
            for key, known in (("image_id", images), ("category_id", labels)):
                if id_key(result[key]) not in known:
                    raise UserError(
                        f"{path}: result number {number + 1} has the {key} {brief(result[key])}, which is not in "
                        f"{split.source}. Pass the --data and --split that it was made for."
                    )
            image, label = images[id_key(result["image_id"])], labels[id_key(result["category_id"])]
            table[number] = image, *result["bbox"], result["score"], label
        except (KeyError, TypeError, ValueError, OverflowError):
            table[number] = np.nan
    if len(bad := np.flatnonzero(~np.isfinite(table).all(1))):
        raise UserError(
            f"{path}: result number {bad[0] + 1} is {brief(results[bad[0]])}. It needs an image_id, a category_id, "
            "a bbox of four numbers, and a score."
        )
    return _from_table(table)
