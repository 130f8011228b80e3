"""The settings that follow the pretrained weights."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from detector.config.card import OPTIONS
from detector.training.planning.rule import Rule, Ruling
from detector.weights.families import family_named
from detector.weights.families.family import FineTuning

if TYPE_CHECKING:
    from detector.training.planning.planner import Planner

STORED = "The pretrained weights store it."
_FINE_TUNING = "It is the default for fine-tuning weights that have learnt on a large data set."
_TUNED_EPOCHS = 15  # that the values of `FineTuning` suit


def _option(name: str, run: Planner) -> Ruling:
    """An option of pre- or post-processing. NMS works with every head, and more detections cut none off."""
    networks = run.networks(name)
    if not any(name in network.options for network in networks):
        return None
    values = [network.options.get(name, OPTIONS[name]) for network in networks]
    return max(values) if name in ("nms", "max_det") else values[0], STORED


def _imgsz(run: Planner) -> Ruling:
    checkpoint = run.networks("imgsz")[0].checkpoint
    if checkpoint is None:
        return None
    family = family_named(checkpoint.card.family)
    if checkpoint.foreign and family and family.imgsz:
        return family.imgsz, f"{family.name}'s weights are fine-tuned at this size."
    return checkpoint.imgsz, "The pretrained weights were trained at this size."


def _scale(run: Planner) -> Ruling:
    network = run.network
    scale = network.architecture.scale
    return (scale, STORED) if network.checkpoint and network.checkpoint.architecture.scale == scale else None


def _progressive(run: Planner) -> Ruling:
    if any(network.checkpoint for network in run.networks("progressive")):
        return False, "Pretrained weights know the coarse features that small images teach."
    return None


def _fine_tuning(name: str, run: Planner) -> Ruling:
    """These values suit only such weights, and the usual ones suit any."""
    defaults = [network.loaded.fine_tuning for network in run.networks(name)]
    return (getattr(defaults[0], name), _FINE_TUNING) if all(defaults) else None


def _freezing(name: str, run: Planner) -> Ruling:
    """Where a network's layers differ from those of its weights, the others must adapt to them."""
    return _fine_tuning(name, run) if all(network.loaded.is_intact for network in run.networks(name)) else None


def _growing(name: str, least: float, most: float, run: Planner) -> Ruling:
    """A longer run needs more zoom against overfitting, and has time to move further from its weights."""
    ruling = _fine_tuning(name, run)
    if ruling is None:
        return None
    tuned, reason = ruling
    growing = tuned * math.sqrt(run["epochs"] / _TUNED_EPOCHS)
    return min(max(growing, least), most), reason


RULES: dict[str, Rule] = {
    **{name: partial(_option, name) for name in OPTIONS},
    **{name: partial(_fine_tuning, name) for name in FineTuning._fields},
    "hold_stride": partial(_freezing, "hold_stride"),
    "hold_statistics": partial(_freezing, "hold_statistics"),
    "hold_head_statistics": partial(_freezing, "hold_head_statistics"),
    "whiten": partial(_freezing, "whiten"),
    "loaded_lr": partial(_growing, "loaded_lr", FineTuning().loaded_lr, 0.5),
    "zoom": partial(_growing, "zoom", 0.1, 0.5),
    "imgsz": _imgsz,
    "scale": _scale,
    "progressive": _progressive,
}
