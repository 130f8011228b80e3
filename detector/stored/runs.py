"""A run's folder: what it holds, and whether a command may continue it."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field
from pydantic_core import to_jsonable_python
from torch import Tensor

from detector.config.card import CardFlags
from detector.config.recipe import Recipe
from detector.config.schema import Schema, parse
from detector.config.settings import DEMOS, TrainSettings, as_list
from detector.config.yaml_files import dump_yaml
from detector.errors import UserError, brief, check_format
from detector.model.spec import Architecture
from detector.runtime.files import read_json, write, write_json
from detector.stored.checkpoint import read_tensors, write_tensors
from detector.stored.migrations.models import RESUME
from detector.stored.migrations.runs import upgrade

FORMAT = 2  # of run.json
# These change where a run lies or how fast it goes, and never its result.
FREE = frozenset({"workers", "cache", "out", "resume", "config", "plugin", "export", "logger"})
# These name files, so they are compared by what the files hold.
BY_CONTENT = frozenset({"data", "weights", "model", "attention", "scale", "teacher", "unlabelled"})

Metrics = dict[str, Any]


@dataclass(frozen=True)
class RunRecord:
    """What `run.json` holds: all that fixes the run's result."""

    settings: dict[str, Any]  # with the fitted values filled in
    architecture: Architecture
    recipe: Recipe
    data: str  # its fingerprint
    weights: str | None  # the digest of the file that it started from
    processes: int
    teaching: str | None = None  # the fingerprint of the teacher and of any unlabelled images
    videos: str | None = None  # the fingerprint of the frames' order, where the model depends on it
    format: int = field(default=FORMAT, compare=False)  # of the file that it was read from

    def as_json(self) -> dict[str, Any]:
        return to_jsonable_python(self) | {"format": FORMAT}

    def digest(self) -> str:
        """Of all that decides the result, but for the seed, the device and the code."""
        settings = {key: self.settings[key] for key in self.settings.keys() - FREE - BY_CONTENT - {"seed", "device"}}
        rest = self.as_json() | {"settings": sorted(settings.items())}
        return hashlib.sha256(json.dumps(rest).encode()).hexdigest()

    def gives_the_same_as(self, other: "RunRecord") -> bool:
        """Whether the two would end with the same weights, given one seed and one kind of device."""
        keys = self.settings.keys() - FREE - BY_CONTENT - {"seed", "device"}
        same_settings = all(self.settings.get(key) == other.settings.get(key) for key in keys)
        return same_settings and replace(self, settings={}) == replace(other, settings={})


@dataclass(frozen=True)
class Progress:
    """The state after the last whole epoch."""

    tensors: Mapping[str, Tensor]
    history: list[Metrics]
    lr_scales: dict[str, float]  # for the parameters that were pretrained
    frozen: list[str]


class _Row(Schema):
    model_config = ConfigDict(extra="allow", allow_inf_nan=True)
    epoch: int
    skipped_steps: int
    ap: float = 0


class _ProgressHeader(Schema):
    history: list[_Row] = Field(min_length=1)
    lr_scales: dict[str, float]
    frozen: list[str]


def plain_settings(settings: TrainSettings) -> dict[str, Any]:
    """As JSON values, with paths that hold from any working folder."""
    values = json.loads(json.dumps(dict(settings), default=str))
    for key in ("data", "weights", "model", "teacher", "unlabelled"):  # a name that is no file is a shipped one
        if values[key] not in (None, "dinov2", *DEMOS) and os.path.exists(path := os.path.expanduser(values[key])):
            values[key] = os.path.abspath(path)
    values["plugin"] = [os.path.abspath(path) for path in as_list(settings.plugin)]
    return {key: value for key, value in values.items() if key not in ("config", "resume", "out")}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.last, self.best = path / "last.safetensors", path / "best.safetensors"
        self._record, self._progress = path / "run.json", path / "resume.safetensors"

    def holds_run(self) -> bool:
        return self._record.exists() or self.holds_results()

    def holds_results(self) -> bool:
        """A run that failed in its first epoch has none, so another may take its place."""
        return any(file.exists() for file in (self._progress, self.last, self.best))

    def has_progress(self) -> bool:
        return self._progress.exists()

    def read_record(self) -> RunRecord | None:
        if not self._record.exists():
            return None
        stored = read_json(self._record, "The run's record")
        found = check_format(stored, FORMAT, self._record)
        try:
            stored = upgrade(stored) if found == 1 else stored
            parts = {"architecture": Architecture(**stored["architecture"]), "recipe": Recipe(**stored["recipe"])}
            record = RunRecord(**stored | parts)
            TrainSettings(**record.settings)
            missing = (
                TrainSettings.model_fields.keys()
                - record.settings.keys()
                - {"config", "resume", "out", *CardFlags.model_fields}
            )
            if missing or len(record.recipe.imgsz_schedule) != record.recipe.epochs:
                raise ValueError
            return replace(record, format=found)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(f"{self._record} is damaged. Restore it, or start a new run from its weights.") from None

    def write_record(self, record: RunRecord) -> None:
        write_json(self._record, record.as_json())
        write(self.path / "config.yaml", dump_yaml(record.settings))

    def read_history(self) -> list[Metrics]:
        """Each epoch's row, or none where the file is missing or damaged."""
        try:
            return [json.loads(line) for line in (self.path / "metrics.jsonl").read_bytes().splitlines()]
        except (OSError, ValueError):
            return []

    def read_progress(self) -> Progress:
        stored = RESUME.upgrade(read_tensors(self._progress), self._progress)
        tensors = stored.pop("tensors")
        header = parse(_ProgressHeader, stored, f"{self._progress} is damaged, so start a new run from the weights")
        return Progress(tensors, stored["history"], header.lr_scales, header.frozen)

    def write_progress(self, progress: Progress) -> None:
        """Written after the epoch's other files. If a kill comes between, the epoch is done again, and they with it."""
        write(self.path / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in progress.history))
        header = {"history": progress.history, "lr_scales": progress.lr_scales, "frozen": progress.frozen}
        write_tensors(self._progress, progress.tensors, RESUME.stamp(header))

    def refuse_change(self, what: str) -> UserError:
        return UserError(
            f"{self.path} cannot resume: {what}. Resume with --out alone, or start anew in another folder."
        )

    def check_settings(self, record: RunRecord, given: TrainSettings) -> None:
        asked = plain_settings(given)
        kinds = {re.sub(r"^(cuda:)?\d+$", "cuda", str(values["device"])) for values in (asked, record.settings)}
        if len(kinds - {"auto"}) < 2:  # another GPU of the machine is no change
            asked["device"] = None
        changes = [
            f"--{key.replace('_', '-')} was {brief(record.settings[key])} and is now {brief(asked[key])}"
            for key in sorted(given.model_fields_set - FREE - BY_CONTENT)
            if asked[key] is not None and str(asked[key]) != str(record.settings.get(key, asked[key]))
        ]
        if changes:
            raise self.refuse_change("; ".join(changes))
