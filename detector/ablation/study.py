"""Read a study: variants that are each compared with a baseline, or factors that are crossed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.ablation.factorial import MOST_FACTORS, design
from detector.config.recipe import Hyperparameters
from detector.config.schema import Schema, parse
from detector.config.yaml_files import read_yaml
from detector.errors import UserError, brief, unknown
from detector.runtime.files import find_config

USUAL_RUNS = 20  # of a factorial study, where `--seeds` is not given
# What a variant may set. The data and the scoring are the study's question, so they are the same for all.
_FILES = "weights", "teacher", "unlabelled"
SETTINGS = (*Hyperparameters.model_fields, *_FILES, "scale", "imgsz", "freeze", "nms", "tile", "reduce_jpeg", "amp")


class Variant(Schema):
    model: str | None = None
    attention: dict[str, Any] = {}
    settings: dict[str, Any] = {}


class _File(Schema):
    model: str | None = None
    variants: dict[Any, dict[str, Any] | None] | None = None
    factors: dict[Any, dict[str, Any]] | None = None


@dataclass(frozen=True)
class Study:
    variants: dict[str, Variant]  # the baseline first
    factors: list[str]  # in a factorial study, whose variants are the rows of `design`

    @property
    def usual_seeds(self) -> int | None:
        return max(USUAL_RUNS // len(self.variants), 2) if self.factors else None


def read_study(name: str | Path, model: str | Path | None = None) -> Study:
    """`model` is `--model`: what a variant starts from, unless it names its own."""
    path = find_config(name, "studies")
    file = parse(_File, read_yaml(path), str(path))
    if (file.variants is None) == (file.factors is None):
        raise UserError(f"{path}: a study has either 'variants' or 'factors'.")
    word, entries = ("variant", file.variants or {}) if file.factors is None else ("factor", file.factors)
    changes = {str(key): _read(entry or {}, path, f"{path}: {word} {brief(key)}") for key, entry in entries.items()}
    if len(changes) < len(entries):
        raise UserError(f"{path}: two {word}s have one name, once as a number and once as text. Rename one.")
    variants = changes if file.factors is None else _crossed(changes, path)
    if len(variants) < 2:
        raise UserError(f"{path}: a study needs a baseline and at least one more entry under 'variants'.")
    if model and all(variant.model for variant in variants.values()):
        raise UserError(f"--model would change nothing, as every variant of {path} names its own.")
    shared = str(model) if model else _model_file(file.model, path)
    variants = {key: own.model_copy(update={"model": own.model or shared}) for key, own in variants.items()}
    return Study(variants, [] if file.factors is None else list(changes))


def _read(entry: dict[str, Any], path: Path, where: str) -> Variant:
    variant = parse(Variant, entry, where)
    settings = {key.replace("-", "_"): value for key, value in variant.settings.items()}
    if len(settings) < len(variant.settings):
        raise UserError(f"{where}: one setting is spelt both with - and with _. Keep one.")
    for key, value in settings.items():
        if key not in SETTINGS:
            raise UserError(f"{where}: {unknown('setting of a variant', key, SETTINGS)}")
        if key in _FILES and isinstance(value, str) and (path.parent / value).exists():
            settings[key] = str((path.parent / value).absolute())
    return Variant(model=_model_file(variant.model, path), attention=variant.attention, settings=settings)


def _model_file(name: str | None, study: Path) -> str | None:
    if name is None or (name.startswith("timm/") and not (study.parent / name).is_file()):
        return name
    return str(find_config(name, "models", study.parent).absolute())


def _crossed(factors: dict[str, Variant], path: Path) -> dict[str, Variant]:
    if not 1 <= len(factors) <= MOST_FACTORS:
        raise UserError(f"{path} has {len(factors)} factors. Give it from 1 to {MOST_FACTORS}.")
    owners: dict[str, str] = {}
    for name, factor in factors.items():
        touched = ["the model"] * bool(factor.model) + [*map(repr, factor.attention), *map(repr, factor.settings)]
        if not touched:
            raise UserError(f"{path}: factor {brief(name)} changes nothing.")
        for part in touched:
            if owners.setdefault(part, name) != name:
                both = f"{brief(owners[part])} and {brief(name)} both change {part}"
                raise UserError(f"{path}: the factors {both}, so they cannot be crossed. Compare them as 'variants'.")
    variants, rows = {}, design(len(factors))
    for row in rows:
        chosen = {name: factor for (name, factor), on in zip(factors.items(), row, strict=True) if on}
        variants[" + ".join(chosen) or "baseline"] = Variant(
            model=next((own.model for own in chosen.values() if own.model), None),
            attention={node: change for own in chosen.values() for node, change in own.attention.items()},
            settings={key: value for own in chosen.values() for key, value in own.settings.items()},
        )
    if len(variants) < len(rows):
        raise UserError(f"{path}: a factor's name is also that of a mix of factors, or is 'baseline'. Rename it.")
    return variants
