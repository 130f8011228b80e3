"""Runs on several sources, and on classes that were renamed."""

import shutil
from pathlib import Path

import pytest
import torch

import detector
from detector.config.settings import TrainSettings
from detector.data import audit
from detector.model.head import ClassOutput
from detector.stored.checkpoint import load_checkpoint
from detector.training.prepare import prepare
from tests.data.writers import batch, zipped
from tests.support import TINY, interrupt

RUN = {"model": TINY, "imgsz": 64, "epochs": 2, "batch": 4, "export": False}


def write_batch(folder, names, form, count=6):
    boxes = [[(name, 5 + 9 * number, 40 * row, 20, 30) for row, name in enumerate(names)] for number in range(count)]
    return batch(folder, {f"{Path(folder).name}{number}": own for number, own in enumerate(boxes)}, form, names)


def test_a_run_resumes_after_its_sources_have_moved_and_its_weights_store_the_mapping(cli, monkeypatch):
    sources = [
        write_batch("old/a", ["cat", "dog"], "yolo"),
        zipped(write_batch("old/b", ["hound"], "voc")),
        write_batch("old/c", [], "none"),
    ]
    whole = detector.train(data=sources, rename={"hound": "dog"}, out="whole", **RUN)
    scores = cli("val", "--weights", whole.best, "--json").json
    assert [row["name"] for row in scores["per_class"]] == ["cat", "dog"]
    assert scores["images"] == whole.scores.images == 3

    interrupt(monkeypatch, at=5)
    with pytest.raises(KeyboardInterrupt):
        detector.train(data=sources, rename={"hound": "dog"}, out="run", **RUN)
    Path("old").rename("new")
    shutil.rmtree(".cache")
    resume = ["train", "--resume", "--out", "run", "--data", "new/a", "new/b.zip"]
    assert cli(*resume).refused("other images or labels")
    assert cli(*resume, "new/c", "--rename", "hound=cat").refused("--rename was")
    assert cli(*resume, "new/c").status == 0
    torch.testing.assert_close(
        load_checkpoint(Path("run/last.safetensors")).tensors, load_checkpoint(whole.last).tensors, rtol=0, atol=0
    )


def test_fine_tuning_keeps_a_class_in_another_spelling_and_renames_as_the_weights_did():
    write_batch("first", ["person", "hound"], "voc")
    run = detector.train(data="first", rename=["hound=dog"], classes=["person", "dog"], **RUN | {"epochs": 1})
    write_batch("second", ["Person", "hound"], "voc")
    write_batch("third", ["cow"], "voc")
    setup = prepare(TrainSettings(data=["second", "third"], weights=run.best))
    card = setup.record.card
    assert [category.name for category in card.classes] == ["Person", "dog", "cow"]
    name = min(setup.model.parameters_of(ClassOutput))
    assert torch.equal(setup.model.state_dict()[name][:2], load_checkpoint(run.best).tensors[name].flip(0))


def test_a_dry_run_of_large_data_decodes_a_sample_and_plans_the_same(monkeypatch):
    write_batch("set", ["cat"], "voc", count=9)
    settings = {"data": "set", "model": TINY, "imgsz": 64, "epochs": 1, "batch": 2, "dry_run": True}
    whole = detector.train(**settings)
    monkeypatch.setattr(audit, "SAMPLED_ABOVE", 8)
    monkeypatch.setattr(audit, "SAMPLE", 3)
    sampled = detector.train(**settings)
    assert whole.decoded is None
    assert sampled.decoded == 3
    assert sampled.plan == whole.plan
    assert prepare(TrainSettings(**settings | {"dry_run": False})).dataset.splits["train"].images.pixel_digests.all()
