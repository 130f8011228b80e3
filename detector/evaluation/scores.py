"""The twelve COCO figures, through faster-coco-eval. Tests hold them equal to pycocotools'."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from detector.config.card import USUAL_MAX_DET, Postprocess
from detector.data.records import Objects, Split, id_order
from detector.evaluation.detections import Detections, group_rows
from detector.ops.categories import Category, Id

COCO_MAX_DET = 100


@dataclass(frozen=True)
class ClassScores:
    id: Id
    name: str
    boxes: int
    ap: float
    ap50: float
    ap75: float
    ar100: float
    precision: float | None = None  # these three are at `Scores.conf`
    recall: float | None = None
    f1: float | None = None
    for_recall: list[dict[str, float | None]] | None = None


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
    max_det: int = COCO_MAX_DET  # detections that count in each image and class
    ar_max_det: float | None = None  # recall with that many; `ar100` stays at 100
    conf: float | None = None  # where the next three are taken, over all objects at IoU 0.5
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    for_recall: list[dict[str, float | None]] | None = None  # the `conf` and `precision` that give each `recall`
    images: int | None = None  # that were scored
    left_out: int = 0  # images of a one-split folder that were not scored, as the weights have seen them
    leak_share: float | None = None  # of the scored images, those with a near copy in training; None if unknown

    def figures(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in FIGURES}


FIGURES = [field.name for field in fields(Scores)[:12]]  # COCO's twelve


class Tables(NamedTuple):
    """COCO's results by class, with -1 where there is no object. The sizes are all, small, medium and large."""

    ap: np.ndarray  # [class, IoU, size]
    recall: np.ndarray  # [class, IoU, size, limit], at 1, 10, 100 and `max_det` detections
    precision50: np.ndarray  # [class, 101 recalls], at IoU 0.5
    max_det: int


def scoring_cap(postprocess: Postprocess) -> int | None:
    """The detections that count in each image and class. None is COCO's 100, which holds unless a cap was set."""
    return None if postprocess.max_det == USUAL_MAX_DET else postprocess.max_det


def score(split: Split, classes: Sequence[Category], found: Detections, max_det: int | None = None) -> Scores:
    """`max_det` is how many detections count in each image and class (default: COCO's 100). This never warns."""
    return summarise(split, classes, evaluate(split, len(classes), found, max_det))


def evaluate(split: Split, classes: int, found: Detections, max_det: int | None = None) -> Tables:
    """The evaluator keeps a record for each image and class, so it gets one class, and only the images that hold it."""
    max_det = max_det or COCO_MAX_DET
    limits = [min(limit, max_det) for limit in (1, 10, COCO_MAX_DET, max_det)]
    tables = Tables(
        ap=np.full((classes, 10, 4), -1.0),
        recall=np.full((classes, 10, 4, len(limits)), -1.0),
        precision50=np.full((classes, 101), -1.0),
        max_det=max_det,
    )
    # Images keep the order of their own ids, since that order breaks ties between equal scores.
    image_numbers = np.empty(len(split), np.int64)
    image_numbers[sorted(range(len(split)), key=lambda i: id_order(split.images.ids[i]))] = np.arange(len(split)) + 1

    by_class = zip(group_rows(split.objects.labels, classes), group_rows(found.labels, classes), strict=True)
    for label, (object_rows, detection_rows) in enumerate(by_class):
        if len(object_rows):
            objects, detections = split.objects.take(object_rows), found.take(detection_rows)
            precision, tables.recall[label] = _evaluate_class(objects, detections, image_numbers, limits)
            tables.ap[label], tables.precision50[label] = precision.mean(1), precision[0, :, 0]
    return tables


def _evaluate_class(
    objects: Objects, found: Detections, image_numbers: np.ndarray, limits: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Precision [IoU, recall, size] at the last limit, and recall [IoU, size, limit]."""
    from faster_coco_eval import COCO, COCOeval_faster

    images = [{"id": number} for number in image_numbers[np.union1d(objects.images, found.images)].tolist()]

    def index(positions: np.ndarray, **columns: np.ndarray) -> Any:
        # Ids count from 1: the evaluator takes annotation 0 for "unmatched", and wants small integers.
        columns |= {"id": np.arange(len(positions)) + 1, "image_id": image_numbers[positions]}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        annotations = [dict(zip(columns, row, strict=True), category_id=1) for row in rows]
        return COCO({"images": images, "categories": [{"id": 1}], "annotations": annotations}, print_function=_silent)

    truth = index(objects.images, bbox=objects.xywh, area=objects.areas, iscrowd=objects.crowd * 1)
    areas = found.xywh[:, 2:].prod(1)
    results = index(found.images, bbox=found.xywh, area=areas, score=found.scores, iscrowd=found.labels * 0)
    evaluator = COCOeval_faster(truth, results, "bbox", print_function=_silent)
    distinct = sorted(set(limits))
    evaluator.params.maxDets = [min(limit, len(areas) + 1) for limit in distinct]  # it takes 32-bit integers
    evaluator.evaluate()
    evaluator.accumulate()
    precision, recall = evaluator.eval["precision"][:, :, 0], evaluator.eval["recall"][:, 0]
    return precision[..., -1], recall[..., [distinct.index(limit) for limit in limits]]


def summarise(split: Split, classes: Sequence[Category], tables: Tables) -> Scores:
    counts = np.bincount(split.objects.labels[~split.objects.crowd], minlength=len(classes)).tolist()
    per_class = [
        ClassScores(category.id, category.name, count, _mean(ap), _mean(ap[0]), _mean(ap[5]), _mean(recall))
        for category, count, ap, recall in zip(
            classes, counts, tables.ap[..., 0], tables.recall[..., 0, 2], strict=True
        )
    ]
    ap, recall = tables.ap, tables.recall
    return Scores(
        ap=_mean(ap[..., 0]),
        ap50=_mean(ap[:, 0, 0]),
        ap75=_mean(ap[:, 5, 0]),
        ap_small=_mean(ap[..., 1]),
        ap_medium=_mean(ap[..., 2]),
        ap_large=_mean(ap[..., 3]),
        ar1=_mean(recall[..., 0, 0]),
        ar10=_mean(recall[..., 0, 1]),
        ar100=_mean(recall[..., 0, 2]),
        ar_small=_mean(recall[..., 1, -1]),
        ar_medium=_mean(recall[..., 2, -1]),
        ar_large=_mean(recall[..., 3, -1]),
        per_class=per_class,
        max_det=tables.max_det,
        ar_max_det=_mean(recall[..., 0, -1]),
    )


def _mean(values: np.ndarray) -> float:
    scored = values[values > -1]
    return float(scored.mean()) if len(scored) else -1.0


def _silent(*_: object) -> None:
    """Takes the evaluator's running commentary."""
