"""What is made of a plan: the trainer's recipe, the run's config, and the lines that a user reads."""

import logging
import math
from collections import defaultdict

from detector.config.card import OPTIONS
from detector.config.plan import Choice, Plan, shown
from detector.config.recipe import Hyperparameters, Recipe, imgsz_schedule
from detector.config.schema import flag_of
from detector.config.settings import TrainSettings
from detector.errors import UserError
from detector.training.planning import constraints
from detector.training.planning.planner import Planner

log = logging.getLogger(__name__)

# A config states these even where they are defaults, as they are what a reader looks for, or depend on the machine.
_ALWAYS_STATED = "model weights scale imgsz epochs batch accumulate lr weight_decay warmup progressive val_every"


def make_recipe(run: Planner) -> Recipe:
    epochs = run["epochs"]
    clip_frames = run.network.loaded.model.frames
    _check_batch(run["batch"], run.world.size, clip_frames)
    first_fraction = run["progressive_start"] if run["progressive"] else 1.0
    return Recipe(
        **{name: run[name] for name in Hyperparameters.model_fields},
        steps_per_epoch=run.steps_per_epoch,
        imgsz_schedule=imgsz_schedule(epochs, run["imgsz"], run.network.stride, first_fraction),
        mosaic_epochs=epochs - round(run["mosaic_off"] * epochs),
        clip_frames=clip_frames,
    )


def _check_batch(batch: int, processes: int, clip_frames: int) -> None:
    unit = processes * clip_frames
    if batch % unit:
        cause = (
            f"is shared by {processes} processes" if batch % processes else f"is cut into clips of {clip_frames} frames"
        )
        raise UserError(f"--batch {batch} {cause}. Use {math.ceil(batch / unit) * unit}.")


def as_config(given: TrainSettings, plan: Plan) -> TrainSettings:
    """The settings that train the same run again. Most automatic defaults stay automatic, to follow a later change."""
    stated = {}
    for name, field in TrainSettings.model_fields.items():
        if name not in plan:
            continue
        choice = plan[name]
        is_automatic = field.default is None and choice.source == "default" and name not in _ALWAYS_STATED.split()
        changes_scoring = name == "max_det" and choice.source in ("weights", "data")  # as a flag, it would
        stated[name] = None if is_automatic or changes_scoring else choice.value
    return given.model_copy(update=stated)


def announce(run: Planner) -> None:
    """Print the choices that a user would not expect."""
    unexpected = {}
    inherited = []
    for name, choice in run.plan().items():
        if name not in TrainSettings.model_fields:
            continue
        is_forced = name in constraints.RULES and choice.value != run.without_data(name).value
        if choice.source == "data" or is_forced:
            unexpected[name] = choice
        elif choice.source == "weights" and choice.value != OPTIONS.get(name, choice.value):
            inherited.append(_as_flag(name, choice))
    explain(unexpected)
    if inherited:
        log.info(f"The run keeps {', '.join(inherited)} from its pretrained weights.")


def explain(choices: Plan) -> None:
    """Print each reason once, with the flags that follow from it."""
    flags_by_reason = defaultdict(list)
    for name, choice in choices.items():
        flags_by_reason[choice.reason].append(_as_flag(name, choice))
    for reason, flags in flags_by_reason.items():
        log.info(f"{reason} So the run uses {' '.join(flags)}.")


def _as_flag(name: str, choice: Choice) -> str:
    return f"{flag_of(name)} {shown(choice.value)}"
