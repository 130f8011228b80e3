"""Thresholds for a recall or a precision, on made-up detections of one class."""

import numpy as np
import pytest

from detector.config.card import ModelCard, Thresholds
from detector.evaluation.goals import Goal, measure_thresholds, thresholds_for, warn_of_shortfalls, with_conf
from detector.evaluation.thresholds import Curve
from tests.support import CLASSES


def draw(random, objects, found=1.0, false_alarms=3):
    """The scores of a detector's right and wrong detections."""
    return random.beta(3, 2, round(found * objects)), random.beta(1, 6, false_alarms * objects)


def curve_of(right, wrong, objects):
    scores = np.concatenate([right, wrong])
    order = np.argsort(-scores)
    hits = (order < len(right)).cumsum()
    return Curve(scores[order], hits / np.arange(1, len(scores) + 1), hits / objects, objects)


def counted(right, wrong, objects, conf):
    """Precision and recall, by their definitions."""
    hits = np.sum(right >= conf)
    return hits / max(hits + np.sum(wrong >= conf), 1), hits / objects


def threshold(goal, right, wrong, objects):
    return thresholds_for(goal, {"circle": curve_of(right, wrong, objects)})["circle"]


@pytest.mark.parametrize("goal", [Goal(0.9), Goal(0.5), Goal(1), Goal(None, 0.9), Goal(None, 1), Goal(0.8, 0.8)])
def test_a_goal_is_met_whenever_any_threshold_meets_it(goal):
    random = np.random.default_rng(0)
    for _ in range(50):
        objects = int(random.integers(2, 60))
        sample = *draw(random, objects, found=random.choice([0.7, 0.9, 1])), objects
        is_reachable = any(goal.is_met(*counted(*sample, conf)) for conf in sample[0])
        assert goal.is_met(*counted(*sample, threshold(goal, *sample))) == is_reachable


@pytest.mark.parametrize("goal", [Goal(0.9), Goal(None, 0.9)])
def test_a_goal_mostly_holds_on_other_images_and_is_not_overshot(goal):
    random = np.random.default_rng(0)
    others = draw(random, 20_000)
    results = np.array([counted(*others, 20_000, threshold(goal, *draw(random, 200), 200)) for _ in range(100)])
    assert np.mean([goal.is_met(*result) for result in results]) > 0.8
    assert results[:, 1 if goal.recall else 0].mean() < 0.94


def test_a_recall_out_of_reach_gets_the_most_recall_with_no_needless_false_alarm():
    right, wrong = np.array([0.9, 0.5]), np.array([0.7, 0.3, 0.1])
    assert threshold(Goal(0.9), right, wrong, 4) == pytest.approx(0.4)


def test_precision_wins_where_the_two_conflict():
    right, wrong = np.array([0.9, 0.8, 0.2]), np.array([0.6, 0.5, 0.4])
    assert threshold(Goal(0.9, 0.9), right, wrong, 3) == pytest.approx(0.7)


def test_each_class_that_falls_short_is_named_with_what_it_reaches(caplog):
    goal = Goal(0.9)
    curves = {
        "circle": curve_of(np.array([0.9, 0.5]), np.array([0.7, 0.3]), 4),
        "square": curve_of(np.array([]), np.array([0.7]), 2),
    }
    card = ModelCard(classes=CLASSES, imgsz=(64, 64), thresholds=Thresholds(by_class=thresholds_for(goal, curves)))
    rows = measure_thresholds(card, curves, goal, {})
    warn_of_shortfalls(rows, goal, {})
    assert [(row.conf, row.reached) for row in rows] == [(0.4, False), (0.25, False), (0.25, None)]
    assert "circle cannot reach a recall of 0.9" in caplog.messages[0]
    assert "a recall of 0.500 and a precision of 0.667" in caplog.messages[0]
    assert "finds none of its 2 boxes" in caplog.messages[1]
    assert "no boxes of triangle" in caplog.messages[2]


def test_one_threshold_for_all_replaces_those_of_single_classes():
    stored = Thresholds(overall=0.3, by_class={"circle": 0.1, "square": 0.2})
    assert with_conf(stored, {"square": 0.6}).of(CLASSES) == [0.1, 0.6, 0.3]
    assert with_conf(stored, {"": 0.5, "square": 0.6}).of(CLASSES) == [0.5, 0.6, 0.5]
