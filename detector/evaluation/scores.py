"""The twelve COCO figures, through faster-coco-eval. Tests compare them with pycocotools'."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np

from detector.data.records import Objects, Split, id_order
from detector.evaluation.detections import Detections, are_unknown, group_rows
from detector.evaluation.matching import count_objects
from detector.evaluation.max_det import COCO_MAX_DET, scoring_max_det
from detector.evaluation.reliance import Reliance
from detector.ops.categories import Category, Id
from detector.runtime.display import Displayed

# Positions along the axes of COCO's tables.
IOU_50 = 0
IOU_75 = 5
ALL, SMALL, MEDIUM, LARGE = range(4)
TOP_1, TOP_10, TOP_100, TOP_MAX_DET = range(4)

# Of the thresholds: --conf, those that the weights store, the best F1 on the scored images, or else 0.25.
ConfSource = Literal["flag", "weights", "data", "default"]


@dataclass(frozen=True)
class ClassScores:
    id: Id
    name: str
    boxes: int
    ap: float
    ap50: float
    ap75: float
    ar100: float
    precision: float | None = None  # these three are None for a class with no boxes
    recall: float | None = None
    f1: float | None = None
    false_alarms: int | None = None
    for_recall: list[dict[str, float | None]] | None = None
    conf: float | None = None  # the threshold of its precision, recall, F1 and false alarms


@dataclass(frozen=True)
class SourceScores:
    """The figures of `Scores` on one source's images, at the same thresholds."""

    name: str
    images: int
    boxes: int
    ap: float
    ap50: float
    precision: float | None
    recall: float | None
    false_alarms: int
    class_ap: dict[str, float]  # of the classes that it has boxes of


@dataclass(frozen=True)
class Scores(Displayed):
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
    conf: float | None = None  # where the next four are taken, at IoU 0.5; None if the classes' thresholds differ
    precision: float | None = None  # these three are over the classes that have boxes, and None if there is none
    recall: float | None = None
    f1: float | None = None
    false_alarms: int | None = None  # detections that found no object, of any class
    for_recall: list[dict[str, float | None]] | None = None  # the `conf` and `precision` that give each `recall`
    images: int | None = None  # that were scored
    left_out: int = 0  # images of a one-split folder that were not scored, as the weights have seen them
    leak_share: float | None = None  # of the scored images, those with a near copy in training; None if unknown
    conf_source: ConfSource | None = None
    per_source: list[SourceScores] = field(default_factory=list)  # empty for data of one source
    reliance: list[Reliance] = field(default_factory=list)  # on each attention layer; only `val --out` measures it

    def figures(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in FIGURES}


FIGURES = [figure.name for figure in fields(Scores)[:12]]  # COCO's twelve


class Tables(NamedTuple):
    """COCO's results by class, with -1 where there is no object. The sizes are all, small, medium and large."""

    ap: np.ndarray  # [class, IoU, size]
    recall: np.ndarray  # [class, IoU, size, limit], at 1, 10, 100 and `max_det` detections
    precision50: np.ndarray  # [class, 101 recalls], at IoU 0.5
    max_det: int


def score(split: Split, classes: Sequence[Category], detections: Detections, max_det: int | None = None) -> Scores:
    """`max_det` detections count in each image and class: by default COCO's 100, or more in crowds."""
    return summarise(split, classes, evaluate(split, len(classes), detections, max_det))


def evaluate(split: Split, classes: int, detections: Detections, max_det: int | None = None) -> Tables:
    """The evaluator keeps a record for each image and class, so it gets one class, and only the images that have it."""
    max_det = max_det or scoring_max_det(split)
    limits = [min(limit, max_det) for limit in (1, 10, COCO_MAX_DET, max_det)]
    tables = Tables(
        ap=np.full((classes, 10, 4), -1.0),
        recall=np.full((classes, 10, 4, len(limits)), -1.0),
        precision50=np.full((classes, 101), -1.0),
        max_det=max_det,
    )
    # Images keep the order of their own ids, since that order breaks ties between equal scores.
    by_id = sorted(range(len(split)), key=lambda position: id_order(split.images.ids[position]))
    image_numbers = np.empty(len(split), np.int64)
    image_numbers[by_id] = np.arange(len(split)) + 1

    is_unknown = are_unknown(split, detections)
    by_class = zip(group_rows(split.objects.labels, classes), group_rows(detections.labels, classes), strict=True)
    for label, (object_rows, detection_rows) in enumerate(by_class):
        if len(object_rows):
            objects = split.objects.take(object_rows)
            counted = detections.take(detection_rows[~is_unknown[detection_rows]])
            precision, recall = _evaluate_class(objects, counted, image_numbers, limits)
            tables.ap[label] = precision.mean(axis=1)
            tables.recall[label] = recall
            tables.precision50[label] = precision[IOU_50, :, ALL]
    return tables


