"""The detections of a whole split, and how a predictor gives them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import cv2
import numpy as np

from detector.data.records import Split
from detector.data.videos import sequences
from detector.evaluation.class_labels import NOT_SCORED, checked_labels
from detector.inference.pipeline import Input, Pipeline
from detector.media.images import Picture
from detector.ops.categories import Category
from detector.postprocess.candidates import LOWEST_SCORE
from detector.runtime.console import progress_bar


class Detections(NamedTuple):
    images: np.ndarray  # positions in the split
    xywh: np.ndarray
    scores: np.ndarray
    labels: np.ndarray  # positions in the data set's classes

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(*(column[rows] for column in self))

    def reach(self, thresholds: np.ndarray) -> np.ndarray:
        """Whether each has the threshold of its class, or more."""
        return self.scores >= thresholds[self.labels]


def are_unknown(split: Split, detections: Detections) -> np.ndarray:
    """Whether each is of a class that nobody has labelled in its image. It is then neither right nor wrong."""
    unknown = split.images.unknown_classes
    return np.zeros(len(detections.labels), bool) if unknown is None else unknown[detections.images, detections.labels]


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
    labels = checked_labels(card.classes, classes, split)
    merged_labels = np.flatnonzero(np.bincount(labels[labels != NOT_SCORED]) > 1)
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
            if len(merged_labels):
                scored_rows = _without_doubles(scored_rows, merged_labels, card.postprocess.iou)
            gathered += np.insert(scored_rows, 0, detected.key, axis=1).tobytes()
            advance()
    return from_table(np.frombuffer(gathered, np.float64).reshape(-1, 7))


def _without_doubles(rows: np.ndarray, merged_labels: np.ndarray, iou: float) -> np.ndarray:
    """Where several of a model's classes are scored as one, an object may have a box of each. NMS keeps the best."""
    is_kept = ~np.isin(rows[:, 5], merged_labels)
    rivals = np.flatnonzero(~is_kept)
    labels = rows[rivals, 5].astype(int).tolist()
    survivors = cv2.dnn.NMSBoxesBatched(rows[rivals, :4].tolist(), rows[rivals, 4].tolist(), labels, 0.0, iou)
    is_kept[rivals[list(survivors)]] = True
    return rows[is_kept]
