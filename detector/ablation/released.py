"""Continue a study that release 0.1 started, whose runs were named by another hash and had other defaults."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from detector.config.settings import AblateSettings
from detector.runtime.files import read_json
from detector.stored.checkpoint import load_checkpoint
from detector.stored.migrations.runs import RELEASED
from detector.stored.runs import BY_CONTENT, FREE, RunFolder
from detector.training.prepare import Setup

log = logging.getLogger(__name__)


def _released_records(out: Path, stem: str = "*") -> dict[Path, dict[str, Any]]:
    records = {
        path.parent: read_json(path, "The run's record") for path in sorted(out.glob(f"runs/{stem}/seed*/run.json"))
    }
    return {run: stored for run, stored in records.items() if isinstance(stored, dict) and stored.get("format") == 1}


def is_released(out: Path) -> bool:
    return bool(_released_records(out))


def with_released_defaults(settings: AblateSettings, out: Path) -> AblateSettings:
    """New runs must compare with the old ones, so what the command leaves unsaid keeps its old default."""
    if not is_released(out):
        return settings
    log.info(f"Release 0.1 started {out}, so it keeps that release's defaults. Use another --out for today's.")
    return settings.model_copy(update={k: v for k, v in RELEASED.items() if k not in settings.model_fields_set})


def find_released(name: str, stem: str, setup: Setup, plugins: list[str], out: Path) -> Path | None:
    """The folder of this variant's released runs, if their settings, data, network and plugins are the same."""
    for run, stored in _released_records(out, f"{stem}-*").items():
        earlier = RunFolder(run).read_record()
        assert earlier is not None
        # That release did not inherit the towers' widths, so the weights themselves must show that they agree.
        architecture = earlier.architecture.model_copy(update={"inherited": setup.record.architecture.inherited})
        same = replace(earlier, architecture=architecture).gives_the_same_as(setup.record)
        named = run.parent.name == f"{stem}-{_released_hash(name, stored, plugins, setup.settings.device)}"
        if named and same and _has_the_shapes_of(RunFolder(run), setup):
            return run.parent
    return None


def _released_hash(name: str, stored: dict[str, Any], plugins: list[str], device: str | int) -> str:
    settings = {key: value for key, value in stored["settings"].items() if key not in FREE | BY_CONTENT}
    key = json.dumps([name, stored | {"settings": settings | {"seed": 0, "device": device}}, plugins, "0.1.0"])
    return hashlib.sha256(key.encode()).hexdigest()[:12]


def _has_the_shapes_of(run: RunFolder, setup: Setup) -> bool:
    if not run.last.exists():
        return False
    tensors = load_checkpoint(run.last).tensors
    return {k: v.shape for k, v in tensors.items()} == {k: v.shape for k, v in setup.model.state_dict().items()}
