"""Variants differ only as the study says, and none is scored on what it has seen without the report's saying so."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.ablation.changes import find_changes
from detector.ablation.plan import used_settings
from detector.config.plan import Choice
from detector.data.dataset import open_split
from detector.data.splitting.lineage import remember
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from detector.stored.studies import StudyFolder
from tests.support import MINI, flags, network, planned, save, study


def weights(name, images=None, **options):
    """Weights of the mini model, as if they had been trained on `images`."""
    checkpoint = load_checkpoint(save(network(MINI), Path(name)))
    card = checkpoint.card.with_options(**options)
    card = card.model_copy(update={"trained_on": "" if images is None else remember("", images)})
    save_checkpoint(Path(name), replace(checkpoint, card=card))
    return name


@pytest.mark.parametrize("role", ["weights", "teacher"])
def test_no_variant_is_scored_on_a_hold_out_that_one_has_seen(data, role):
    def held_out():
        variants = planned(data=data / "train", model=MINI, imgsz=64).values()
        return [variant.setup.dataset.splits["val"].images for variant in variants]

    study(base={}, other={})
    usual, _ = held_out()
    study(base={}, other={"settings": {role: weights("seen.safetensors", usual)}})
    base, other = held_out()
    assert (
        len(base.digests)
        and np.array_equal(base.digests, other.digests)
        and not np.isin(base.digests, usual.digests).any()
    )


def test_folds_of_what_a_variant_has_seen_are_refused(cli, quick):
    seen = weights("seen.safetensors", open_split(quick["data"], "train")[0].images)
    file = study(base={}, other={"settings": {"weights": seen}})
    assert cli("ablate", *flags(study=file, folds=2, **quick)).refused("--folds", "trained on")
    assert not Path("out").exists()


def test_the_leaking_share_stands_in_every_form(cli, quick, no_extras):
    shutil.copy(quick["data"] / "train/0001.png", quick["data"] / "valid/0001.png")
    seen = weights("seen.safetensors", open_split(quick["data"], "val")[0].images)
    command = ["ablate", *flags(study=study(base={}, other={"settings": {"weights": seen}}), **quick)]
    report = cli(*command, "--json").json
    assert [row["leak_share"] for row in report["variants"]] == [0.2, 1] and report["leak_share"] == 1
    with open("out/report.csv", encoding="utf-8-sig") as file:
        assert [float(row["leak_share"]) for row in csv.DictReader(file)] == [0.2, 1]
    pages = [Path(f"out/report.{suffix}").read_text() for suffix in ("md", "html", "tex")]
    for text in (cli(*command).out, *pages):
        assert "20.0%" in text.replace("\\%", "%") and "leaked to other" in text


def test_what_one_variant_inherits_is_no_second_difference(few):
    inherited = {"tile": 64, "max_det": 700, "iou": 0.3, "nms": False, "rect": False}
    study(
        base={}, trained={"settings": {"weights": weights("w.safetensors", **inherited)}}, hot={"settings": {"lr": 1}}
    )
    base, trained, hot = (variant.setup for variant in planned(data=few, model=MINI).values())
    shared = {"imgsz": 256, "tile": 0, "max_det": 700, "iou": 0.6, "nms": True, "rect": True, "progressive": False}
    assert shared.items() <= used_settings(base).items() and shared.items() <= used_settings(trained).items()
    assert find_changes(base, trained, ["weights"]).changed == ["weights from none to w.safetensors"]
    assert any(text.startswith("adam_lr from") for text in find_changes(base, hot, ["lr"]).refitted)


def test_variants_share_the_post_processing_that_has_no_flag(few, caplog):
    stored = weights("w.safetensors", voters=0, multi_label=False)
    study(base={}, trained={"settings": {"weights": stored}})
    with caplog.at_level("INFO", logger="detector"):
        base, trained = (variant.setup for variant in planned(data=few, model=MINI).values())
    assert trained.card.options == base.card.options
    assert "--voters" not in caplog.text


def test_what_a_variant_sets_stays_its_own(few):
    study(base={}, tiled={"settings": {"tile": 64}}, small={"settings": {"imgsz": 64, "flip": 0.1}})
    fitted = [used_settings(variant.setup) for variant in planned(data=few, model=MINI, imgsz=96).values()]
    assert [(run["tile"], run["imgsz"], run["flip"]) for run in fitted] == [(0, 96, 0.5), (64, 96, 0.5), (0, 64, 0.1)]


class Stopped(Exception):
    pass


@pytest.fixture
def default_start(monkeypatch, data):
    """Runs a study as far as its training, where the COCO start is or is not to be had. Gives the variants' models."""

    def stop(planned, *_):
        raise Stopped(planned)

    def call(available, **settings):
        monkeypatch.setattr("detector.ablation.plan.default_model", lambda *_: Choice(available, "default", ""))
        with pytest.raises(Stopped) as stopped:
            detector.ablate(**{"study": "study.yaml", "data": data, "out": "out"} | settings)
        return stopped.value.args[0]

    monkeypatch.setattr("detector.ablation.run.plan", lambda study, *_: [row.model for row in study.variants.values()])
    monkeypatch.setattr("detector.ablation.run.waiting_jobs", stop)
    study(base={}, other={"attention": {"p3": None}})
    return call


@pytest.mark.parametrize(("first", "later"), [("pretrained", "default"), ("default", "pretrained")])
def test_a_study_decides_its_start_once(default_start, first, later):
    assert default_start(first) == default_start(later) == [first] * 2
    assert default_start(later, out="another") == [later] * 2
    with pytest.raises(detector.UserError, match="Another process"):
        StudyFolder(Path("out")).begin(later)


def test_a_named_model_is_not_compared_with_a_start_that_nobody_named(default_start):
    assert default_start("pretrained", model="plain", out="named") == ["plain"] * 2
    assert default_start("pretrained", weights="none", out="scratch") == [None] * 2
    study(base={}, other={"model": "plain"})
    assert [Path(model).stem for model in default_start("pretrained")] == ["default", "plain"]
