"""The detections of a whole split, and how a predictor gives them."""

import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from detector.data.records import Split
from detector.data.videos import sequences
from detector.errors import UserError, some
from detector.inference.pipeline import Input, Pipeline
from detector.media.images import Picture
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


def from_table(table: np.ndarray) -> Detections:
    return Detections(table[:, 0].astype(np.int64), table[:, 1:5], table[:, 5], table[:, 6].astype(np.int64))


def join(parts: Sequence[Detections]) -> Detections:
    return Detections(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def detect_split(
    pipeline: Pipeline, split: Split, classes: Sequence[Category], batch: int = 8, share: slice = slice(None)
) -> Detections:
    """The model's classes are matched to the data's by name. Those that the data lacks are not scored.

    Each video is run in order, from an empty memory. `share` picks among the videos and stills.
    """
    labels = {category.name: label for label, category in enumerate(classes)}
    own = [category.name for category in pipeline.engine.card.classes]
    if not labels.keys() & own:
        raise UserError(
            f"The model's classes ({some(own)}) and those of {split.source} ({some(list(labels))}) have no name in "
            "common. Score it on its own data, or fine-tune it with `detector train --weights`."
        )
    if strangers := [name for name in labels if name not in own]:
        log.warning(f"The model has no class named {some(strangers)}, so all such objects count as missed.")
    table = np.array([labels.get(name, -1) for name in own])

    images = split.with_pixel_range(pipeline.engine.card.preprocess.pixel_range).images
    frames = [
        (int(position), number > 0) for video in sequences(images)[share] for number, position in enumerate(video)
    ]

    def read(position: int, continues: bool) -> Input:
        picture = Picture(images.read(position, pipeline.least_side), tuple(images.sizes[position].tolist()))
        return Input(position, picture, continues)

    gathered = bytearray()  # it grows in place, where joining arrays would hold millions of rows twice
    with progress_bar("Validating", len(frames)) as advance:
        for position, _, rows, _ in pipeline.detect(starmap(read, frames), LOWEST_SCORE, batch, ahead=batch):
            rows[:, 2:4] -= rows[:, :2]
            rows[:, 5] = table[rows[:, 5].astype(int)]
            gathered += np.insert(rows[rows[:, 5] >= 0], 0, position, axis=1).tobytes()
            advance()
    return from_table(np.frombuffer(gathered, np.float64).reshape(-1, 7))
