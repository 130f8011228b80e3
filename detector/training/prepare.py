"""Turn settings into a run that is ready to start. Every refusal comes before anything is written."""

import copy
import logging
import time
from functools import partial

import torch

from detector.config.card import OPTIONS, ModelCard, Thresholds
from detector.config.plan import Plan
from detector.config.recipe import Recipe
from detector.config.settings import TrainSettings
from detector.data.advice import flip_warnings, training_warnings, untrained_classes
from detector.data.records import Dataset, Images
from detector.data.resume import record_data
from detector.errors import some
from detector.model.summary import warn_of_cost
from detector.ops.categories import match_names
from detector.runtime.files import file_digest
from detector.stored.run_record import RunRecord, plain_settings
from detector.stored.runs import Progress
from detector.training import inputs
from detector.training.distillation.teachers import teacher_identity
from detector.training.distributed import World
from detector.training.freezing import intact_nodes
from detector.training.network import Network
from detector.training.planning.budgets import fit_budgets
from detector.training.planning.model import choose_model
from detector.training.planning.outcome import announce, as_config, make_recipe
from detector.training.planning.planner import Planner
from detector.training.setup import Setup
from detector.weights import transfer

log = logging.getLogger(__name__)

ALONE = World(torch.device("cpu"))


def prepare(
    settings: TrainSettings, world: World = ALONE, dataset: Dataset | None = None, plan: Plan | None = None
) -> Setup:
    """A new run. A `dataset` that is given keeps its splits. A study gives the `plan` that it has made for the run."""
    started = time.monotonic()
    settings.require_data()
    decided = plan or world.on_main(lambda: choose_model(settings))  # once, as a download may fail on one rank only
    network = Network(settings, decided, dataset)
    run = Planner(settings, [network], world)
    run.check_settings()  # before the data is read
    if budgeted := fit_budgets(run, partial(set_up, advise=False), started):
        run = run.with_choices(budgeted)
    return set_up(run, advise=plan is None)


def set_up(run: Planner, advise: bool = True) -> Setup:
    """`advise` says what a user would not expect of the plan, and what is wrong with the data for it."""
    plan = run.plan()
    settings = as_config(run.settings, plan)
    network = run.network
    model = copy.deepcopy(network.loaded.model)  # another plan for this network may freeze less
    recipe = make_recipe(run)
    whole_unlabelled = inputs.unlabelled_images(settings, run.dataset)
    unlabelled = inputs.unlabelled_samples(whole_unlabelled, run["tile"])
    card = _card(run, whole_unlabelled)
    kept_classes = _kept_classes(run)
    transfer.freeze(model, intact_nodes(model, network.loaded.tensors, recipe.hold_stride))
    if advise:
        announce(run)
        warn_of_cost(model, card.imgsz)
        _advise_on_data(run, recipe, kept_classes)

    weights = network.checkpoint and network.checkpoint.source
    record = RunRecord(
        settings=plain_settings(settings),
        plan=dict(plan),
        started_from=network.origin,
        architecture=network.architecture,
        recipe=recipe,
        card=card,
        data=record_data(run.dataset, unlabelled, ordered=model.frames > 1),
        weights=file_digest(weights) if weights else None,
        teacher=None if settings.teacher is None else teacher_identity(settings.teacher),
        kept_classes=kept_classes,
        processes=run.world.size,
    )
    progress = Progress(
        tensors={},
        history=[],
        lr_scales={name: recipe.loaded_lr for name, _ in model.named_parameters() if name in network.loaded.tensors},
        frozen=[name for name, parameter in model.named_parameters() if not parameter.requires_grad],
    )
    return Setup(
        settings=settings,
        record=record,
        dataset=run.dataset,
        model=model,
        progress=progress,
        training=run.samples,
        unlabelled=unlabelled,
    )


def _card(run: Planner, unlabelled: Images | None) -> ModelCard:
    network = run.network
    is_pretrained = network.loaded.fine_tuning is not None
    card = ModelCard(
        classes=run.dataset.classes,
        imgsz=run.input_shape(run["imgsz"]),
        thresholds=_former_thresholds(run),
        pretrained=is_pretrained,
        family=network.checkpoint.card.family if network.checkpoint else None,
        trained_on=inputs.extend_lineage(network.lineage, run.dataset, unlabelled),
        mapping=run.dataset.mapping,
    )
    return card.with_options(**{name: run[name] for name in OPTIONS})


def _former_thresholds(run: Planner) -> Thresholds:
    """A class keeps the threshold that it had until validation gives it another."""
    checkpoint = run.network.checkpoint
    if checkpoint is None or checkpoint.card.postprocess.nms != run["nms"]:  # the other branch has other scores
        return Thresholds()
    former = checkpoint.card.thresholds.of(checkpoint.classes)
    known = run.network.loaded.known_classes
    matches = match_names([category.name for category in checkpoint.classes], known)
    return Thresholds(by_class={known[position]: former[label] for label, position in matches.items()})


def _kept_classes(run: Planner) -> list[int]:
    names = [category.name for category in run.dataset.classes]
    untrained = untrained_classes(run.train, len(names))
    known = run.network.loaded.known_classes
    return [label for label in untrained if run["keep_classes"] and names[label] in known]


def _advise_on_data(run: Planner, recipe: Recipe, kept_classes: list[int]) -> None:
    if kept_names := [run.dataset.classes[label].name for label in kept_classes]:
        log.info(
            f"The data has no training boxes of {some(kept_names)}, which the pretrained weights know. The run keeps "
            "what they know of them. With --keep-classes false they are trained as background."
        )
    sampled = run.dataset.with_train(run.samples)
    problems = training_warnings(sampled, run["imgsz"], stride=run.network.stride, kept=kept_classes)
    problems += flip_warnings(run.symmetry, recipe.flip, recipe.flipud, recipe.rotate90)
    for problem in problems:
        log.warning(str(problem))
