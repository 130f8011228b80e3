"""All that one set of detections is judged by. Training, `val` and `export` take their scores and thresholds here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detector.config.card import USUAL_CONF
from detector.data.records import Split
from detector.evaluation.detections import Detections
from detector.evaluation.matching import Matches, match
from detector.evaluation.scores import Scores, Tables, evaluate, summarise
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
    """At `conf`, or else at the best F1. Images with no object have no F1, and take each class's `stored` threshold."""
    tables = evaluate(split, len(classes), detections, max_det)
    scores = summarise(split, classes, tables)
    matches = match(split, detections)
    curves = make_curves(split, len(classes), detections, matches)
    f1 = curves.overall.f1
    if f1.any():
        scores = replace(scores, best_conf=float(curves.overall.conf[f1.argmax()]), best_f1=float(f1.max()))

    if conf is None and stored and not curves.overall.objects:
        thresholds = np.array(stored)
    else:
        thresholds = np.full(len(classes), (scores.best_conf or USUAL_CONF) if conf is None else conf)
    is_false = matches.counts & ~matches.hits & (detections.scores >= thresholds[detections.labels])
    false_alarms = np.bincount(detections.labels[is_false], minlength=len(classes)).tolist()
    per_class = [
        replace(row, false_alarms=false_alarms[label], **_measures(curves.by_class[label], thresholds[label]))
        for label, row in enumerate(scores.per_class)
    ]
    distinct = np.unique(thresholds).tolist()
    scores = replace(scores, conf=distinct[0] if len(distinct) == 1 else None, per_class=per_class)
    scores = replace(scores, false_alarms=sum(false_alarms), **_measures(curves.overall, scores.conf))
    return Assessment(
        scores=scores, thresholds=thresholds, tables=tables, matches=matches, curves=curves, stored=stored
    )


def _measures(curve: Curve, conf: float | None) -> dict[str, Any]:
    """Precision and recall mean nothing where there is no object to find."""
    if conf is None or not curve.objects:
        return {}
    return {**curve.at(conf), "for_recall": curve.for_recalls()}
