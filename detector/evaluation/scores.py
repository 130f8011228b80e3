"""The twelve COCO figures, through faster-coco-eval. Tests hold them equal to pycocotools'."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from detector.data.records import Split, id_order
from detector.evaluation.detections import Detections
from detector.ops.categories import Category, Id


@dataclass(frozen=True)
class ClassScores:
    id: Id
    name: str
    boxes: int
    ap: float
    ap50: float
    ap75: float
    ar100: float


@dataclass(frozen=True)
class Scores:
    """Fractions. As in pycocotools, -1 stands where there is no object to score."""

    ap: float
    ap50: float
    ap75: float
    ap_small: float
    ap_medium: float
    ap_large: float
    ar1: float
    ar10: float
    ar100: float
    ar_small: float
    ar_medium: float
    ar_large: float
    per_class: list[ClassScores]
    best_conf: float | None = None  # the --conf with the best F1 at IoU 0.5
    best_f1: float | None = None

    def figures(self) -> dict[str, float]:
        return {field.name: getattr(self, field.name) for field in fields(self)[:12]}


def score(split: Split, classes: Sequence[Category], found: Detections) -> Scores:
    return summarise(split, classes, *evaluate(split, len(classes), found))


def evaluate(split: Split, classes: int, found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """COCO's precision [IoU, recall, class, size, limit] and recall [IoU, class, size, limit]."""
    from faster_coco_eval import COCO, COCOeval_faster

    # All ids are renumbered from 1: the evaluator takes annotation 0 for "unmatched", and wants small integers.
    # Images keep the order of their own ids, since that order breaks ties between equal scores.
    numbers = np.empty(len(split), np.int64)
    numbers[sorted(range(len(split)), key=lambda i: id_order(split.images.ids[i]))] = np.arange(1, len(split) + 1)

    def index(images: np.ndarray, labels: np.ndarray, **columns: np.ndarray) -> Any:
        columns |= {"id": np.arange(1, len(images) + 1), "image_id": numbers[images], "category_id": labels + 1}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        coco = {
            "images": [{"id": number} for number in range(1, len(split) + 1)],
            "categories": [{"id": number} for number in range(1, classes + 1)],
            "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
        }
        return COCO(coco, print_function=_silent)

    objects = split.objects
    truth = index(objects.images, objects.labels, bbox=objects.xywh, area=objects.areas, iscrowd=objects.crowd * 1)
    results = index(
        found.images, found.labels, bbox=found.xywh, area=found.xywh[:, 2:].prod(1), score=found.scores,
        iscrowd=found.labels * 0,
    )  # fmt: skip
    evaluator = COCOeval_faster(truth, results, "bbox", print_function=_silent)
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"], evaluator.eval["recall"]


def summarise(split: Split, classes: Sequence[Category], precision: np.ndarray, recall: np.ndarray) -> Scores:
    def mean(values: np.ndarray) -> float:
        return float(values[values > -1].mean()) if (values > -1).any() else -1.0

    def ap(of: np.ndarray) -> tuple[float, float, float]:
        return mean(of[..., 0, -1]), mean(of[0, ..., 0, -1]), mean(of[5, ..., 0, -1])

    counts = np.bincount(split.objects.labels[~split.objects.crowd], minlength=len(classes)).tolist()
    per_class = [
        ClassScores(category.id, category.name, counts[i], *ap(precision[:, :, i]), mean(recall[:, i, 0, -1]))
        for i, category in enumerate(classes)
    ]
    figures = [
        *ap(precision),
        *(mean(precision[..., size, -1]) for size in (1, 2, 3)),
        *(mean(recall[..., 0, limit]) for limit in (0, 1, 2)),
        *(mean(recall[..., size, -1]) for size in (1, 2, 3)),
    ]
    return Scores(*figures, per_class)  # type: ignore[call-arg, arg-type]


def _silent(*_: object) -> None:
    """Takes the evaluator's running commentary."""
