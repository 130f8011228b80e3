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
from detector.ops.categories import Category, match_classes
from detector.runtime.console import progress_bar

log = logging.getLogger(__name__)

LOWEST_SCORE = 0.001
NOT_SCORED = -1  # in place of the label of a class that the data lacks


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


def best_first(scores: np.ndarray) -> np.ndarray:
    """The order of the scores, in which equal ones keep their own."""
    return np.argsort(-scores, kind="stable")


def from_table(table: np.ndarray) -> Detections:
    """From [detections, 7]: the image, xywh, the score and the label."""
    return Detections(
        images=table[:, 0].astype(np.int64),
        xywh=table[:, 1:5],
        scores=table[:, 5],
        labels=table[:, 6].astype(np.int64),
    )


def join(parts: Sequence[Detections]) -> Detections:
    return Detections(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def detect_split(
    pipeline: Pipeline, split: Split, classes: Sequence[Category], batch: int = 8, part: slice = slice(None)
) -> Detections:
    """The model's classes are matched to the data's by name. Those that the data lacks are not scored.

    Each video is run in order, from an empty memory. `part` picks among the videos and stills.
    """
    card = pipeline.engine.card
    labels = _data_labels(card.classes, classes, split)
    images = split.with_pixel_range(card.preprocess.pixel_range).images
    frames = []  # each one's position, and whether it continues a video
    for video in sequences(images)[part]:
        frames += [(position, number > 0) for number, position in enumerate(video.tolist())]

    def read(position: int, continues: bool) -> Input:
        pixels = images.read(position, pipeline.min_side)
        size = tuple(images.sizes[position].tolist())
        return Input(key=position, picture=Picture(pixels, size), continues=continues)

    gathered = bytearray()  # it grows in place, where joining arrays would hold millions of rows twice
    with progress_bar("Validating", len(frames)) as advance:
        for detected in pipeline.detect(starmap(read, frames), LOWEST_SCORE, batch, ahead=batch):
            rows = detected.rows
            rows[:, 2:4] -= rows[:, :2]
            rows[:, 5] = labels[rows[:, 5].astype(int)]
            scored_rows = rows[rows[:, 5] != NOT_SCORED]
            gathered += np.insert(scored_rows, 0, detected.key, axis=1).tobytes()
            advance()
    return from_table(np.frombuffer(gathered, np.float64).reshape(-1, 7))


def _data_labels(model_classes: Sequence[Category], classes: Sequence[Category], split: Split) -> np.ndarray:
    """For each of the model's classes, its position in the data's."""
    model_names = [category.name for category in model_classes]
    names = [category.name for category in classes]
    matches = match_classes(classes, model_classes)
    if not matches:
        raise UserError(
            f"The model's classes ({some(model_names)}) and those of {split.source} ({some(names)}) have no name in "
            "common. Score it on its own data, or fine-tune it with `detector train --weights`."
        )
    if set(names).isdisjoint(model_names):
        log.info("The weights do not name their classes, so they are matched to the data's in the order of its ids.")
    if strangers := [name for label, name in enumerate(names) if label not in matches]:
        log.warning(f"The model has no class named {some(strangers)}, so all such objects count as missed.")
    labels = np.full(len(model_classes), NOT_SCORED)
    labels[list(matches.values())] = list(matches)
    return labels
