"""Open a weights file, ours or of any family."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from detector.config.settings import AblateSettings, ModelSettings, SearchSettings
from detector.data.splitting.lineage import UNKNOWN
from detector.errors import UserError
from detector.runtime.files import existing
from detector.stored.checkpoint import Checkpoint, load_checkpoint
from detector.weights.download import locate_weights
from detector.weights.families import FAMILIES
from detector.weights.families.family import Family
from detector.weights.unpickle import read_pickle

NO_WEIGHTS = "none"
_OUR_SUFFIX = ".safetensors"

S = TypeVar("S", bound=ModelSettings | AblateSettings | SearchSettings)


def open_weights(path: str | Path) -> Checkpoint:
    path = existing(locate_weights(path), "The weights file")
    if not (path.is_file() and names_weights(path)):
        others = " or ".join(f"{family.name} {family.suffixes[0]}" for family in FAMILIES)
        hint = " An ONNX file serves only val and predict." if path.suffix.lower() == ".onnx" else ""
        raise UserError(f"{path} is not a weights file. Pass a run's best.safetensors, or a {others} file.{hint}")
    checkpoint = load_checkpoint(path) if path.suffix.lower() == _OUR_SUFFIX else _read_foreign(path)
    checkpoint.refuse_non_finite()
    return checkpoint


def _read_foreign(path: Path) -> Checkpoint:
    stored = read_pickle(path)
    for family in FAMILIES:
        if family.recognises(stored):
            return _of_family(family.read(stored, path), path, family)
    names = " or ".join(family.name for family in FAMILIES)
    raise UserError(f"{path} holds no detection model of a family that can be read: {names}.")


def _of_family(checkpoint: Checkpoint, path: Path, family: Family) -> Checkpoint:
    """Any file but a released one may have been trained on the user's own images."""
    released = family.released_as(path, len(checkpoint.classes))
    card = checkpoint.card.model_copy(update={"family": family.name, "trained_on": "" if released else UNKNOWN})
    title = released.title if released else None
    return replace(checkpoint, card=card, foreign=True, title=title, assumed=tuple(card.options))


def names_weights(name: str | Path) -> bool:
    foreign_suffixes = [suffix for family in FAMILIES for suffix in family.suffixes]
    return str(name).lower().endswith((_OUR_SUFFIX, *foreign_suffixes))


def weights_file(weights: str | Path | None) -> Path | None:
    """The file that `--weights` stands for, if any. A released name is downloaded."""
    if not weights or str(weights).lower() == NO_WEIGHTS:
        return None
    return locate_weights(weights)


def as_weights(settings: S) -> S:
    """Take a weights file that was given as `--model`, as other tools take it, for `--weights`."""
    if settings.model is None or not names_weights(settings.model):
        return settings
    if settings.weights is not None and str(settings.weights) != str(settings.model):
        raise UserError(
            f"--model {settings.model} is a weights file, and --weights is {settings.weights}. Give one of them. "
            "For that file's network alone, `detector convert` writes it as a model YAML."
        )
    return cast(S, settings.model_copy(update={"model": None, "weights": settings.model}))
