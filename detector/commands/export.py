"""`detector export`: open the data, write the file, and say what it costs in accuracy."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from detector.config.card import ModelCard, Thresholds
from detector.config.data_source import Data
from detector.config.export_settings import ALL_CLASSES, ExportSettings
from detector.data.dataset import open_dataset
from detector.data.records import Split
from detector.data.sampling.tiled import cut_split
from detector.data.splitting.hold_out import training_splits
from detector.data.splitting.leaks import NothingUnseenError, ScoredSplit, open_for_scoring
from detector.deploy.destination import replacing_export
from detector.deploy.export import Exported, ExportPlan, build_export, plan_export
from detector.deploy.metadata import with_header
from detector.errors import UserError
from detector.evaluation.assessment import assess_detections
from detector.evaluation.detections import detect_split
from detector.evaluation.goals import (
    Goal,
    checked_conf,
    curves_by_name,
    measure_thresholds,
    thresholds_for,
    warn_of_shortfalls,
    with_conf,
)
from detector.evaluation.max_det import model_max_det, most_objects
from detector.evaluation.scores import score
from detector.evaluation.thresholds import Curves, choose_thresholds
from detector.inference.onnx_engine import OnnxEngine
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.ops.categories import Category
from detector.preprocess.letterbox import fitted

log = logging.getLogger(__name__)

NOTABLE_LOSS = {"fp32": 0.001, "fp16": 0.003, "int8": 0.01}  # of AP
UNSHRUNK_FRACTION = 0.95  # of the images, which must keep their scale in a faster shape
WORTHWHILE_AREA = 0.85  # of the input, or less, for that shape to be named


def export(settings: ExportSettings) -> Exported:
    _check_flags(settings)
    plan = plan_export(settings)
    conf = checked_conf(settings.given_conf, plan.header.classes)
    data = None if settings.data is None else settings.data_source(settings.data, plan.header)
    scored = None if data is None else _open_scored(data, plan.header, _goal(settings))
    if scored:
        plan = _with_enough_rows(plan, scored.split)
    calibration = None
    if data and settings.precision == "int8":
        calibration = _open_calibration(data, plan.header)

    content, exported = build_export(plan, calibration, trial=scored.split if scored else calibration)
    with replacing_export(plan.file) as partial:
        partial.write_bytes(content)
        changes: dict[str, Any] = {"thresholds": with_conf(plan.header.thresholds, conf)}
        if scored:
            exported, curves, changes["scores"] = _score_as_plain_client(
                exported, plan, partial, scored, settings.max_det
            )
            changes["thresholds"] = _thresholds_on(curves, scored.classes, plan, conf)
        file_bytes = partial.write_bytes(with_header(content, changes))
    thresholds = changes["thresholds"]
    exported = replace(exported, bytes=file_bytes, conf=thresholds.overall, class_conf=thresholds.by_class)
    _report(exported, plan)
    return exported


def _goal(settings: ExportSettings) -> Goal:
    return Goal(settings.recall, settings.min_precision)


def _check_flags(settings: ExportSettings) -> None:
    if settings.precision == "int8" and settings.data is None:
        raise UserError("--precision int8 is calibrated on your training images. Add --data.")
    if settings.symmetric and settings.precision != "int8":
        raise UserError("--symmetric is a kind of INT8. Add --precision int8.")
    if any(_goal(settings)):
        flag = "--recall" if settings.recall else "--min-precision"
        if settings.data is None:
            raise UserError(f"{flag} chooses thresholds on labelled images. Add --data.")
        if ALL_CLASSES in settings.given_conf:
            raise UserError(f"--conf sets every threshold, which leaves {flag} none. Name classes, as in helmet=0.6.")


def _thresholds_on(curves: Curves, classes: list[Category], plan: ExportPlan, conf: dict[str, float]) -> Thresholds:
    """Those that were given win over those for the goal, and these over those of the best F1."""
    goal = _goal(plan.settings)
    named_curves = curves_by_name(curves, classes, plan.header)
    for_goal = thresholds_for(goal, named_curves) if any(goal) else {}
    thresholds = with_conf(choose_thresholds(curves, classes, plan.header), for_goal | conf)
    rows = measure_thresholds(plan.header.model_copy(update={"thresholds": thresholds}), named_curves, goal, conf)
    if any(goal):
        warn_of_shortfalls(rows, goal, conf)
    return thresholds


def _open_scored(data: Data, card: ModelCard, goal: Goal) -> ScoredSplit | None:
    """The images that `val` would score."""
    try:
        scored = open_for_scoring(data, trained_on=card.trained_on)
    except NothingUnseenError:
        if any(goal):
            raise UserError(
                f"The weights were trained on the images of {data}, so thresholds for {goal} would not hold on "
                "others. Give other --data."
            ) from None
        log.warning(f"The weights were trained on the images of {data}, so the file is not scored. Give other --data.")
        return None
    return scored._replace(split=scored.split.with_pixel_range(card.preprocess.pixel_range))


def _with_enough_rows(plan: ExportPlan, split: Split) -> ExportPlan:
    """Other clients cannot raise a file's maximum detections, so it gets enough for the data's fullest image."""
    card = plan.header
    if plan.settings.max_det is not None or card.preprocess.tile:  # with tiles, the maximum is for each
        return plan
    max_det = model_max_det(split, card.postprocess.max_det)
    if max_det == card.postprocess.max_det:
        return plan
    log.info(f"An image has {most_objects(split):,} objects, so the file gives {max_det:,} rows. --max-det overrides.")
    return plan_export(plan.settings.model_copy(update={"max_det": max_det}))


def _score_as_plain_client(
    exported: Exported, plan: ExportPlan, file: Path, scored: ScoredSplit, max_det: int | None
) -> tuple[Exported, Curves, dict[str, Any]]:
    """Score the file as docs/example.py runs it, and give its header's `scores`. `max_det` is the user's own."""
    split = scored.split
    after = Pipeline(OnnxEngine(file, "cpu", rect=False, reduce_jpeg=False), exported.imgsz)
    before = Pipeline(TorchEngine(plan.checkpoint, torch.device("cpu"), plan.model), exported.imgsz, after.preprocess)
    scores_before = score(split, scored.classes, detect_split(before, split, scored.classes), max_det)
    detections = detect_split(after, split, scored.classes)
    assessment = assess_detections(split, scored.classes, detections, max_det)
    scores = assessment.scores
    exported = replace(
        exported,
        ap_before=scores_before.ap,
        ap_after=scores.ap,
        images=len(split),
        left_out=scored.left_out,
        leak_share=scored.leak_share,
        faster_imgsz=None if plan.header.preprocess.tile else _faster_shape(split, exported.imgsz, plan.model.stride),
    )
    figures = {"ap": scores.ap, "ap50": scores.ap50, "images": len(split), "leak_share": scored.leak_share}
    return exported, assessment.curves, figures


def _faster_shape(split: Split, imgsz: tuple[int, int], stride: int) -> tuple[int, int] | None:
    """An input with much less padding, in which nearly all the images keep their scale."""
    scaled_sizes = np.array([fitted(tuple(size), imgsz) for size in split.images.sizes.tolist()])
    needed = np.quantile(scaled_sizes, UNSHRUNK_FRACTION, axis=0, method="higher")
    height, width = (math.ceil(side / stride) * stride for side in needed)
    return (height, width) if height * width <= WORTHWHILE_AREA * math.prod(imgsz) else None


def _open_calibration(data: Data, card: ModelCard) -> Split:
    """The training images as the network sees them. Calibration reads no labels, so a folder's only split serves."""
    dataset = open_dataset(data, choose=lambda names: training_splits(names, data)[:1])
    (split,) = dataset.with_pixel_range(card.preprocess.pixel_range).splits.values()
    if not split:
        raise UserError(f"{split.source} has no images to calibrate on.")
    return cut_split(split, card.preprocess.tile) if card.preprocess.tile else split


def _report(exported: Exported, plan: ExportPlan) -> None:
    if plan.header.raw and plan.header.postprocess.nms:
        log.info(f"This raw file gives an object several boxes. Apply NMS at an IoU of {plan.header.postprocess.iou}.")
    if exported.ap_before is not None and exported.ap_after is not None:
        loss = exported.ap_before - exported.ap_after
        if loss > NOTABLE_LOSS[exported.precision]:
            log.warning(f"This file loses {100 * loss:.1f} mAP, which is more than {exported.precision} should.")
