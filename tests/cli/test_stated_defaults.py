"""The defaults that the help states, against those that the commands use."""

import re

import pytest

import detector
from detector.ablation.search.candidates import list_candidates
from detector.ablation.search.sharing import MOST_RUNS
from detector.ablation.study import USUAL_RUNS
from detector.cli.commands import COMMANDS
from detector.config.plan import shown
from detector.config.settings import description_of
from detector.model.attention import KINDS
from detector.weights.families.family import FineTuning
from tests.support import MINI, network


def stated(command, key):
    description = description_of(COMMANDS[command].settings.model_fields[key])
    defaults = re.findall(r"\(default: (.*?)\)", description)
    assert len(defaults) <= 1
    return defaults[0] if defaults else None


def leading_value(text):
    """Where a default opens with a number, true, false or none. Any exceptions follow it."""
    found = re.match(r"([\d.]+( [\d.]+)?|true|false|none)(?=,| from| for| on|$)", text or "")
    return found and found[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_plain_default_is_the_one_that_is_stated(command):
    for key, field in COMMANDS[command].settings.model_fields.items():
        if not field.is_required() and field.default not in (None, (), {}):
            assert stated(command, key).startswith(shown(field.default)), key


def test_a_short_run_from_scratch_has_the_values_that_are_stated(few, monkeypatch):
    monkeypatch.setattr("detector.training.run.estimate_seconds", lambda *_: 0)
    plan = detector.train(data=few, model=MINI, imgsz=64, epochs=8, device="cpu", dry_run=True).plan
    keys = plan.keys() & COMMANDS["train"].settings.model_fields.keys() - {"epochs"}
    promised = {key: leading_value(stated("train", key)) for key in keys}
    # The loader decides these two itself, and the plan holds None.
    promised = {key: value for key, value in promised.items() if value and key not in ("workers", "cache")}
    assert len(promised) > 45
    assert {key: shown(plan[key].value) for key in promised} == promised


def test_a_default_that_fine_tuning_changes_says_so():
    for key in FineTuning._fields:
        assert "pretrained weights" in stated("train", key)


def test_the_defaults_of_studies_are_stated():
    tried = {candidate.kind for candidate in list_candidates(network(MINI), nodes=None, kinds=None)}
    assert set(re.split(", | and ", stated("search", "kinds").removeprefix("all but "))) == KINDS.keys() - tried
    assert f"up to {MOST_RUNS} on a CPU" in stated("search", "runs_per_device")
    assert f"about {USUAL_RUNS} runs" in stated("ablate", "seeds")
