"""Plan a study's runs. Every variant is checked before any is trained."""

import hashlib
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from detector.ablation.code_keys import code_key, files_key
from detector.ablation.data import StudyData
from detector.ablation.jobs import Job
from detector.ablation.study import Study, Variant
from detector.config.card import CardFlags
from detector.config.recipe import Hyperparameters
from detector.config.schema import parse
from detector.config.settings import AblateSettings, TrainSettings
from detector.data.records import Dataset
from detector.errors import UserError, brief
from detector.stored.studies import StudyFolder
from detector.training.distributed import World
from detector.training.prepare import Setup, prepare
from detector.weights.loading import as_weights, default_model

log = logging.getLogger(__name__)

# What a run fits to its data or inherits from its weights, each with the rule that picks one value for all variants.
# The first is the baseline's. NMS works with every head, and a cap or a flip must suit the most demanding variant.
_SHARED_VALUE = dict.fromkeys([*CardFlags.model_fields, "imgsz"], lambda values: values[0])
_SHARED_VALUE |= {"nms": max, "max_det": max, "flip": min, "flipud": min, "progressive": min}
# The recipe for a pretrained start suits only such a start, and the usual one suits any.
_SHARED_VALUE |= {"loaded_lr": max, "class_gain": max, "zoom": max, "hold_stride": min, "hold_statistics": min}


@dataclass(frozen=True)
class Planned:
    """One variant."""

    setup: Setup  # on the first fold
    jobs: list[Job]  # seed by seed, then fold by fold


def with_default_model(study: Study, settings: AblateSettings, decided: str | None) -> tuple[Study, str | None]:
    """Give one model to the variants that name no model and no weights. `decided` is what their folder's runs had."""
    asked = variant_settings(study, settings)
    unnamed = [name for name, run in asked.items() if run.model is None and run.weights is None]
    if not unnamed:
        return study, decided
    if decided is None and len(unnamed) < len(asked):
        decided = "default"  # a trained start that the study does not name would hide in the comparison
    elif decided is None:
        scales = [run.scale for run in asked.values()]
        decided = default_model(settings, scales=scales, nms_free=any(run.nms is False for run in asked.values()))
    variants = dict(study.variants)
    for name in unnamed:
        # As in `train`: the scale t is the trained start's, and `default` has none.
        scale = {"scale": "n"} if decided == "default" and asked[name].scale == "t" else {}
        variant = variants[name]
        variants[name] = Variant(model=decided, attention=variant.attention, settings=variant.settings | scale)
    return replace(study, variants=variants), decided


def variant_settings(study: Study, settings: AblateSettings) -> dict[str, TrainSettings]:
    """What each variant's runs are asked for, before anything is fitted."""
    shared = {key: value for key, value in settings if key in TrainSettings.model_fields and key != "config"}
    asked = {}
    for name, variant in study.variants.items():
        changes = variant.settings | {"model": variant.model, "attention": variant.attention}
        with _naming(name, settings):
            run = as_weights(parse(TrainSettings, shared | changes | {"export": False, "resume": True}, "settings"))
        val_every = math.ceil(run.epochs / study.validations) if study.validations else 0
        asked[name] = run.model_copy(update={"val_every": val_every})
    return asked


def plan(
    study: Study, settings: AblateSettings, data: StudyData, out: Path, devices: Sequence[str] = ()
) -> dict[str, Planned]:
    """`devices` are those of this machine that will train, so that the batch can be fitted to their memory."""
    planned: dict[str, Planned] = {}
    for fold, dataset in enumerate(data.folds):
        for name, setup in _prepare_alike(study, settings, dataset, devices).items():
            jobs = planned.setdefault(name, Planned(setup=setup, jobs=[])).jobs
            folder = StudyFolder(out).runs / _folder_name(name, setup)
            code = files_key(setup)
            for seed in range(study.first_seed, study.first_seed + settings.seeds):
                job = Job(
                    variant=name,
                    seed=seed,
                    settings=setup.settings.model_copy(update={"seed": seed, "out": folder / f"seed{seed}"}),
                    fold=fold,
                    code=code,
                    record=setup.record.digest(),
                    result_name=data.result_name,
                )
                jobs.append(job)
    for variant in planned.values():
        variant.jobs.sort(key=lambda job: job.seed)
    return planned


