"""Score detections, and write the scores and their pictures."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from detector.config.settings import ValSettings
from detector.data.records import Images, Split
from detector.evaluation.caveats import warn_of_absent_classes, warn_of_model_cap, warn_of_scoring_cap
from detector.evaluation.detections import Detections, detect_split
from detector.evaluation.error_page import write_errors
from detector.evaluation.matching import confusion_matrix, match
from detector.evaluation.plots import plot_confusion, plot_precision_recall, plot_thresholds
from detector.evaluation.scores import Scores, evaluate, scoring_cap, summarise
from detector.evaluation.thresholds import Curve, curves
from detector.inference.pipeline import Pipeline
from detector.inference.predictor import open_pipeline
from detector.ops.categories import Category
from detector.runtime.files import write_json
from detector.viz.fonts import legible_names

SCORE_FILES = "scores.json", "precision_recall.png", "thresholds.png", "confusion.png", "errors.json", "errors.html"


def score_weights(
    weights: Path, split: Split, classes: Sequence[Category], training: Images | None = None, **given: Any
) -> tuple[Scores, Detections]:
    """On a split that is open already. `given` are settings of `val`."""
    settings = ValSettings(data=split.source, **given)
    pipeline = open_pipeline(weights, settings)
    found = detect_split(pipeline, split, classes)
    return assess(split, classes, found, settings, pipeline), found


def assess(
    split: Split, classes: Sequence[Category], found: Detections, settings: ValSettings, pipeline: Pipeline | None
) -> Scores:
    """Score detections, warn of what the scores hide, and write them and their pictures into `--out`."""
    tables = evaluate(
        split,
        len(classes),
        found,
        settings.max_det or (scoring_cap(pipeline.engine.card.postprocess) if pipeline else None),
    )
    scores, matches = summarise(split, classes, tables), match(split, found)
    warn_of_absent_classes(split, scores)
    warn_of_scoring_cap(split, found, matches, tables.max_det)
    if pipeline and not pipeline.preprocess.tile:  # with tiles, the cap is on each
        warn_of_model_cap(split, found, matches, pipeline.max_det)
    overall, by_class = curves(split, len(classes), found, matches)
    if (f1 := overall.f1).any():
        scores = replace(scores, best_conf=float(overall.conf[f1.argmax()]), best_f1=float(f1.max()))
    conf = (scores.best_conf or 0.25) if settings.conf is None else settings.conf
    per_class = [_at(conf, row, curve) for row, curve in zip(scores.per_class, by_class, strict=True)]
    scores = replace(_at(conf, scores, overall), conf=conf, per_class=per_class)
    if settings.out:
        out, names = Path(settings.out).expanduser(), legible_names(classes)
        matrix = confusion_matrix(split, found, len(classes), conf)
        write_json(out / "scores.json", asdict(scores) | {"confusion": matrix.tolist()})
        plot_precision_recall(tables.precision50, overall, scores, names, out / "precision_recall.png")
        plot_thresholds(by_class, scores, names, out / "thresholds.png")
        plot_confusion(matrix, names, conf, out / "confusion.png")
        write_errors(split, [category.name for category in classes], found, conf, out)
    return scores


def _at(conf: float, scores: Any, curve: Curve) -> Any:
    return replace(scores, **curve.at(conf), for_recall=curve.for_recalls())
