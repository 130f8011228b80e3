"""`detector export`: open the data, write the file, and say what it costs in accuracy."""

import logging
import math
import tempfile
from dataclasses import replace
from functools import partial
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
from detector.deploy.budget import TriedSize, milliseconds
from detector.deploy.destination import replacing_export
from detector.deploy.export import Exported, ExportPlan, build_export, plan_export
from detector.deploy.metadata import with_header
from detector.deploy.size_choice import at_size, best_size, try_sizes
from detector.deploy.tracing import Tracer
from detector.errors import UserError
from detector.evaluation.assessment import assess_detections
from detector.evaluation.detections import detect_split
from detector.evaluation.goals import (
    ClassThreshold,
    Goal,
    checked_conf,
    measure_thresholds,
    thresholds_for,
    warn_of_shortfalls,
    with_conf,
)
from detector.evaluation.max_det import model_max_det, most_objects
from detector.evaluation.scores import score
from detector.evaluation.thresholds import Curves, choose_thresholds, curves_by_name
from detector.inference.onnx_engine import OnnxEngine
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.preprocess.letterbox import fitted
from detector.runtime.console import each_warning_once

log = logging.getLogger(__name__)

NOTABLE_LOSS = {"fp32": 0.001, "fp16": 0.003, "int8": 0.01}  # of AP
UNSHRUNK_FRACTION = 0.95  # of the images, which must keep their scale in a faster shape
WORTHWHILE_AREA = 0.85  # of the input, or less, for that shape to be named


@each_warning_once()  # the data is scored several times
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

    split = scored.split if scored else None
    tracer = Tracer()
    sizes: list[TriedSize] = []
    if settings.budget:
        ap_of = partial(_ap_of_draft, scored, settings.max_det) if scored else None
        sizes = try_sizes(plan, tracer, calibration, split, ap_of)
        plan = at_size(plan, best_size(sizes).imgsz)

    content, exported = build_export(plan, calibration, split or calibration, tracer)
    if settings.budget:
        exported = _with_sizes(exported, sizes, settings.budget)
    with replacing_export(plan.file) as unfinished:
        unfinished.write_bytes(content)
        changes: dict[str, Any] = {"thresholds": with_conf(plan.header.thresholds, conf)}
        if scored:
            exported, curves, changes["scores"] = _score_as_plain_client(
                exported, plan, unfinished, scored, settings.max_det
            )
            changes["thresholds"], per_class = _thresholds_on(curves, scored, plan, conf)
            exported = replace(exported, per_class=per_class)
        file_bytes = unfinished.write_bytes(with_header(content, changes))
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
    if settings.budget and settings.imgsz:
        raise UserError("--budget chooses the input size, and --imgsz is given too. Leave one out.")
    if any(_goal(settings)):
        flag = "--recall" if settings.recall else "--min-precision"
        if settings.data is None:
            raise UserError(f"{flag} chooses thresholds on labelled images. Add --data.")
        if ALL_CLASSES in settings.given_conf:
            raise UserError(f"--conf sets every threshold, which leaves {flag} none. Name classes, as in helmet=0.6.")


def _with_sizes(exported: Exported, sizes: list[TriedSize], budget: str) -> Exported:
    """The latency stays the one that the size was chosen by, which took more rounds."""
    latency_ms = best_size(sizes).latency_ms
    return replace(exported, latency_ms=latency_ms, budget_ms=milliseconds(budget), sizes=sizes)


def _thresholds_on(
    curves: Curves, scored: ScoredSplit, plan: ExportPlan, conf: dict[str, float]
) -> tuple[Thresholds, list[ClassThreshold]]:
    """Those that were given win over those for the goal, and these over those of the best F1."""
    goal = _goal(plan.settings)
    named_curves = curves_by_name(curves, scored.classes, plan.header, scored.split.mapping)
    for_goal = thresholds_for(goal, named_curves) if any(goal) else {}
    usual = choose_thresholds(curves, scored.classes, plan.header, scored.split.mapping)
    thresholds = with_conf(usual, for_goal | conf)
    rows = measure_thresholds(plan.header.model_copy(update={"thresholds": thresholds}), named_curves, goal, conf)
    if any(goal):
        warn_of_shortfalls(rows, goal, conf)
    return thresholds, rows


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


def _as_plain_client(file: Path) -> Pipeline:
    """As docs/example.py runs a file."""
    return Pipeline(OnnxEngine(file, "cpu", rect=False, reduce_jpeg=False))


def _ap_of_draft(scored: ScoredSplit, max_det: int | None, content: bytes) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "draft.onnx")
        file.write_bytes(content)
        detections = detect_split(_as_plain_client(file), scored.split, scored.classes)
    return score(scored.split, scored.classes, detections, max_det).ap


def _score_as_plain_client(
    exported: Exported, plan: ExportPlan, file: Path, scored: ScoredSplit, max_det: int | None
) -> tuple[Exported, Curves, dict[str, Any]]:
    """Score the file and the weights, and give the header's `scores`. `max_det` is the user's own."""
    split = scored.split
    after = _as_plain_client(file)
    before = Pipeline(TorchEngine(plan.checkpoint, torch.device("cpu"), plan.model), exported.imgsz, after.preprocess)
    scores_before = score(split, scored.classes, detect_split(before, split, scored.classes), max_det)
    detections = detect_split(after, split, scored.classes)
    assessment = assess_detections(split, scored.classes, detections, max_det)
    scores = assessment.scores
    is_shape_open = not plan.header.preprocess.tile and not plan.settings.budget
    exported = replace(
        exported,
        ap_before=scores_before.ap,
        ap_after=scores.ap,
        images=len(split),
        left_out=scored.left_out,
        leak_share=scored.leak_share,
        faster_imgsz=_faster_shape(split, exported.imgsz, plan.model.stride) if is_shape_open else None,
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
    header = plan.header
    if header.layout in ("raw", "split") and header.postprocess.nms:  # the clients of YOLOv8 run NMS anyway
        log.info(f"This file gives an object several boxes. Apply NMS at an IoU of {header.postprocess.iou}.")
    if exported.budget_ms and header.preprocess.tile:
        log.info("The budget is for one run of the file, which is one tile. An image takes several.")
    if exported.ap_before is not None and exported.ap_after is not None:
        loss = exported.ap_before - exported.ap_after
        if loss > NOTABLE_LOSS[exported.precision]:
            log.warning(f"This file loses {100 * loss:.1f} mAP, which is more than {exported.precision} should.")
