"""Each setting is decided once, and the plan says by what."""

import json
from pathlib import Path

import pytest
import yaml

import detector
from detector.api import settle
from detector.config.settings import TrainSettings
from detector.errors import RunError
from detector.training.planning import data_rules
from detector.training.prepare import prepare
from tests.support import MINI, QUICK, flags, network, planned, save, study

SHORT = QUICK | {"model": MINI, "epochs": 1}


def plan_of(**given):
    return prepare(settle(TrainSettings, given)).record.plan


@pytest.fixture
def one_branch():
    Path("one.yaml").write_text(json.dumps({"base": str(MINI), "head": {"one2one": False}}))
    return "one.yaml"


@pytest.fixture
def upending(monkeypatch):
    """A new rule, which records its calls. Nothing but the table knows of it."""
    calls = []
    monkeypatch.setitem(data_rules.RULES, "flipud", lambda run: calls.append(run) or (0.25, "Seen\nfrom above."))
    return calls


def test_a_dry_run_gives_every_source_and_writes_nothing(cli, few, upending):
    save(network(MINI), Path("w.safetensors"), imgsz=96)
    Path("run.yaml").write_text("epochs: 7\nshift: 0.2\n")
    files = set(Path().rglob("*"))
    result = cli("train", *flags(data=few, weights="w.safetensors", config="run.yaml", epochs=3), "--dry-run", "--json")
    plan = result.json["plan"]
    found = {
        name: (plan[name]["value"], plan[name]["source"]) for name in ("epochs", "shift", "imgsz", "flipud", "hue")
    }
    assert found == {
        "epochs": (3, "flag"),
        "shift": (0.2, "config"),
        "imgsz": (96, "weights"),
        "flipud": (0.25, "data"),
        "hue": (0.015, "default"),
    }
    assert all(choice["reason"] for choice in plan.values())
    assert result.json["minutes"] > 0
    assert {file for file in Path().rglob("*") if ".cache" not in file.parts} <= files


def test_a_dry_run_is_refused_as_the_run_would_be(cli, few):
    detector.train(data=few, out="run", **SHORT)
    assert cli("train", *flags(data=few, out="run"), "--dry-run").refused("already holds a run")
    assert cli("train", "--resume", "--out", "run", "--dry-run", "--json").json["plan"]["epochs"]["source"] == "flag"


def test_a_new_rule_reaches_the_recipe_the_messages_and_the_config(cli, few, upending):
    result = cli("train", *flags(data=few, out="run", **SHORT))
    assert len(upending) == 1
    assert "So the run uses --flipud 0.25." in result.err
    assert "--lr" not in result.err
    assert json.loads(Path("run/run.json").read_text())["recipe"]["flipud"] == 0.25
    assert "# From the data. Seen from above.\nflipud: 0.25\n" in Path("run/config.yaml").read_text()
    assert plan_of(data=few, flipud=0.0, **SHORT)["flipud"].value == 0
    assert len(upending) == 1


def test_a_config_repeats_its_run_and_leaves_other_data_its_own_flips(few):
    first = detector.train(data=few, rotate90=0.5, **SHORT)
    again = detector.train(config=first.out / "config.yaml")
    assert again.last.read_bytes() == first.last.read_bytes()
    assert yaml.safe_load((first.out / "config.yaml").read_text())["flip"] is None


def test_a_study_reads_the_data_for_one_plan(few, monkeypatch):
    calls = []
    monkeypatch.setitem(data_rules.RULES, "flip", lambda run: calls.append(run) or (0.0, "Mirrored."))
    study(base={}, other={"attention": {"p3": "se"}}, flipped={"settings": {"flip": 0.5}})
    variants = planned(data=few, model=MINI, imgsz=64).values()
    assert [variant.setup.record.recipe.flip for variant in variants] == [0, 0, 0.5]
    for variant in variants:
        (job,) = variant.jobs
        assert prepare(job.settings, plan=job.plan).record.digest() == job.record
    assert len(calls) == 1


def test_what_the_baseline_sets_is_not_handed_on(few):
    study(turned={"settings": {"rotate90": 0.5, "zoom": 0.1}}, plain={})
    recipes = [variant.setup.record.recipe for variant in planned(data=few, model=MINI, imgsz=64).values()]
    assert [(recipe.rect, recipe.zoom) for recipe in recipes] == [(False, 0.1), (True, 0.5)]


def test_a_study_may_be_a_dict(few, monkeypatch):
    def stop(study, settings):
        raise RunError(study)

    monkeypatch.setattr("detector.commands.ablate.run_study", stop)
    with pytest.raises(RunError) as stopped:
        detector.ablate(study={"model": MINI, "variants": {"base": {}, "calm": {"settings": {"mosaic": 0}}}}, out="out")
    variants = stopped.value.args[0].variants
    assert variants["calm"].settings == {"mosaic": 0}
    assert variants["base"].model == str(MINI)
    with pytest.raises(detector.UserError, match="'variants' or 'factors'"):
        detector.ablate(study={}, out="out")


@pytest.mark.parametrize(
    "contradiction",
    [{"rect": "true", "rotate90": 0.5}, {"one2one_weight": 1, "nms": "true"}, {"one2one_weight": 0, "nms": "false"}],
)
def test_two_flags_that_contradict_are_refused_before_the_data_is_read(cli, contradiction):
    names = flags(**contradiction)[::2]
    assert cli("train", *flags(data="absent", model=MINI, **contradiction)).refused(*names)


def test_a_flag_wins_over_a_config_that_contradicts_it(few):
    Path("run.yaml").write_text("rect: true")
    assert plan_of(data=few, config="run.yaml", rotate90=0.5, **SHORT)["rect"].value is False


def test_a_head_with_one_branch_ignores_the_weight_of_the_other(few, one_branch):
    settings = SHORT | {"data": few, "model": one_branch}
    assert (
        detector.train(**settings, one2one_weight=1).last.read_bytes() == detector.train(**settings).last.read_bytes()
    )


@pytest.mark.parametrize(("weight", "nms"), [(0, True), (0.3, True), (1, False)])
def test_weights_predict_with_a_branch_that_was_trained(few, weight, nms):
    assert plan_of(data=few, one2one_weight=weight, **SHORT)["nms"].value is nms


def test_an_export_that_fails_its_check_gives_status_1_and_keeps_the_weights(cli, few, monkeypatch):
    def failing(_):
        raise RunError("The file differs from the model.")

    monkeypatch.setattr("detector.deploy.export.export", failing)
    result = cli("train", *flags(data=few, out="run", export="true", **SHORT), "--json")
    assert result.status == 1
    assert "differs from the model" in json.loads(result.out)["failures"][0]
    assert json.loads(result.out)["started_from"].startswith("random weights")
    assert Path("run/best.safetensors").exists()
