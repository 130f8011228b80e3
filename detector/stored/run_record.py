"""What `run.json` holds: all that fixes a run's result, and where each setting came from."""

import hashlib
import json
import os
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveInt
from pydantic_core import to_jsonable_python

from detector.config.card import ModelCard
from detector.config.plan import Choice
from detector.config.recipe import Recipe
from detector.config.schema import Schema, flag_of
from detector.config.settings import BUDGETS, DEMOS, NOT_STORED, TrainSettings, as_list
from detector.config.yaml_files import dump_yaml
from detector.data.resume import DataRecord
from detector.errors import brief
from detector.model.spec import Architecture
from detector.runtime.console import printable

# These change where a run lies or how fast it goes, and never its result.
FREE = frozenset({*NOT_STORED, "workers", "cache", "plugin", "export", "logger"} - {*BUDGETS})
# These name files, so they are compared by what the files hold.
BY_CONTENT = frozenset({"data", "weights", "model", "attention", "scale", "teacher", "unlabelled"})


def plain_settings(settings: TrainSettings) -> dict[str, Any]:
    """As JSON values, with paths that hold from any working folder."""
    values = json.loads(json.dumps(dict(settings), default=str))
    for key in ("data", "weights", "model", "teacher", "unlabelled"):
        named = values[key]
        values[key] = list(map(_absolute, named)) if isinstance(named, list) else _absolute(named)
    values["plugin"] = [os.path.abspath(path) for path in as_list(settings.plugin)]
    return {key: value for key, value in values.items() if key not in NOT_STORED}


def _absolute(name: str | None) -> str | None:
    """A name that is no file is a shipped one."""
    if name is None or name in ("none", "dinov2", *DEMOS):
        return name
    path = os.path.expanduser(name)
    return os.path.abspath(path) if os.path.exists(path) else name


def stored_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's settings, checked, with any that it does not state at its default."""
    if not {"data", "device", "seed"} <= stored.keys():
        raise ValueError("settings are missing")
    TrainSettings(**stored)
    return plain_settings(TrainSettings()) | stored


class RunRecord(Schema):
    settings: Annotated[dict[str, Any], BeforeValidator(stored_settings)]  # as in config.yaml
    plan: dict[str, Choice] = {}
    started_from: str = ""  # its first weights, in words
    architecture: Architecture
    recipe: Recipe
    card: ModelCard  # which its weights store
    data: DataRecord
    weights: str | None = None  # the digest of the file that it started from
    teacher: str | None = None  # the same of the teacher, or its name
    kept_classes: list[int] = []  # which the pretrained weights know, and the data has no boxes of
    processes: PositiveInt

    def digest(self) -> str:
        """Of all that decides the result, but for the seed, the device and the code."""
        deciding = self.settings.keys() - FREE - BY_CONTENT - {"seed", "device"}
        left_out: Any = {"plan": True, "started_from": True, "card": {"trained_on"}}
        content = self.model_dump(mode="json", exclude=left_out)
        content["settings"] = {key: self.settings[key] for key in sorted(deciding)}
        content["data"] = self.data.fingerprints
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def config_yaml(self) -> str:
        """The settings, with the reason above each that the weights or the data decided."""
        entries = []
        for name, value in self.settings.items():
            choice = self.plan.get(name)
            if choice and choice.source in ("weights", "data") and value is not None:
                reason = printable(" ".join(choice.reason.split())).encode(errors="replace").decode()
                entries.append(f"# From the {choice.source}. {reason}\n")
            entries.append(dump_yaml({name: value}))
        return "".join(entries)

    def changes_in(self, given: TrainSettings) -> list[str]:
        """Each setting of a command that the run does not use, in words. Files and the device are not compared."""
        asked = plain_settings(given)
        changes = []
        for key in sorted(given.model_fields_set - FREE - BY_CONTENT - {"device", *BUDGETS}):
            used = self._value_of(key)
            if asked[key] is not None and asked[key] != used:
                changes.append(f"{flag_of(key)} was {brief(used)} and is now {brief(asked[key])}")
        return changes

    def _value_of(self, setting: str) -> Any:
        """What the run uses, be it given, inherited or automatic."""
        used = self.card.options | dict(self.recipe)
        given = self.settings[setting]
        return to_jsonable_python(used.get(setting)) if given is None else given
