"""No threshold hides a class: neither one that the data does not label, nor one that is hard to find."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detector
from benchmarks.compare import CLASSES, make_world
from detector.config.card import ModelCard, Thresholds
from detector.evaluation.assessment import assess_detections
from detector.evaluation.detections import Detections, join
from detector.evaluation.thresholds import choose_thresholds
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.support import ANNOTATIONS, edit_json

FORMER = Thresholds(overall=0.11, by_class={"usual": 0.22})


def chosen(split, detections):
    card = ModelCard(classes=CLASSES, imgsz=(64, 64), thresholds=FORMER)
    return choose_thresholds(assess_detections(split, CLASSES, detections).curves, CLASSES, card)


def exact(split, scores):
    """One detection on each object."""
    objects = split.objects
    return Detections(objects.images, objects.xywh, np.broadcast_to(scores, len(objects.labels)), objects.labels)


def on_background(label, scores):
    count = len(scores)
    return Detections(np.arange(count) % 10, np.tile([900.0, 900, 9, 9], (count, 1)), scores, np.full(count, label))


def test_a_threshold_lies_in_the_gap_between_right_and_wrong_boxes_and_not_at_its_edge():
    split, _ = make_world(0, 50)
    thresholds = chosen(split, join([exact(split, 0.9), exact(split, 0.1)]))
    assert thresholds.of(CLASSES) == pytest.approx([0.5] * 3)


@pytest.mark.parametrize("seed", range(6))
def test_a_class_with_no_boxes_changes_no_threshold_or_f1_and_keeps_its_own(seed):
    split, (detections, _) = make_world(seed, 40)
    absent = seed % 3
    split = replace(split, objects=split.objects.take(split.objects.labels != absent))
    without = detections.take(detections.labels != absent)
    assert chosen(split, detections) == chosen(split, without)
    assert chosen(split, detections).of(CLASSES)[absent] == FORMER.of(CLASSES)[absent]
    scores, reference = (assess_detections(split, CLASSES, rows).scores for rows in (detections, without))
    assert (scores.best_f1, scores.precision, scores.conf) == (reference.best_f1, reference.precision, reference.conf)
    assert scores.per_class[absent].f1 is None


@pytest.mark.parametrize("seed", range(12))
def test_a_hard_class_keeps_most_of_its_best_f1_whether_it_is_common_or_rare(seed):
    random = np.random.default_rng(seed)
    split, _ = make_world(seed, [20, 60, 300][seed % 3])
    hard = seed // 4
    is_hard = split.objects.labels == hard
    highest = random.uniform(0.05, 0.4)
    right = exact(split, np.where(is_hard, highest, 1) * random.uniform(0.6, 1, len(is_hard)))
    wrong = on_background(hard, highest * random.uniform(0.6, 1, 2 * is_hard.sum()))
    clutter = on_background((hard + 1) % 3, random.uniform(0.4, 0.6, len(is_hard)))
    threshold = chosen(split, join([right, wrong, clutter])).of(CLASSES)[hard]

    def f1(conf):
        hits = (right.scores[is_hard] >= conf).sum()
        return 2 * hits / (hits + (wrong.scores >= conf).sum() + is_hard.sum())

    assert f1(threshold) >= 0.7 * max(map(f1, right.scores[is_hard]))


def test_a_class_that_the_model_cannot_find_lets_no_flood_of_false_alarms_through():
    split, _ = make_world(0, 300)
    right = exact(split, np.where(split.objects.labels == 2, 0.002, 0.9))
    flood = on_background(2, np.linspace(0.003, 0.1, 3000))
    thresholds = chosen(split, join([right, flood]))
    assert thresholds.of(CLASSES)[2] == thresholds.overall


def test_a_single_box_among_false_alarms_is_too_little_to_lower_a_threshold():
    split, _ = make_world(0, 30)
    labels = split.objects.labels
    is_kept = labels != 2
    is_kept[labels.argmax()] = True
    split = replace(split, objects=split.objects.take(is_kept))
    right = exact(split, np.where(split.objects.labels == 2, 0.01, 0.9))
    thresholds = chosen(split, join([right, on_background(2, np.linspace(0.02, 0.1, 8))]))
    assert thresholds.of(CLASSES)[2] == thresholds.overall


def test_a_model_that_finds_nothing_keeps_its_thresholds():
    split, _ = make_world(0, 30)
    assert chosen(split, on_background(0, np.array([0.9]))) == FORMER


@pytest.fixture
def weights(learnt):
    checkpoint = load_checkpoint(learnt.weights)
    thresholds = Thresholds(overall=0.11, by_class={"square": 0.22})
    card = checkpoint.card.model_copy(update={"thresholds": thresholds, "trained_on": ""})
    save_checkpoint(Path("w.safetensors"), replace(checkpoint, card=card))
    return "w.safetensors"


def labelling(learnt, labelled, unlisted=None):
    """The validation images of `learnt`, with the boxes of only some classes."""

    def keep(coco):
        ids = [category["id"] for category in coco["categories"] if category["name"] in labelled]
        coco["annotations"] = [box for box in coco["annotations"] if box["category_id"] in ids]
        coco["categories"] = [category for category in coco["categories"] if category["name"] != unlisted]

    shutil.copytree(learnt.data / "valid", "new/valid")
    edit_json(Path("new/valid", ANNOTATIONS), keep)
    return "new"


def test_export_keeps_the_thresholds_of_classes_that_the_data_does_not_label_or_list(learnt, weights):
    exported = detector.export(weights=weights, data=labelling(learnt, ["triangle"], unlisted="circle"))
    thresholds = detector.load(exported.file).thresholds
    assert thresholds == {"circle": 0.11, "square": 0.22, "triangle": exported.conf}
    assert exported.conf != 0.11


@pytest.mark.parametrize("conf", [None, 0.05])
def test_val_on_images_with_no_objects_counts_what_predict_finds_there(learnt, weights, conf):
    scores = detector.validate(weights=weights, data=labelling(learnt, []), conf=conf, out="out")
    found = [box.name for result in detector.load(weights).predict("new/valid", conf) for box in result.detections]
    assert scores.false_alarms == len(found) > 0
    assert [row.false_alarms for row in scores.per_class] == [found.count(row.name) for row in scores.per_class]
    assert (scores.precision, scores.recall, scores.f1) == (None, None, None)
    assert json.loads(Path("out/errors.json").read_text())["totals"]["false"] == len(found)