def _evaluate_class(
    objects: Objects, detections: Detections, image_numbers: np.ndarray, limits: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Precision [IoU, recall, size] at the last limit, and recall [IoU, size, limit]."""
    from faster_coco_eval import COCO, COCOeval_faster

    positions_in_use = np.union1d(objects.images, detections.images)
    images = [{"id": number} for number in image_numbers[positions_in_use].tolist()]

    def index(positions: np.ndarray, **columns: np.ndarray) -> Any:
        # Ids count from 1: the evaluator takes annotation 0 for "unmatched", and wants small integers.
        columns |= {"id": np.arange(len(positions)) + 1, "image_id": image_numbers[positions]}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        annotations = [dict(zip(columns, row, strict=True), category_id=1) for row in rows]
        return COCO({"images": images, "categories": [{"id": 1}], "annotations": annotations}, print_function=_silent)

    # COCO ignores an object outside every range of sizes, yet matches it by IoU. That is MOT's rule for a distractor.
    truth = index(
        objects.images,
        bbox=objects.xywh,
        area=np.where(objects.distractor, -1.0, objects.areas),
        iscrowd=(objects.crowd & ~objects.distractor).astype(int),
    )
    results = index(
        detections.images,
        bbox=detections.xywh,
        area=detections.xywh[:, 2:].prod(axis=1),
        score=detections.scores,
        iscrowd=np.zeros_like(detections.labels),
    )
    evaluator = COCOeval_faster(truth, results, "bbox", print_function=_silent)
    distinct = sorted(set(limits))
    evaluator.params.maxDets = [min(limit, len(detections.scores) + 1) for limit in distinct]  # it takes 32 bits
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][:, :, 0]
    recall = evaluator.eval["recall"][:, 0]
    return precision[..., -1], recall[..., [distinct.index(limit) for limit in limits]]


def summarise(split: Split, classes: Sequence[Category], tables: Tables) -> Scores:
    ap = tables.ap
    recall = tables.recall
    counts = count_objects(split, len(classes)).tolist()
    per_class = [
        ClassScores(
            id=category.id,
            name=category.name,
            boxes=counts[label],
            ap=_mean(ap[label, :, ALL]),
            ap50=_mean(ap[label, IOU_50, ALL]),
            ap75=_mean(ap[label, IOU_75, ALL]),
            ar100=_mean(recall[label, :, ALL, TOP_100]),
        )
        for label, category in enumerate(classes)
    ]
    return Scores(
        ap=_mean(ap[..., ALL]),
        ap50=_mean(ap[:, IOU_50, ALL]),
        ap75=_mean(ap[:, IOU_75, ALL]),
        ap_small=_mean(ap[..., SMALL]),
        ap_medium=_mean(ap[..., MEDIUM]),
        ap_large=_mean(ap[..., LARGE]),
        ar1=_mean(recall[..., ALL, TOP_1]),
        ar10=_mean(recall[..., ALL, TOP_10]),
        ar100=_mean(recall[..., ALL, TOP_100]),
        ar_small=_mean(recall[..., SMALL, TOP_MAX_DET]),
        ar_medium=_mean(recall[..., MEDIUM, TOP_MAX_DET]),
        ar_large=_mean(recall[..., LARGE, TOP_MAX_DET]),
        per_class=per_class,
        max_det=tables.max_det,
        ar_max_det=_mean(recall[..., ALL, TOP_MAX_DET]),
        images=len(split),
    )


def _mean(values: np.ndarray) -> float:
    scored = values[values > -1]
    return float(scored.mean()) if len(scored) else -1.0


def _silent(*_: object) -> None:
    """Takes the evaluator's running commentary."""
