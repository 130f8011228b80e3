"""Plan a study's runs. Every variant is checked before any is trained."""

import hashlib
import json
import math
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from detector.ablation.code_keys import code_key
from detector.ablation.jobs import Job, Question
from detector.ablation.study import Study, Variant
from detector.config.recipe import Recipe
from detector.config.schema import parse
from detector.config.settings import AblateSettings, TrainSettings
from detector.data.records import Dataset
from detector.errors import UserError, brief
from detector.training.prepare import Setup, prepare

VALIDATIONS = 4  # in each run, for the learning curves


@dataclass(frozen=True)
class Planned:
    """One variant."""

    setup: Setup  # on the first fold
    jobs: list[Job]  # seed by seed, then fold by fold


def plan(study: Study, settings: AblateSettings, question: Question, out: Path) -> dict[str, Planned]:
    first = _prepare_all(study, settings, question.folds[0], out)
    if common := _common_settings(study, first):
        settings = settings.model_copy(update=common)
        first = _prepare_all(study, settings, question.folds[0], out)

    planned = {}
    for name, setup in first.items():
        others = (_prepare(name, study.variants[name], settings, fold, out) for fold in question.folds[1:])
        code = code_key(setup)
        jobs = []
        for fold, own in enumerate(chain([setup], others)):
            folder = _folder(name, own, code, out)
            for seed in range(settings.seeds):
                run = own.settings.model_copy(update={"seed": seed, "out": folder / f"seed{seed}"})
                jobs.append(Job(name, seed, run, fold, code, own.record.digest(), question.result_name))
        planned[name] = Planned(setup, sorted(jobs, key=lambda job: job.seed))
    return planned


def _common_settings(study: Study, setups: dict[str, Setup]) -> dict[str, int]:
    """One value for each setting that was fitted differently to the variants, and so would be a second change."""

    def recipes_without(*keys: str) -> list[Recipe]:
        return [setups[name].record.recipe for name, own in study.variants.items() if not {*keys} & {*own.settings}]

    common, alike = {}, recipes_without("batch", "epochs", "tile")
    if len(batches := {recipe.batch for recipe in alike}) > 1:  # some train on clips
        unit = math.lcm(*(recipe.clip_frames for recipe in alike))
        common["batch"] = math.ceil(max(batches) / unit) * unit
    if len({recipe.progressive for recipe in recipes_without("progressive")}) > 1:  # some start from weights
        common["progressive"] = False
    return common


def _prepare_all(study: Study, settings: AblateSettings, dataset: Dataset, out: Path) -> dict[str, Setup]:
    return {name: _prepare(name, variant, settings, dataset, out) for name, variant in study.variants.items()}


def _prepare(name: str, variant: Variant, settings: AblateSettings, dataset: Dataset, out: Path) -> Setup:
    given = {key: value for key, value in settings if key in TrainSettings.model_fields and key != "config"}
    given |= variant.settings | {"model": variant.model, "attention": variant.attention}
    try:
        own = parse(TrainSettings, given | {"export": False, "resume": True}, "settings")
        every = 0 if own.epochs < VALIDATIONS else math.ceil(own.epochs / VALIDATIONS)
        return prepare(own.model_copy(update={"val_every": every}), dataset=dataset)
    except UserError as error:
        raise UserError(f"{settings.study}: variant {brief(name)}: {error}") from None


def stem_of(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "variant"


def _folder(name: str, setup: Setup, code: str, out: Path) -> Path:
    """It is named by a hash of all that decides its results, so nothing else can ever be taken for them."""
    key = json.dumps([name, setup.record.digest(), setup.settings.device, code])
    return out / "runs" / f"{stem_of(name)}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
