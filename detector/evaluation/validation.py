"""Score detections, and write the scores and their pictures."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from detector.config.card import USUAL_CONF, ModelCard
from detector.config.settings import ValSettings
from detector.data.records import Images, Split
from detector.data.splitting.leaks import ScoredSplit, leak_share
from detector.errors import UserError, some
from detector.evaluation import caps
from detector.evaluation.detections import Detections, detect_split
from detector.evaluation.error_page import error_files
from detector.evaluation.json_lines import is_json_lines, read_json_lines
from detector.evaluation.matching import confusion_matrix, match
from detector.evaluation.plots import plot_confusion, plot_precision_recall, plot_thresholds
from detector.evaluation.results import read_results
from detector.evaluation.scores import ClassScores, Scores, Tables, evaluate, summarise
from detector.evaluation.thresholds import Curve, curves
from detector.inference.pipeline import Pipeline
from detector.inference.predictor import open_pipeline
from detector.ops.categories import Category
from detector.runtime.files import json_text
from detector.runtime.outputs import OutputFolder, write_together
from detector.viz.figures import render
from detector.viz.fonts import legible_names

log = logging.getLogger(__name__)

SCORE_FILES = "scores.json", "precision_recall.png", "thresholds.png", "confusion.png", "errors.json", "errors.html"

_Scored = TypeVar("_Scored", Scores, ClassScores)


class Assessment(NamedTuple):
    scores: Scores
    conf: float  # where precision and recall are taken
    tables: Tables
    overall: Curve
    by_class: list[Curve]


def score_weights(
    weights: Path, split: Split, classes: Sequence[Category], training: Images | None = None, **given: Any
) -> tuple[Scores, Detections]:
    """On all of a split that is open already. `training` are the weights' images, and `given` are settings of `val`.

    This ends a run, so a user's file in `out` is no reason to refuse: it is kept, and the result takes another name.
    """
    settings = ValSettings(data=split.source, weights=weights, **given)
    pipeline = open_pipeline(weights, settings)
    share = leak_share(split.images, training, [pipeline.engine.card.trained_on])
    scored = ScoredSplit(split, list(classes), leak_share=share)
    detections = detect_scored(pipeline, scored, settings)
    assessment = assess(scored, detections, settings)
    if settings.out:
        folder = OutputFolder(Path(settings.out).expanduser())
        files = score_files(scored, detections, assessment)
        write_together(folder, {folder.free_name(name): content for name, content in files.items()})
    return assessment.scores, detections


def remembered(weights: str | Path, card: ModelCard) -> str:
    """What weights remember of their training images. Where their card states nothing, their run's record may."""
    path = Path(weights).expanduser()
    if card.trained_on or path.suffix != ".safetensors":
        return card.trained_on
    from detector.stored.runs import trained_on  # these import PyTorch, which an ONNX file is scored without
    from detector.weights.loading import open_weights

    return trained_on(open_weights(path))


def detect_scored(pipeline: Pipeline, scored: ScoredSplit, settings: ValSettings) -> Detections:
    """With the model's cap raised where the images hold more objects than it could give, unless --max-det sets it."""
    split = scored.split
    if not pipeline.preprocess.tile:  # with tiles, the cap is on each
        max_det = caps.fit_model_cap(split, pipeline.max_det)
        if settings.max_det is None and max_det > pipeline.max_det:
            with suppress(UserError):  # another tool may have fixed the cap in an ONNX file
                pipeline = open_pipeline(str(settings.weights), settings.model_copy(update={"max_det": max_det}))
                log.info(
                    f"An image has {caps.most_objects(split):,} objects, so the model gives up to {max_det:,} "
                    "detections an image here."
                )
        caps.warn_of_model_cap(split, pipeline.max_det)
    return detect_split(pipeline, split, scored.classes, settings.batch)


def assess(scored: ScoredSplit, detections: Detections, settings: ValSettings) -> Assessment:
    """Score detections, and say what the scores hide."""
    split = scored.split
    class_count = len(scored.classes)
    tables = evaluate(split, class_count, detections, settings.max_det)
    scores = summarise(split, scored.classes, tables)
    scores = replace(scores, left_out=scored.left_out, leak_share=scored.leak_share)
    matches = match(split, detections)
    _warn_of_absent_classes(split, scores)
    caps.report_scoring_cap(split, detections, matches, tables.max_det, is_given=settings.max_det is not None)

    overall, by_class = curves(split, class_count, detections, matches)
    f1 = overall.f1
    if f1.any():
        scores = replace(scores, best_conf=float(overall.conf[f1.argmax()]), best_f1=float(f1.max()))
    conf = (scores.best_conf or USUAL_CONF) if settings.conf is None else settings.conf
    per_class = [_at(conf, row, curve) for row, curve in zip(scores.per_class, by_class, strict=True)]
    scores = replace(_at(conf, scores, overall), conf=conf, per_class=per_class)
    return Assessment(scores=scores, conf=conf, tables=tables, overall=overall, by_class=by_class)


def score_files(scored: ScoredSplit, detections: Detections, assessment: Assessment) -> dict[str, str | bytes]:
    """The contents of `SCORE_FILES`."""
    scores = assessment.scores
    names = legible_names(scored.classes)
    matrix = confusion_matrix(scored.split, detections, len(scored.classes), assessment.conf)
    precision = assessment.tables.precision50
    return {
        "scores.json": json_text(asdict(scores) | {"confusion": matrix.tolist()}),
        "precision_recall.png": render(plot_precision_recall(precision, assessment.overall, scores, names)),
        "thresholds.png": render(plot_thresholds(assessment.by_class, scores, names)),
        "confusion.png": render(plot_confusion(matrix, names, assessment.conf)),
        **error_files(scored.split, detections, scores, assessment.conf),
    }


def _at(conf: float, scores: _Scored, curve: Curve) -> _Scored:
    measures: dict[str, Any] = curve.at(conf)
    return replace(scores, **measures, for_recall=curve.for_recalls())


def _warn_of_absent_classes(split: Split, scores: Scores) -> None:
    if absent := [row.name for row in scores.per_class if not row.boxes]:
        log.warning(
            f"The {split.name} split has no boxes of {some(absent)}, so AP covers only "
            f"{len(scores.per_class) - len(absent):,} of the {len(scores.per_class):,} classes."
        )


def read_predictions(path: Path, scored: ScoredSplit) -> Detections:
    """A COCO results list, or the JSON lines of `predict`."""
    read = read_json_lines if path.is_file() and is_json_lines(path) else read_results
    return read(path, scored.split, scored.classes)