def fitted_settings(setup: Setup) -> dict[str, Any]:
    """The hyperparameters and the model card's options, as the run has them."""
    recipe = setup.record.recipe
    hyperparameters = {key: getattr(recipe, key) for key in Hyperparameters.model_fields}
    options = dict(setup.card.preprocess) | dict(setup.card.postprocess)
    return hyperparameters | options | {"imgsz": recipe.imgsz_schedule[-1]}


def _prepare_alike(
    study: Study, settings: AblateSettings, dataset: Dataset, devices: Sequence[str]
) -> dict[str, Setup]:
    """A setting that was fitted differently to two variants would be a second change, so they get one value."""
    device, runs = _tightest_fit(devices, settings.runs_per_device)
    shared: dict[str, Any] = {}
    while True:  # one shared value, such as the tile, can change what others are fitted to
        setups = {}
        for name, run in variant_settings(study, settings.model_copy(update=shared)).items():
            with _naming(name, settings):
                setups[name] = prepare(run, World(device), dataset, runs)
        differing = _shared_values(study.variants, setups)
        added = {key: value for key, value in differing.items() if key not in shared}
        if not added:
            return setups
        if "tile" in added or "imgsz" in added:
            added = {key: value for key, value in added.items() if key in ("tile", "imgsz")}
        flags = " ".join(f"--{key.replace('_', '-')} {shown(value)}" for key, value in added.items())
        log.info(f"So that the variants differ only as the study says, they share {flags}.")
        shared |= added


def _tightest_fit(devices: Sequence[str], runs_per_device: int) -> tuple[torch.device, int]:
    """The GPU with the least memory for a run, and how many runs share it."""
    runs = {torch.device(name): count * runs_per_device for name, count in Counter(devices).items()}
    gpus = [device for device in runs if device.type == "cuda"]
    if not gpus:
        return torch.device("cpu"), 1
    tightest = min(gpus, key=lambda gpu: torch.cuda.get_device_properties(gpu).total_memory / runs[gpu])
    return tightest, runs[tightest]


def _shared_values(variants: dict[str, Variant], setups: dict[str, Setup]) -> dict[str, Any]:
    """For each setting that differs between variants which do not set it."""

    def leaving_unset(*keys: str) -> list[Setup]:
        return [setups[name] for name, variant in variants.items() if variant.settings.keys().isdisjoint(keys)]

    shared = {}
    for key, choose in _SHARED_VALUE.items():
        unset = leaving_unset(key, "rotate90") if key == "rect" else leaving_unset(key)  # a turn needs a square
        values = [fitted_settings(setup)[key] for setup in unset]
        if len(set(values)) > 1:
            shared[key] = choose([value for value in values if value is not None])
    unset_batch = leaving_unset("batch", "epochs", "tile")
    recipes = [setup.record.recipe for setup in unset_batch]
    batches = {recipe.batch for recipe in recipes}
    if len(batches) > 1:  # some train on clips, or fill the GPU sooner
        unit = math.lcm(*(recipe.clip_frames for recipe in recipes))
        batch = min(max(batches), *(setup.max_batch for setup in unset_batch))
        shared["batch"] = math.ceil(batch / unit) * unit
    if len({setup.settings.amp for setup in leaving_unset("amp")}) > 1:
        shared["amp"] = False
    return shared


def shown(value: object) -> str:
    """A setting's value, as a flag takes it."""
    if isinstance(value, tuple | list):
        return " ".join(map(shown, value)) or "none"
    if isinstance(value, float):
        return f"{value:.5g}"
    return value if isinstance(value, str) else str(value).lower()


@contextmanager
def _naming(variant: str, settings: AblateSettings) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{settings.study}: variant {brief(variant)}: {error}") from None


def stem_of(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "variant"


def _folder_name(name: str, setup: Setup) -> str:
    """It holds a hash of all that decides the runs' results, so nothing else can ever be taken for them."""
    key = json.dumps([name, setup.record.digest(), setup.settings.device, code_key(setup)])
    return f"{stem_of(name)}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
