"""Which folder a search has, where no `--out` names one."""

import hashlib
import itertools
import json
import os
from pathlib import Path

from detector.config.settings import SearchSettings
from detector.stored.run_record import FREE
from detector.stored.studies import StudyFolder

_WHERE_IT_RUNS = {"device", "executor", "slurm", "runs_per_device"}
_FILES = {"data", "model", "weights", "teacher", "unlabelled"}


def command_key(settings: SearchSettings) -> str:
    """The same for two commands that ask one question."""
    asked = settings.model_dump(exclude_defaults=True, exclude={*FREE, *_WHERE_IT_RUNS})
    for key in _FILES & asked.keys():
        named = asked[key]
        asked[key] = list(map(_resolved, named)) if isinstance(named, list | tuple) else _resolved(named)
    return hashlib.sha256(json.dumps(asked, sort_keys=True, default=str).encode()).hexdigest()


def _resolved(location: str | Path) -> str | Path:
    """A name that is no file is a shipped one."""
    path = Path(location).expanduser()
    return path.resolve() if path.exists() else location


def default_folder(settings: SearchSettings) -> Path:
    """The one that this command began, or else the first free one of runs/search, runs/search2 and so on."""
    first = Path(settings.out)
    key = command_key(settings)
    for folder in sorted(first.parent.glob(f"{first.name}*")):
        if StudyFolder(folder).read_state().search == key:
            return folder
    numbered = (first.with_name(f"{first.name}{number}") for number in itertools.count(2))
    return next(folder for folder in itertools.chain([first], numbered) if not os.path.lexists(folder))
