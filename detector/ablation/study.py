"""Read a study: variants that are each compared with a baseline, or factors that are crossed."""

import json
import os
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

from detector.ablation.factorial import MOST_FACTORS, design
from detector.config.card import CardFlags
from detector.config.recipe import Hyperparameters
from detector.config.schema import Schema, parse
from detector.config.settings import DEMOS, Sources
from detector.config.yaml_files import read_yaml
from detector.errors import UserError, brief, unknown
from detector.model.spec import find_model
from detector.runtime.files import find_config
from detector.weights.loading import names_weights

USUAL_RUNS = 20  # of a factorial study, where `--seeds` is not given
FILE_SETTINGS = "weights", "teacher", "unlabelled"
# What a variant may set. The data and the scoring are the same for all, and the maximum detections are part of scoring.
_OPTIONS = [name for name in CardFlags.model_fields if name not in ("max_det", *Hyperparameters.model_fields)]
SETTINGS = (*Hyperparameters.model_fields, *_OPTIONS, *FILE_SETTINGS, "scale", "imgsz", "freeze", "amp")


class Variant(Schema):
    model: str | None = None
    attention: dict[str, Any] = {}
    settings: dict[str, Any] = {}


class _File(Schema):
    model: str | None = None
    variants: dict[Any, dict[str, Any] | None] | None = None
    factors: dict[Any, dict[str, Any]] | None = None
    datasets: dict[Any, Any] | None = None


@dataclass(frozen=True)
class Study:
    variants: dict[str, Variant]  # the baseline first
    factors: list[str]  # in a factorial study, whose variants are the rows of `design`
    first_seed: int = 0
    validations: int = 4  # in each run, for the learning curves
    datasets: dict[str, Sources] = field(default_factory=dict)  # what `--data` would be, by name

    @property
    def usual_seeds(self) -> int | None:
        least = 3 if self.datasets else 2  # a pooled interval from two seeds is over three times as wide
        return max(USUAL_RUNS // len(self.variants), least) if self.factors else None


def read_study(given: str | Path | dict[str, Any], model: str | Path | None = None) -> Study:
    """`given` names a YAML file, or holds what one would.

    `model` is `--model`: what a variant changes, unless it names its own.
    """
    if isinstance(given, dict):
        path = Path("study")  # so that the files that it names lie in the working folder
        written = json.loads(json.dumps(given, default=str))
    else:
        path = find_config(given, "studies")
        written = read_yaml(path)
    file = parse(_File, written, str(path))
    if (file.variants is None) == (file.factors is None):
        raise UserError(f"{path}: a study has either 'variants' or 'factors'.")
    if file.factors is None:
        factors = {}
        variants = _read_entries(file.variants or {}, "variant", path)
    else:
        factors = _read_entries(file.factors, "factor", path)
        variants = _crossed(factors, path)
    if len(variants) < 2:
        raise UserError(f"{path}: a study needs a baseline and at least one more entry under 'variants'.")
    if model and all(variant.model for variant in variants.values()):
        raise UserError(f"--model would change nothing, as every variant of {path} names its own.")
    shared_model = str(model) if model else _model(path, file.model)
    for key, variant in variants.items():
        variants[key] = variant.model_copy(update={"model": variant.model or shared_model})
    datasets = _read_datasets(file.datasets or {}, path) if "datasets" in written else {}
    return Study(variants=variants, factors=list(factors), datasets=datasets)


def _read_datasets(entries: dict[Any, Any], path: Path) -> dict[str, Sources]:
    if not entries:
        raise UserError(f"{path}: 'datasets' is empty. Write NAME: DATA for each data set, or remove the key.")
    datasets: dict[str, Sources] = {}
    for name, data in entries.items():
        if type(name) not in (str, int) or not str(name).strip():  # 1.10 would be shown as 1.1
            raise UserError(f"{path}: {brief(name)} cannot name a data set. Write a name in quotes.")
        sources = data if isinstance(data, list) and data else [data]
        if any(type(source) not in (str, int) or source == "" for source in sources):
            raise UserError(f"{path}: data set {brief(name)} needs one path or a list of them, and has {brief(data)}.")
        locations = [_location(str(source), path) for source in sources]
        datasets[str(name)] = locations if len(locations) > 1 else locations[0]
    return datasets


def _location(source: str, study: Path) -> str:
    return source if source in DEMOS else str((study.parent / os.path.expanduser(source)).absolute())


def _read_entries(entries: dict[Any, Any], what: str, path: Path) -> dict[str, Variant]:
    changes = {str(key): _read(entry or {}, path, f"{path}: {what} {brief(key)}") for key, entry in entries.items()}
    if len(changes) < len(entries):
        raise UserError(f"{path}: two {what}s have one name, once as a number and once as text. Rename one.")
    return changes


def _read(entry: dict[str, Any], path: Path, where: str) -> Variant:
    variant = parse(Variant, entry, where)
    settings = {key.replace("-", "_"): value for key, value in variant.settings.items()}
    if len(settings) < len(variant.settings):
        raise UserError(f"{where}: one setting is spelt both with - and with _. Keep one.")
    for key, value in settings.items():
        if key not in SETTINGS:
            raise UserError(f"{where}: {unknown('setting of a variant', key, SETTINGS)}")
        if key in FILE_SETTINGS and isinstance(value, str):
            settings[key] = _beside(path, value)
    return Variant(model=_model(path, variant.model), attention=variant.attention, settings=settings)


def _model(study: Path, name: str | None) -> str | None:
    if name is None:
        return None
    return _beside(study, name) if names_weights(name) else find_model(name, study.parent)


def _beside(study: Path, name: str) -> str:
    """A file beside the study comes first. Any other name means what it would as a flag."""
    path = study.parent / name
    return str(path.absolute()) if path.exists() else name


def _crossed(factors: dict[str, Variant], path: Path) -> dict[str, Variant]:
    if not 1 <= len(factors) <= MOST_FACTORS:
        raise UserError(f"{path} has {len(factors)} factors. Give it from 1 to {MOST_FACTORS}.")
    _check_independent(factors, path)
    rows = design(len(factors))
    variants = {}
    for row in rows:
        names = list(compress(factors, row))
        variants[" + ".join(names) or "baseline"] = _combined([factors[name] for name in names])
    if len(variants) < len(rows):
        raise UserError(f"{path}: a factor's name is also that of a mix of factors, or is 'baseline'. Rename it.")
    return variants


def _check_independent(factors: dict[str, Variant], path: Path) -> None:
    changed_by: dict[str, str] = {}
    for name, factor in factors.items():
        parts = [repr(key) for key in (*factor.attention, *factor.settings)]
        if factor.model:
            parts.append("the model")
        if not parts:
            raise UserError(f"{path}: factor {brief(name)} changes nothing.")
        for part in parts:
            if changed_by.setdefault(part, name) != name:
                both = f"{brief(changed_by[part])} and {brief(name)} both change {part}"
                raise UserError(f"{path}: the factors {both}, so they cannot be crossed. Compare them as 'variants'.")


def _combined(factors: list[Variant]) -> Variant:
    combined = Variant()
    for factor in factors:
        combined = Variant(
            model=factor.model or combined.model,
            attention=combined.attention | factor.attention,
            settings=combined.settings | factor.settings,
        )
    return combined
