"""The thresholds that a user asks for: given as numbers, or as the recall and the precision that each class needs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detector.config.card import ModelCard, Thresholds
from detector.config.export_settings import ALL_CLASSES
from detector.errors import some
from detector.evaluation.thresholds import MIN_CLASS_BOXES, Curve
from detector.inference.results import find_classes
from detector.ops.categories import Category

log = logging.getLogger(__name__)

# In standard errors. A threshold that only just meets a goal would miss it on other images half of the time.
MARGIN = 1.28


class Goal(NamedTuple):
    recall: float | None = None
    min_precision: float | None = None

    def is_met(self, precision: float, recall: float) -> bool:
        return recall >= (self.recall or 0) and precision >= (self.min_precision or 0)

    def __str__(self) -> str:
        named = {"recall": self.recall, "precision": self.min_precision}
        return " and ".join(f"a {name} of {value:g}" for name, value in named.items() if value)


@dataclass(frozen=True)
class ClassThreshold:
    """A stored threshold, and what it gives on the scored images at IoU 0.5."""

    name: str
    conf: float
    boxes: int
    precision: float | None  # both are None for a class with no boxes
    recall: float | None
    reached: bool | None  # whether it meets the goal; None if none was applied to it


def checked_conf(conf: Mapping[str, float], classes: Sequence[Category]) -> dict[str, float]:
    """The thresholds of `--conf`, under the names that the model has."""
    typed = [name for name in conf if name != ALL_CLASSES]
    labels = find_classes(typed, classes, argument="--conf") or []
    names = {name: classes[label].name for name, label in zip(typed, labels, strict=True)}
    return {names.get(name, name): threshold for name, threshold in conf.items()}


def with_conf(thresholds: Thresholds, conf: Mapping[str, float]) -> Thresholds:
    """A threshold for all classes also replaces those that single classes had."""
    by_class = dict(conf)
    if ALL_CLASSES in by_class:
        thresholds = Thresholds(overall=by_class.pop(ALL_CLASSES))
    return Thresholds(overall=thresholds.overall, by_class=thresholds.by_class | by_class)


def thresholds_for(goal: Goal, curves: Mapping[str, Curve]) -> dict[str, float]:
    """A class with no right detection gets none, as a lower threshold would only add false alarms."""
    return {name: _threshold_for(goal, curve) for name, curve in curves.items() if curve.recall.any()}


def _threshold_for(goal: Goal, curve: Curve) -> float:
    """One that meets the goal with a margin, or else without, or else the one that comes nearest."""
    for standard_errors in (MARGIN, 0):
        recall = _raised(goal.recall or 1, curve.objects, standard_errors)
        is_precise = curve.precision >= _raised(goal.min_precision or 0, curve.detections, standard_errors)
        if is_precise.any():
            place = _first_with(recall, curve, is_precise)
            if goal.is_met(curve.precision[place], curve.recall[place]):
                return curve.threshold(place)
    is_precise = curve.precision >= min(goal.min_precision or 0, curve.precision.max())
    return curve.threshold(_first_with(goal.recall or 1, curve, is_precise))


def _raised(proportion: float, count: np.ndarray | int, standard_errors: float) -> np.ndarray:
    return proportion + standard_errors * np.sqrt(proportion * (1 - proportion) / count)


def _first_with(recall: np.ndarray | float, curve: Curve, is_allowed: np.ndarray) -> int:
    """The place of the highest allowed threshold with that recall, or with the most that any has."""
    reachable = np.minimum(recall, curve.recall[is_allowed].max())
    return int(np.argmax(is_allowed & (curve.recall >= reachable)))


def measure_thresholds(
    card: ModelCard, curves: Mapping[str, Curve], goal: Goal, given: Mapping[str, float]
) -> list[ClassThreshold]:
    """The card's thresholds. The goal does not apply to the classes that were `given` their own."""
    rows = []
    for (_, name), conf in zip(card.classes, card.thresholds.of(card.classes), strict=True):
        if name not in curves:
            rows.append(ClassThreshold(name, conf, boxes=0, precision=None, recall=None, reached=None))
            continue
        measured = curves[name].at(conf)
        precision, recall = measured["precision"], measured["recall"]
        reached = goal.is_met(precision, recall) if any(goal) and name not in given else None
        rows.append(ClassThreshold(name, conf, curves[name].objects, precision, recall, reached))
    return rows


def warn_of_shortfalls(rows: Sequence[ClassThreshold], goal: Goal, given: Mapping[str, float]) -> None:
    for row in rows:
        if row.reached is False:
            log.warning(f"{row.name} cannot reach {goal}. {_nearest(row, goal)}")
    if absent := [row.name for row in rows if not row.boxes and row.name not in given]:
        log.warning(f"The data has no boxes of {some(absent)}, so the thresholds of those classes stay as they were.")
    if rare := [row.name for row in rows if row.reached and (row.recall or 0) * row.boxes < MIN_CLASS_BOXES]:
        log.warning(f"With under {MIN_CLASS_BOXES} objects found, {some(rare)} may well miss {goal} on other images.")


def _nearest(row: ClassThreshold, goal: Goal) -> str:
    if not row.recall:
        return f"It finds none of its {row.boxes:,} boxes, so it keeps its usual threshold."
    remedy = "--conf NAME=X overrides that." if goal.min_precision else "--min-precision limits its false alarms."
    return f"The nearest is stored, with a recall of {row.recall:.3f} and a precision of {row.precision:.3f}. {remedy}"
