"""Plan a study's runs. Every variant is checked before any is trained."""

import hashlib
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from detector.ablation.code_keys import code_key, files_key
from detector.ablation.data import StudyData
from detector.ablation.jobs import Job
from detector.ablation.study import Study, Variant
from detector.config.plan import Choice, Plan, shown
from detector.config.recipe import Hyperparameters
from detector.config.schema import flag_of, parse
from detector.config.settings import AblateSettings, TrainSettings, laid_over
from detector.data.records import Dataset
from detector.errors import UserError, brief
from detector.model.spec import Architecture
from detector.runtime.console import holding_back_information
from detector.stored.run_record import FREE
from detector.stored.studies import StudyFolder
from detector.training.distributed import World
from detector.training.network import Network
from detector.training.planning import data_rules, weights_rules
from detector.training.planning.default_rules import SHARED_BY_STUDY
from detector.training.planning.model import choose_model, default_model, scratch_scale
from detector.training.planning.planner import SETTINGS, Planner
from detector.training.prepare import set_up
from detector.training.setup import Setup
from detector.weights.architecture import SCRATCH_MODEL, open_model
from detector.weights.loading import as_weights

log = logging.getLogger(__name__)

# Were these to differ between variants that do not set them, a comparison would have a second change.
_AUTOMATIC = {*data_rules.RULES, *weights_rules.RULES, "batch", "amp"} - {"scale"}
_SHARED = [name for name in SETTINGS if name in _AUTOMATIC]
# A variant that sets one of these needs a value of its own.
_FOLLOWS = {"batch": ("epochs", "tile"), "max_det": ("tile",), "aspect": ("tile",), "voters": ("tile", "max_det")}
# Every fold gets those of the first, or a pooled result would mix runs of several sizes and lengths.
SIZE_AND_LENGTH = "imgsz", "aspect", "tile", "epochs"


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
        decided = SCRATCH_MODEL  # pretrained weights that the study does not name would hide in the comparison
    elif decided is None:
        scales = [run.scale for run in asked.values()]
        nms_free = any(run.nms is False for run in asked.values())
        decided = default_model(settings, scales, nms_free).value
    variants = dict(study.variants)
    for name in unnamed:
        rescaled = scratch_scale(asked[name]) if decided == SCRATCH_MODEL else {}
        scale = {key: choice.value for key, choice in rescaled.items()}
        variant = variants[name]
        variants[name] = Variant(model=decided, attention=variant.attention, settings=variant.settings | scale)
    return replace(study, variants=variants), decided


def variant_settings(study: Study, settings: AblateSettings) -> dict[str, TrainSettings]:
    """What each variant's runs are asked for, before anything is planned."""
    for_all = _given_for_all(settings)
    asked = {}
    for name, variant in study.variants.items():
        changes = variant.settings | {"model": variant.model, "attention": variant.attention}
        with _naming(name, settings):
            run = laid_over(TrainSettings, for_all, changes | {"export": False, "resume": True}, "settings")
            asked[name] = as_weights(run)
    return asked


def open_network(asked: TrainSettings) -> tuple[TrainSettings, Architecture]:
    """A variant's settings with the model, the weights and the scale that its runs get, and that network."""
    chosen = {name: choice.value for name, choice in choose_model(asked).items()}
    settings = asked.model_copy(update=chosen)
    return settings, open_model(settings).architecture


def _given_for_all(settings: AblateSettings) -> dict[str, Any]:
    keys = settings.model_fields_set & TrainSettings.model_fields.keys() - {"config"}
    return {key: getattr(settings, key) for key in keys}


def plan(
    study: Study, settings: AblateSettings, data: StudyData, out: Path, devices: Sequence[str] = ()
) -> dict[str, Planned]:
    """`devices` are those of this machine that will train, so that the batch can suit their memory."""
    planned: dict[str, Planned] = {}
    of_first_fold: Plan = {}
    for fold, dataset in enumerate(data.folds):
        with holding_back_information() if fold else nullcontext():
            setups, shared = _set_up_variants(study, settings, dataset, devices, of_first_fold)
        of_first_fold = {name: shared[name] for name in SIZE_AND_LENGTH}
        for name, setup in setups.items():
            jobs = planned.setdefault(name, Planned(setup=setup, jobs=[])).jobs
            folder = StudyFolder(out).runs / _folder_name(name, setup)
            code = files_key(setup)
            choices = {key: choice for key, choice in setup.record.plan.items() if key not in {*FREE, "seed", "device"}}
            for seed in range(study.first_seed, study.first_seed + settings.seeds):
                job = Job(
                    variant=name,
                    seed=seed,
                    settings=setup.settings.model_copy(update={"seed": seed, "out": folder / f"seed{seed}"}),
                    plan=choices,
                    fold=fold,
                    code=code,
                    record=setup.record.digest(),
                    result_name=data.result_name,
                )
                jobs.append(job)
    for variant in planned.values():
        variant.jobs.sort(key=lambda job: job.seed)
    return planned


