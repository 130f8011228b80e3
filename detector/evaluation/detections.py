"""The detections of a whole split, and how a predictor gives them."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from detector.data.records import Split
from detector.errors import UserError, some
from detector.inference.predictor import HELD_BYTES, Predictor
from detector.ops.categories import Category
from detector.runtime.console import progress_bar

log = logging.getLogger(__name__)

LOWEST_SCORE = 0.001


class Detections(NamedTuple):
    images: np.ndarray  # positions in the split
    xywh: np.ndarray
    scores: np.ndarray
    labels: np.ndarray  # positions in the data set's classes

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(*(column[rows] for column in self))


def group_rows(keys: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """For each key from 0 to `count`, the rows that have it, in their order."""
    order = np.argsort(keys, kind="stable")
    starts = np.searchsorted(keys, np.arange(count + 1), sorter=order)
    return (order[start:stop] for start, stop in pairwise(starts))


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

    split = split.with_levels(predictor.engine.pixel_levels)
    positions = range(len(split)) if positions is None else positions
    gathered = bytearray()  # it grows in place, where joining arrays would hold millions of rows twice
    largest_bytes = 3 * int(split.images.sizes.prod(1).max(initial=1))
    at_once = max(min(batch, HELD_BYTES // largest_bytes), 1)  # large photos are decoded one by one
    with ThreadPoolExecutor() as pool, progress_bar("Validating", len(positions)) as advance:
        chunks = (positions[first : first + at_once] for first in range(0, len(positions), at_once))
        images = chain.from_iterable(zip(chunk, pool.map(split.images.read, chunk), strict=True) for chunk in chunks)
        for position, _, rows in predictor.detect(images, LOWEST_SCORE, batch):
            rows[:, 2:4] -= rows[:, :2]
            rows[:, 5] = table[rows[:, 5].astype(int)]
            gathered += np.insert(rows[rows[:, 5] >= 0], 0, position, axis=1).tobytes()
            advance()
    return _from_table(np.frombuffer(gathered, np.float64).reshape(-1, 7))
