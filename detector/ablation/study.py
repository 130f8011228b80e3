"""Read a study, and plan its runs. Every variant is checked before any is trained."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector import __version__
from detector.ablation.released import find_released
from detector.config.schema import Schema, parse
from detector.config.settings import AblateSettings, TrainSettings, as_list
from detector.config.yaml_files import read_yaml
from detector.data.records import Dataset
from detector.errors import UserError, brief
from detector.model.spec import change_attention, read_spec
from detector.runtime.files import file_digest, find_config
from detector.training.folder import BY_CONTENT, FREE, RunFolder
from detector.training.prepare import Setup, prepare


class Variant(Schema):
    model: str | None = None
    attention: dict[str, Any] = {}


class _Study(Schema):
    variants: dict[Any, dict[str, Any] | None]


@dataclass(frozen=True)
class Job:
    variant: str
    seed: int
    settings: TrainSettings

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(str(self.settings.out)))


def read_study(name: str | Path) -> dict[str, Variant]:
    """The variants by name, the baseline first."""
    path = find_config(name, "studies")
    entries = parse(_Study, read_yaml(path), str(path)).variants
    if len(entries) < 2:
        raise UserError(f"{path}: a study needs a baseline and at least one more entry under 'variants'.")
    variants = {}
    for key, entry in entries.items():
        where = f"{path}: variant {brief(key)}"
        variant = parse(Variant, entry or {}, where)
        if variant.model:
            model = find_config(variant.model, "models", path.parent)
            variant = variant.model_copy(update={"model": str(model.absolute())})
            change_attention(read_spec(model), variant.attention, where)
        variants[str(key)] = variant
    return variants


def check_variant(name: str, variant: Variant, settings: AblateSettings, dataset: Dataset) -> Setup:
    shared = {key: value for key, value in settings if key in TrainSettings.model_fields and key != "config"}
    # Only the last epoch is scored: choosing the best one on the validation split would flatter noisy variants.
    own = {"model": variant.model, "attention": variant.attention, "val_every": 0, "export": False, "resume": True}
    try:
        return prepare(parse(TrainSettings, shared | own, "Settings"), dataset=dataset)
    except UserError as error:
        raise UserError(f"{settings.study}: variant {brief(name)}: {error}") from None


def plan(name: str, setup: Setup, seeds: int, out: Path) -> list[Job]:
    """A run's folder is named by a hash of all that decides its result, so nothing else can ever be taken for it."""
    plugins = [file_digest(Path(path).expanduser()) for path in as_list(setup.settings.plugin)]
    stem = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "variant"

    record = setup.record.as_json()
    settings = {key: value for key, value in record["settings"].items() if key not in FREE | BY_CONTENT}
    key = json.dumps([name, record | {"settings": settings | {"seed": 0}}, plugins, __version__])
    folder = out / "runs" / f"{stem}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    folder = find_released(name, stem, setup, plugins, out) or folder
    return [
        Job(name, seed, setup.settings.model_copy(update={"seed": seed, "out": folder / f"seed{seed}"}))
        for seed in range(seeds)
    ]
