"""Look up a results list's ids, and notice when they count from 1 where the data's count from 0, or the reverse."""

from array import array
from itertools import product

import numpy as np

from detector.data.records import Split, id_key
from detector.evaluation.detections import Detections, best_first
from detector.evaluation.matching import OVERLAP
from detector.ops.boxes import iou, xywh_to_xyxy
from detector.ops.categories import Id

SHIFTS = (0, -1, 1)
SAMPLE = 1000  # of the most confident results


class IdColumn:
    """The `image_id` or the `category_id` of every result. `known` gives the position of each id in the data."""

    def __init__(self, key: str, known: dict[Id | None, int]) -> None:
        self.key = key
        self.known = known
        self._distinct: dict[Id, int] = {}
        self._codes = array("q")

    def append(self, written: Id) -> None:
        self._codes.append(self._distinct.setdefault(written, len(self._distinct)))

    def at(self, row: int) -> Id:
        return list(self._distinct)[self._codes[row]]

    def positions(self, shift: int = 0, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """With `shift` added to each id that is a number. -1 stands for an id that the data lacks."""
        keys = (key + shift if isinstance(key, int) else key for key in map(id_key, self._distinct))
        table = np.array([self.known.get(key, -1) for key in keys], np.int64)
        return table[np.frombuffer(self._codes, np.int64)[rows]]


def describe_shift(split: Split, detections: Detections, images: IdColumn, categories: IdColumn) -> str | None:
    """Say which shift of the ids would put far more of the confident results on objects of their class, if any."""
    rows = best_first(detections.scores)[: min(SAMPLE, len(split.objects.labels))]
    boxes = xywh_to_xyxy(detections.xywh[rows])
    labels = {shift: categories.positions(shift, rows).tolist() for shift in SHIFTS}
    beneath = {shift: _labels_beneath(split, images.positions(shift, rows), boxes) for shift in SHIFTS}
    hits = {}
    for image_shift, category_shift in product(SHIFTS, SHIFTS):
        pairs = zip(labels[category_shift], beneath[image_shift], strict=True)
        hits[image_shift, category_shift] = sum(label in true_labels for label, true_labels in pairs)
    best = max(hits, key=hits.__getitem__)
    # A weak model also lands on a neighbouring class now and then, so only a large gain is evidence.
    if hits[best] <= 3 * hits[0, 0] or hits[best] < 0.2 * len(rows):
        return None
    fixes = [
        f"{'add 1 to' if shift > 0 else 'subtract 1 from'} each {column.key}"
        for column, shift in zip((images, categories), best, strict=True)
        if shift
    ]
    return (
        f"Its ids look shifted by one: {hits[0, 0]:,} of its best {len(rows):,} results lie on an object of their "
        f"class, and {hits[best]:,} would if you {' and '.join(fixes)}."
    )


def _labels_beneath(split: Split, images: np.ndarray, boxes: np.ndarray) -> list[set[int]]:
    """For each box, the classes of the objects that it overlaps in its image."""
    labels = []
    for image, box in zip(images.tolist(), boxes, strict=True):
        objects = split.objects.of(image)
        overlapping = iou(box[None], xywh_to_xyxy(objects.xywh))[0] >= OVERLAP
        labels.append(set(objects.labels[overlapping].tolist()))
    return labels
