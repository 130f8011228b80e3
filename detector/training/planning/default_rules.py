"""The defaults that follow from other settings, most of them from the length of the run."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from detector.config.card import OPTIONS
from detector.config.plan import Choice
from detector.config.recipe import Augmentation, Losses, Optimization, Schedule
from detector.config.settings import USUAL_IMGSZ, TrainSettings
from detector.training.capacity import images_that_fit
from detector.training.planning.rule import Rule, Ruling

if TYPE_CHECKING:
    from detector.training.planning.planner import Planner

PLAIN = "This is the default."
SHARED_BY_STUDY = "The study gives this value to all its variants."
_LONG_RUN = 200_000  # samples, past which batches are accumulated


def plain_default(name: str) -> Choice:
    """The value of a setting that no rule decides."""
    if name in OPTIONS:
        return Choice(OPTIONS[name], "default", PLAIN)
    parts = Schedule, Optimization, Losses, Augmentation, TrainSettings
    field = next(part.model_fields[name] for part in parts if name in part.model_fields)
    return Choice(field.default, "default", PLAIN)


def _batch(run: Planner) -> Ruling:
    processes = run.world.size
    unit = processes * _clip_frames(run)
    wanted = min(_ideal_step(run), _largest_batch(run) * processes)
    reason = "It grows with the root of images x epochs, as far as the memory allows."
    return math.ceil(wanted / unit) * unit, reason


def _clip_frames(run: Planner) -> int:
    return math.lcm(*(network.loaded.model.frames for network in run.networks("batch")))


def _ideal_step(run: Planner) -> int:
    """In images. A short run needs many small steps, and a long one does better with fewer, steadier ones."""
    images = len(run.samples)
    near_root = 2 ** round(math.log2(images * run["epochs"] / 100) / 2)
    return min(max(near_root, 4, 2 * _clip_frames(run)), 64, images)


def _largest_batch(run: Planner) -> int:
    """That one process has the memory for. Unlabelled images double a batch."""
    batches = []
    for network in run.networks("batch"):
        imgsz = network.settings.imgsz or run["imgsz"]
        amp = network.settings.amp and run["amp"]
        images = images_that_fit(network.loaded.model, imgsz, amp, run.world.device, run.runs)
        batches.append(images if network.settings.unlabelled is None else images // 2)
    return max(min(batches), 1)


def _accumulate(run: Planner) -> Ruling:
    if len(run.samples) * run["epochs"] <= _LONG_RUN:
        return 1, "A short run gains more from many steps than from steady gradients."
    return max(_ideal_step(run) // run["batch"], 1), f"A long run takes about {_ideal_step(run)} images a step."


def _lr(run: Planner) -> Ruling:
    lr = 0.015 * min(1.0, (400 / run.steps) ** 0.25)
    return lr, f"It is 0.015 up to 400 steps, and then falls with their fourth root. The run has {run.steps:,}."


def _adam_lr(run: Planner) -> Ruling:
    return run["lr"] * 2 / 3, "It is two thirds of --lr."


def _weight_decay(run: Planner) -> Ruling:
    return min(0.1, 5 / (run["lr"] * run.steps)), "This keeps the total weight decay the same for long runs."


def _momentum(run: Planner) -> Ruling:
    momentum = 0.85 if run.steps < 2000 else 0.9 if run.steps < 5000 else 0.95
    return momentum, "It is lower in short runs, whose gradients go stale quickly."


def _muon_iterations(run: Planner) -> Ruling:
    is_small = run["batch"] * run["accumulate"] <= 8
    return (3, "Five would take a fifth of the time of so small a step.") if is_small else (5, PLAIN)


def _warmup(run: Planner) -> Ruling:
    return min(0.05, 2000 / run.steps), "The warm-up is 5% of the run, and 2,000 steps at most."


def _bn_momentum(run: Planner) -> Ruling:
    if run.steps < 5000:
        return 0.1, "In a short run the statistics must keep up with weights that change fast."
    return 0.03, PLAIN


def _ema_steps(run: Planner) -> Ruling:
    """In a long fine-tune the weights wander as they overfit, so their mean over more of the run scores higher."""
    is_fine_tune = all(network.loaded.fine_tuning for network in run.networks("ema_steps"))
    fraction = min(max(run["epochs"] / 200, 0.03), 0.15) if is_fine_tune else 0.03
    steps = min(max(fraction * run.steps, 1), 10_000)
    return steps, f"The EMA spans {fraction:.0%} of the run, and 10,000 steps at most."


def _mosaic_off(run: Planner) -> Ruling:
    return min(0.25, 15 / run["epochs"]), "The last quarter of the run, and 15 epochs at most, has no mosaic."


def _val_every(run: Planner) -> Ruling:
    if run["patience"]:
        return math.ceil(run["epochs"] / 10), "A run that may stop early validates up to ten times."
    return math.ceil(run["epochs"] / 5), "A run validates up to five times."


def _export(run: Planner) -> Ruling:
    return bool(run["val_every"]), "A run that validates ends with an ONNX file."


RULES: dict[str, Rule] = {
    "imgsz": lambda run: (USUAL_IMGSZ, PLAIN),
    "scale": lambda run: (run.network.architecture.scale, "It is the model's own."),
    "progressive": lambda run: (True, "Small images teach coarse features as well as large ones, and cost less."),
    "batch": _batch,
    "accumulate": _accumulate,
    "lr": _lr,
    "adam_lr": _adam_lr,
    "weight_decay": _weight_decay,
    "momentum": _momentum,
    "muon_iterations": _muon_iterations,
    "warmup": _warmup,
    "bn_momentum": _bn_momentum,
    "ema_steps": _ema_steps,
    "mosaic_off": _mosaic_off,
    "val_every": _val_every,
    "export": _export,
}