def used_settings(setup: Setup) -> dict[str, Any]:
    """The hyperparameters and the model card's options, as the run has them."""
    recipe = setup.record.recipe
    hyperparameters = {key: getattr(recipe, key) for key in Hyperparameters.model_fields}
    options = setup.card.options
    return hyperparameters | options | {"imgsz": recipe.imgsz_schedule[-1]}


def _set_up_variants(
    study: Study, settings: AblateSettings, dataset: Dataset, devices: Sequence[str], decided: Plan
) -> tuple[dict[str, Setup], Plan]:
    """The baseline is planned once, for all the variants' networks, and each variant is given its choices."""
    device, runs = _tightest_fit(devices, settings.runs_per_device)
    networks = _open_networks(study, settings, dataset)
    for_all = parse(TrainSettings, _given_for_all(settings), "Settings")
    if for_all.model:
        choose_model(for_all)  # which refuses flags that contradict each other
    baseline = Planner(for_all, list(networks.values()), World(device), runs).with_choices(decided)
    with _naming(_least_able(networks), settings):
        baseline.check_settings()
        shared = {name: baseline.choice(name) for name in _SHARED}

    setups: dict[str, Setup] = {}
    for name, network in networks.items():
        run = Planner(network.settings, [network], World(device), runs, _shared_with(study.variants[name], shared))
        run.symmetry = baseline.symmetry
        val_every = math.ceil(run["epochs"] / study.validations) if study.validations else 0
        run = run.with_choices({"val_every": Choice(val_every, "default", "The study draws learning curves.")})
        with _naming(name, settings), holding_back_information() if setups else nullcontext():
            setups[name] = set_up(run)
    _announce_shared(list(setups.values()))
    return setups, shared


def _open_networks(study: Study, settings: AblateSettings, dataset: Dataset) -> dict[str, Network]:
    networks: dict[str, Network] = {}
    for name, asked in variant_settings(study, settings).items():
        with _naming(name, settings), holding_back_information() if networks else nullcontext():
            networks[name] = Network(asked, choose_model(asked), dataset)
            _ = networks[name].loaded  # now, so that an error names its variant
    return networks


def _least_able(networks: dict[str, Network]) -> str:
    """The variant that flags for all are the likeliest not to suit: one without an NMS-free branch, or the baseline."""
    return min(networks, key=lambda name: networks[name].has_one2one)


def _shared_with(variant: Variant, shared: Plan) -> Plan:
    return {
        name: choice for name, choice in shared.items() if variant.settings.keys().isdisjoint(_FOLLOWS.get(name, ()))
    }


def _announce_shared(setups: Sequence[Setup]) -> None:
    plans = [setup.record.plan for setup in setups]
    choices = [(name, plan[name]) for plan in plans for name in TrainSettings.model_fields if name in plan]
    flags = {f"{flag_of(name)} {shown(choice.value)}" for name, choice in choices if choice.reason == SHARED_BY_STUDY}
    if flags:
        log.info(f"So that the variants differ only as the study says, they share {' '.join(sorted(flags))}.")


def _tightest_fit(devices: Sequence[str], runs_per_device: int) -> tuple[torch.device, int]:
    """The GPU with the least memory for a run, and how many runs share it."""
    runs = {torch.device(name): count * runs_per_device for name, count in Counter(devices).items()}
    gpus = [device for device in runs if device.type == "cuda"]
    if not gpus:
        return torch.device("cpu"), 1
    tightest = min(gpus, key=lambda gpu: torch.cuda.get_device_properties(gpu).total_memory / runs[gpu])
    return tightest, runs[tightest]


@contextmanager
def _naming(variant: str, settings: AblateSettings) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{settings.study_name}: variant {brief(variant)}: {error}") from None


def stem_of(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "variant"


def _folder_name(name: str, setup: Setup) -> str:
    """It holds a hash of all that decides the runs' results, so nothing else can ever be taken for them."""
    key = json.dumps([name, setup.record.digest(), setup.settings.device, code_key(setup)])
    return f"{stem_of(name)}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
