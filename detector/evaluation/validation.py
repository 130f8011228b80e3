"""Score detections, and write the scores and their pictures."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from detector.config.card import ModelCard
from detector.config.settings import ValSettings
from detector.data.records import Images, Split
from detector.data.splitting.leaks import ScoredSplit, leak_share
from detector.errors import UserError, some
from detector.evaluation.assessment import Assessment, assess_detections
from detector.evaluation.by_source import score_sources
from detector.evaluation.class_labels import data_labels
from detector.evaluation.detections import Detections, detect_split
from detector.evaluation.error_page import error_files
from detector.evaluation.json_lines import is_json_lines, read_json_lines
from detector.evaluation.matching import confusion_matrix, count_objects
from detector.evaluation.max_det import (
    model_max_det,
    most_objects,
    report_scoring_max_det,
    warn_of_model_max_det,
    warn_of_scoring_max_det,
)
from detector.evaluation.plots import plot_confusion, plot_precision_recall, plot_thresholds
from detector.evaluation.results import read_results
from detector.evaluation.scores import Scores
from detector.inference.pipeline import Pipeline
from detector.inference.predictor import open_pipeline
from detector.ops.categories import Category
from detector.runtime.files import json_text
from detector.runtime.outputs import OutputFolder, OutputKind, write_together
from detector.viz.figures import render
from detector.viz.fonts import legible_names

log = logging.getLogger(__name__)

SCORE_FILES = "scores.json", "precision_recall.png", "thresholds.png", "confusion.png", "errors.json", "errors.html"


def score_weights(
    weights: Path,
    split: Split,
    classes: Sequence[Category],
    training: Images | None = None,
    *,
    detected: Detections | None = None,
    at_best_f1: bool = False,
    **given: Any,
) -> tuple[Scores, Detections]:
    """On all of a split that is open already. `training` are the weights' images, and `given` are settings of `val`.

    `detected` are the weights' detections, if the caller has them. `at_best_f1` sets the stored thresholds aside.
    This ends a run, so a user's file in `out` is no reason to refuse: it is kept, and the result takes another name.
    """
    settings = ValSettings(data=split.source, weights=weights, **given)
    pipeline = open_pipeline(weights, settings)
    leaked = leak_share(split.images, training, [pipeline.engine.card.trained_on])
    scored = ScoredSplit(split, list(classes), leak_share=leaked)
    detections = detect_scored(pipeline, scored, settings, detected)
    assessment = assess(scored, detections, settings, None if at_best_f1 else pipeline.engine.card)
    if settings.out:
        folder = OutputFolder(Path(settings.out).expanduser(), OutputKind.RUN)
        files = score_files(scored, detections, assessment)
        write_together(folder, {folder.free_name(name): content for name, content in files.items()})
    return assessment.scores, detections


def detect_scored(
    pipeline: Pipeline, scored: ScoredSplit, settings: ValSettings, detected: Detections | None = None
) -> Detections:
    """Raises the model's maximum detections where an image has more objects, unless --max-det sets it.

    If it stays as it is, detections that the pipeline has already `detected` serve.
    """
    split = scored.split
    if not pipeline.preprocess.tile:  # with tiles, the maximum is for each
        max_det = model_max_det(split, pipeline.max_det)
        if settings.max_det is None and max_det > pipeline.max_det:
            with suppress(UserError):  # another tool may have fixed the maximum in an ONNX file
                pipeline = open_pipeline(str(settings.weights), settings.model_copy(update={"max_det": max_det}))
                detected = None
                log.info(
                    f"An image has {most_objects(split):,} objects, so the model gives up to {max_det:,} "
                    "detections an image here."
                )
        warn_of_model_max_det(split, pipeline.max_det)
    return detect_split(pipeline, split, scored.classes, settings.batch) if detected is None else detected


def assess(
    scored: ScoredSplit, detections: Detections, settings: ValSettings, card: ModelCard | None = None
) -> Assessment:
    """Score detections, and say what the scores hide. `card` is that of the weights that made them."""
    report_split(scored, settings)
    assessment = assess_model(scored, detections, settings, card)
    per_source = score_sources(scored.split, scored.classes, detections, assessment)
    return assessment._replace(scores=replace(assessment.scores, per_source=per_source))


def report_split(scored: ScoredSplit, settings: ValSettings) -> None:
    """What is true of any model's scores on it."""
    _warn_of_absent_classes(scored.split, scored.classes)
    if settings.max_det is None:
        report_scoring_max_det(scored.split)


def assess_model(
    scored: ScoredSplit, detections: Detections, settings: ValSettings, card: ModelCard | None = None
) -> Assessment:
    split = scored.split
    stored = _stored_thresholds(card, scored) if card else None
    assessment = assess_detections(split, scored.classes, detections, settings.max_det, settings.conf, stored)
    scores = replace(assessment.scores, left_out=scored.left_out, leak_share=scored.leak_share)
    warn_of_scoring_max_det(split, detections, assessment.matches, scores.max_det, settings.max_det is not None)
    return assessment._replace(scores=scores)


def _stored_thresholds(card: ModelCard, scored: ScoredSplit) -> list[float]:
    """In the order of the data's classes. One that stands for several of the model's takes the lowest of theirs."""
    stored = np.array(card.thresholds.of(card.classes))
    labels = data_labels(card.classes, scored.classes, scored.split.mapping)
    return [
        min(stored[labels == label].tolist(), default=card.thresholds.overall) for label in range(len(scored.classes))
    ]


def score_files(scored: ScoredSplit, detections: Detections, assessment: Assessment) -> dict[str, str | bytes]:
    """The contents of `SCORE_FILES`."""
    split = scored.split
    scores = assessment.scores
    names = legible_names(scored.classes)
    matrix = confusion_matrix(split, detections, assessment.matches, assessment.thresholds)
    precision = assessment.tables.precision50
    return {
        "scores.json": json_text(asdict(scores) | {"confusion": matrix.tolist()}),
        "precision_recall.png": render(plot_precision_recall(precision, assessment.curves.overall, scores, names)),
        "thresholds.png": render(plot_thresholds(assessment.curves.by_class, scores, names)),
        "confusion.png": render(plot_confusion(matrix, names, scores.conf)),
        **error_files(split, detections, assessment),
    }


def _warn_of_absent_classes(split: Split, classes: Sequence[Category]) -> None:
    counts = count_objects(split, len(classes))
    absent = [category.name for category, count in zip(classes, counts, strict=True) if not count]
    present = len(classes) - len(absent)
    if absent and present:
        log.warning(
            f"The {split.name} split has no boxes of {some(absent)}, so AP, precision and F1 cover only "
            f"{present:,} of the {len(classes):,} classes."
        )


def read_predictions(path: Path, scored: ScoredSplit) -> Detections:
    """A COCO results list, or the JSON lines of `predict`."""
    read = read_json_lines if path.is_file() and is_json_lines(path) else read_results
    return read(path, scored.split, scored.classes)
