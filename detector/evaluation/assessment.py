"""All that one set of detections is judged by. Training, `val` and `export` take their scores and thresholds here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detector.config.card import USUAL_CONF
from detector.data.records import Split
from detector.evaluation.detections import Detections
from detector.evaluation.matching import Matches, match
from detector.evaluation.scores import ClassScores, ConfSource, Scores, Tables, evaluate, summarise
from detector.evaluation.thresholds import Curve, Curves, make_curves
from detector.ops.categories import Category


class Assessment(NamedTuple):
    scores: Scores
    thresholds: np.ndarray  # of each class, at which its precision, recall and false alarms are taken
    tables: Tables
    matches: Matches
    curves: Curves
    stored: Sequence[float] | None  # the thresholds that the weights predict with


def assess_detections(
    split: Split,
    classes: Sequence[Category],
    detections: Detections,
    max_det: int | None = None,
    conf: float | None = None,
    stored: Sequence[float] | None = None,
) -> Assessment:
    """At `conf`, or else at each class's `stored` threshold. Saved predictions have none, and take the best F1."""
    tables = evaluate(split, len(classes), detections, max_det)
    scores = summarise(split, classes, tables)
    matches = match(split, detections)
    curves = make_curves(split, len(classes), detections, matches)
    f1 = curves.overall.f1
    if f1.any():
        scores = replace(scores, best_conf=float(curves.overall.conf[f1.argmax()]), best_f1=float(f1.max()))

    conf_source, chosen = _choose_conf(conf, stored, scores.best_conf)
    thresholds = np.full(len(classes), chosen, float)
    is_kept = matches.counts & detections.reach(thresholds)
    hits = np.bincount(detections.labels[is_kept & matches.hits], minlength=len(classes))
    false_alarms = np.bincount(detections.labels[is_kept & ~matches.hits], minlength=len(classes))
    per_class = [
        _class_at(row, float(thresholds[label]), int(hits[label]), int(false_alarms[label]), curves.by_class[label])
        for label, row in enumerate(scores.per_class)
    ]
    distinct = np.unique(thresholds).tolist()
    has_boxes = [row.boxes > 0 for row in per_class]
    scores = replace(
        scores,
        per_class=per_class,
        conf_source=conf_source,
        conf=distinct[0] if len(distinct) == 1 else None,
        false_alarms=int(false_alarms.sum()),
        **_measures(int(hits.sum()), int(false_alarms[has_boxes].sum()), curves.overall),
    )
    return Assessment(
        scores=scores, thresholds=thresholds, tables=tables, matches=matches, curves=curves, stored=stored
    )


def _choose_conf(
    conf: float | None, stored: Sequence[float] | None, best_conf: float | None
) -> tuple[ConfSource, float | Sequence[float]]:
    if conf is not None:
        return "flag", conf
    if stored is not None:
        return "weights", stored
    if best_conf is not None:
        return "data", best_conf
    return "default", USUAL_CONF


def _class_at(row: ClassScores, conf: float, hits: int, false_alarms: int, curve: Curve) -> ClassScores:
    return replace(row, conf=conf, false_alarms=false_alarms, **_measures(hits, false_alarms, curve))


def _measures(hits: int, false_alarms: int, curve: Curve) -> dict[str, Any]:
    """Precision and recall mean nothing where there is no object to find. With no detection, precision is 0."""
    if not curve.objects:
        return {}
    precision = hits / max(hits + false_alarms, 1)
    recall = hits / curve.objects
    f1 = 2 * precision * recall / (precision + recall or 1)
    return {"precision": precision, "recall": recall, "f1": f1, "for_recall": curve.for_recalls()}
