"""A run's folder: read and write the files that it holds."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field
from torch import Tensor

from detector.config.schema import Schema, parse
from detector.config.settings import Sources
from detector.errors import UserError
from detector.runtime.files import json_text, read_json
from detector.runtime.outputs import OutputFolder, OutputKind
from detector.stored.checkpoint import Checkpoint, read_tensors, save_checkpoint, write_tensors
from detector.stored.migrations.models import RESUME
from detector.stored.migrations.runs import RUN, completed
from detector.stored.run_record import RunRecord, stored_settings
from detector.stored.versions import Header

log = logging.getLogger(__name__)

_RECORD = "run.json"
_LAST = "last.safetensors"
_BEST = "best.safetensors"
_PROGRESS = "resume.safetensors"
_METRICS = "metrics.jsonl"

Metrics = dict[str, Any]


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


class RunFolder:
    """The record, the weights and the resume state need their names. Any other file makes way for a user's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last = path / _LAST
        self.best = path / _BEST
        self._record = path / _RECORD
        self._progress = path / _PROGRESS

    @cached_property
    def outputs(self) -> OutputFolder:
        """First used once the folder is held, when no other run can be adding to its manifest."""
        return OutputFolder(self.path, OutputKind.RUN)

    def holds_results(self) -> bool:
        """A run that failed in its first epoch has none, so another may take its place."""
        return self.has_progress() or bool(self._saved_weights())

    def has_progress(self) -> bool:
        return self._progress.exists()

    def _saved_weights(self) -> list[Path]:
        return [file for file in (self.last, self.best) if file.exists()]

    def read_settings(self) -> dict[str, Any] | None:
        if not self._record.exists():
            return None
        with self._reporting_damage():
            return stored_settings(self._read_header()["settings"])

    def read_record(self, data: Sources | None = None) -> RunRecord | None:
        """A migration may have to open the run's data. `data` is where that now lies, if it has moved."""
        if not self._record.exists():
            return None
        header = self._read_header()
        with self._reporting_damage():
            data = data or header["settings"]["data"]
        header = completed(header, self._saved_weights(), data)
        with self._reporting_damage():
            return RunRecord(**header)

    def _read_header(self) -> Header:
        return RUN.upgrade(read_json(self._record, "The run's record"), self._record)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UserError(f"{self._record} is damaged. Restore it, or start a new run from its weights.") from None

    def read_history(self) -> list[Metrics]:
        """Each epoch's row, or none where the file is missing or damaged."""
        try:
            return [json.loads(line) for line in (self.path / _METRICS).read_bytes().splitlines()]
        except (OSError, ValueError):
            return []

    def read_progress(self) -> Progress:
        stored = RESUME.upgrade(read_tensors(self._progress), self._progress)
        tensors = stored.pop("tensors")
        header = parse(_ProgressHeader, stored, f"{self._progress} is damaged, so start a new run from the weights")
        return Progress(tensors=tensors, history=stored["history"], lr_scales=header.lr_scales, frozen=header.frozen)

    def claim_files(self, history: list[Metrics]) -> None:
        """Refuse a run that would replace a user's file. `history` is that of the run that is to continue.

        A run's folder may have no manifest, as when it was copied without hidden files. Its record and its resume
        state have then been read as this run's, and they vouch for its weights and for metrics that agree with them.
        """
        with suppress(UserError):  # it is no run's record, which the check reports
            if self.read_settings() is not None:
                self.outputs.record(_RECORD, self._record)
        if self.holds_results() and not self.outputs.holds(_PROGRESS):
            metrics = self.read_history()
            ahead = len(metrics) - len(history)  # by one, after a kill between the two files
            if metrics and ahead in (0, 1) and json.dumps(metrics[: len(history)]) == json.dumps(history):
                self.outputs.record(_METRICS, self.path / _METRICS)
            for file in filter(Path.exists, (self.last, self.best, self._progress)):
                self.outputs.record(file.name, file)
        self.outputs.check(_RECORD, _LAST, _BEST, _PROGRESS)

    def write_record(self, record: RunRecord) -> None:
        self.outputs.write(_RECORD, json_text(RUN.stamp(record.model_dump(mode="json"))))

    def write_config(self, record: RunRecord) -> None:
        self.write_beside("config.yaml", record.config_yaml())

    def write_weights(self, checkpoint: Checkpoint, is_best: bool) -> None:
        with self.outputs.replacing(_LAST) as partial:
            save_checkpoint(partial, checkpoint)
        if is_best:
            self.outputs.write(_BEST, self.last.read_bytes())

    def write_progress(self, progress: Progress) -> None:
        """Written after the epoch's other files. If a kill comes between, the epoch is done again, and they with it."""
        self.write_beside(_METRICS, "".join(json.dumps(row) + "\n" for row in progress.history))
        header = {"history": progress.history, "lr_scales": progress.lr_scales, "frozen": progress.frozen}
        with self.outputs.replacing(_PROGRESS) as partial:
            write_tensors(partial, progress.tensors, RESUME.stamp(header))

    def write_beside(self, name: str, content: str | bytes) -> None:
        self.outputs.write(self.free_path(name).name, content)

    def free_path(self, name: str) -> Path:
        """Where to write a file, so that a user's of that name is kept."""
        path = self.path / self.outputs.free_name(name)
        if path.name != name and not path.exists():
            log.info(f"{self.path / name} is kept, as this run did not write it as it is. The run's is {path.name}.")
        return path
