"""A fine-tuned model keeps the thresholds of the classes that its run did not validate."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import detector
from detector.config.card import Thresholds
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from detector.training.trainer import Trainer
from tests.support import ANNOTATIONS, edit_json

FORMER = {"circle": 0.11, "square": 0.22, "triangle": 0.11}


@pytest.fixture
def weights(learnt, monkeypatch):
    monkeypatch.setattr("detector.evaluation.validation.render", lambda figure: b"")
    checkpoint = load_checkpoint(learnt.weights)
    thresholds = Thresholds(overall=0.11, by_class={"square": 0.22})
    card = checkpoint.card.model_copy(update={"thresholds": thresholds, "trained_on": ""})
    save_checkpoint(Path("w.safetensors"), replace(checkpoint, card=card))
    return "w.safetensors"


def labelling_only(name, data):
    def keep(coco):
        (label,) = [category["id"] for category in coco["categories"] if category["name"] == name]
        coco["annotations"] = [box for box in coco["annotations"] if box["category_id"] == label]

    shutil.copytree(data, name)
    for split in ("train", "valid"):
        edit_json(Path(name, split, ANNOTATIONS), keep)
    return name


def test_through_an_unvalidated_epoch_a_resume_and_a_second_fine_tune(weights, few, monkeypatch):
    save = Trainer._save

    def save_and_stop(trainer):
        save(trainer)
        raise KeyboardInterrupt

    triangles = labelling_only("triangle", few)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save", save_and_stop)
        detector.train(weights=weights, data=triangles, epochs=2, val_every=2, export=False, out="first")
    assert detector.load("first/last.safetensors").thresholds == FORMER

    first = detector.load(detector.train(out="first", resume=True).best).thresholds
    assert first["triangle"] != FORMER["triangle"]
    assert first == FORMER | {"triangle": first["triangle"]}

    circles = labelling_only("circle", few)
    trained = detector.train(weights="first/best.safetensors", data=circles, epochs=1, export=False)
    second = detector.load(trained.best).thresholds
    assert second["circle"] != first["circle"]
    assert second == first | {"circle": second["circle"]}


def test_without_validation_a_new_class_has_the_usual_threshold(weights, data):
    for split in ("train", "valid"):
        edit_json(data / split / ANNOTATIONS, lambda coco: coco["categories"][0].update(name="disc"))
    trained = detector.train(weights=weights, data=data, epochs=1, val_every=0)
    assert detector.load(trained.last).thresholds == {"disc": 0.25, "square": 0.22, "triangle": 0.11}
