"""A study's folder: its runs' results, its report, and what it has settled for all its runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from pydantic import ConfigDict

from detector.config.schema import Schema, parse
from detector.errors import UserError
from detector.runtime.files import read_json, write_json
from detector.stored.migrations.studies import REPORT, RESULT, STATE, TIMINGS, UNWRITTEN_STATE
from detector.stored.versions import Header

T = TypeVar("T")
Result = dict[str, Any]  # with the keys of `_Result`


class _Result(Schema):
    """Fractions, with -1 where there was no object to score and None where nothing was stored."""

    model_config = ConfigDict(extra="allow")  # the recalls, which no report shows
    ap: float
    ap50: float
    ap75: float
    ap_small: float
    ap_medium: float
    ap_large: float
    precision: float | None
    recall: float | None
    per_class: dict[str, float] | None  # AP by name
    resampled: dict[str, list[float]] | None  # `ap` and `ap50` on each resampling of the images
    precision_curve: list[float] | None  # at IoU 0.5 and 101 recalls: the mean over the classes
    leak_share: float | None  # of the scored images, those that were trained on
    code: str | None  # the key of the code that made the run


class StudyState(Schema):
    default_model: str | None = None  # what the variants train that name no model and no weights
    reported_seeds: list[int] = []  # each number of seeds that the study has been reported with
    search: str | None = None  # the key of the command, where a search has the folder


def read_result(path: Path) -> Result:
    result = RESULT.upgrade(read_json(path, "The run's result"), path)
    try:
        return parse(_Result, result, str(path)).model_dump()
    except UserError:
        raise UserError(f"{path} is damaged. Remove it, and the run is scored again.") from None


def write_result(path: Path, result: Result) -> None:
    write_json(path, RESULT.stamp(result))


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs = path / "runs"
        self.lock = FileLock(path / ".report.lock")  # processes that share the study take turns to write
        self._state = path / ".study.json"

    def read_state(self) -> StudyState:
        if self._state.exists():
            stored = read_json(self._state, "The study's state")
        elif any(self.runs.glob("*/seed*/run.json")):
            stored = UNWRITTEN_STATE
        else:
            return StudyState()
        return parse(StudyState, STATE.upgrade(stored, self._state), str(self._state))

    def begin(self, default_model: str | None) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock:
            decided = self.read_state().default_model
            if decided and default_model and decided != default_model:
                raise UserError(f"Another process has just begun {self.path} from '{decided}'. Repeat the command.")
            self._update_state(default_model=decided or default_model)

    def note_report(self, seeds: int) -> None:
        self._update_state(reported_seeds=sorted({*self.read_state().reported_seeds, seeds}))

    def note_search(self, key: str) -> None:
        with self.lock:
            self._update_state(search=key)

    def _update_state(self, **changes: Any) -> None:
        write_json(self._state, STATE.stamp(self.read_state().model_dump() | changes))

    def timed_once(self, key: str, measure: Callable[[], T]) -> T:
        """No two timings are alike, so a search keeps each, and decides as before when it resumes."""
        file = self.path / ".timings.json"
        with self.lock:
            timings = TIMINGS.upgrade(read_json(file, "The search's timings"), file) if file.exists() else {}
            if key not in timings:
                timings[key] = measure()
                write_json(file, TIMINGS.stamp(timings))
        return timings[key]

    def read_report(self, name: str) -> Header:
        file = self.path / name
        return REPORT.stamp(REPORT.upgrade(read_json(file, "The report"), file))

    def results(self) -> dict[Path, Result]:
        """Every finished run's result on its validation images, by the run's folder."""
        return {file.parent: read_result(file) for file in sorted(self.runs.glob("*/seed*/result.json"))}
