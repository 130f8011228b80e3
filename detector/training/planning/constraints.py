"""Values that the network, the hardware or another setting leaves no choice about."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import torch

from detector.config.card import IOU_WITHOUT_NMS
from detector.config.plan import shown
from detector.config.recipe import Losses
from detector.config.schema import flag_of
from detector.errors import UserError
from detector.runtime.hardware import fast_dtype
from detector.training.capacity import float16_works
from detector.training.planning.rule import Rule, Ruling

if TYPE_CHECKING:
    from detector.training.planning.planner import Planner


def _square(name: str, square: object, run: Planner) -> Ruling:
    if not run["rotate90"]:
        return None
    reason = "Quarter turns need square images."
    given = getattr(run.settings, name)
    if given != square and _are_flags(run, name, "rotate90"):
        flags = f"{flag_of(name)} {shown(given)} and --rotate90 {run['rotate90']}"
        raise UserError(f"{flags} cannot both hold. {reason} Leave one out.")
    return square, reason


def _are_flags(run: Planner, *names: str) -> bool:
    choices = [run.settings.stated(name) for name in names]
    return all(choice and choice.source == "flag" for choice in choices)


def _nms(run: Planner) -> Ruling:
    """A run must predict with a branch that it has, and that it trains."""
    if not all(network.has_one2one for network in run.networks("nms")):
        if run.settings.nms is False:
            raise UserError(
                "--nms false: this model's head has no one2one branch, so each object would get several boxes. "
                "Leave the flag out, or set `one2one: true` under `head` in the model's YAML."
            )
        return None if run.without_data("nms").value else (True, "The head has no NMS-free branch.")
    weight = run["one2one_weight"]
    needs_nms = weight == 0
    if weight not in (0, 1) or run.without_data("nms").value == needs_nms:
        return None
    reason = f"--one2one-weight {weight:g} trains only the {'one2many' if needs_nms else 'NMS-free'} branch"
    if _are_flags(run, "nms", "one2one_weight"):
        raise UserError(f"{reason}, and --nms {str(not needs_nms).lower()} predicts with the other. Leave one out.")
    return needs_nms, f"{reason}."


def _one2one_weight(run: Planner) -> Ruling:
    usual = Losses().one2one_weight
    if run.settings.one2one_weight == usual or any(network.has_one2one for network in run.networks("one2one_weight")):
        return None
    return usual, "The head has only one branch, so this weight has no meaning."


def _iou(run: Planner) -> Ruling:
    if run.settings.stated("iou") and not run["nms"] and not run.without_data("tile").value:
        raise UserError(IOU_WITHOUT_NMS)
    return None


def _patience(run: Planner) -> Ruling:
    if run.settings.patience and run.settings.val_every == 0:
        raise UserError("--patience needs validation, which --val-every 0 turns off. Drop one of them.")
    return None


def _amp(run: Planner) -> Ruling:
    device = run.world.device
    needs_trial = run.settings.amp and fast_dtype(device) == torch.float16
    tried = run.networks("amp") if needs_trial else []
    works = all(float16_works(network.loaded.model, run["imgsz"], device) for network in tried)
    return None if all(run.world.gather(works)) else (False, "A trial step in float16 gave NaN on this GPU.")


RULES: dict[str, Rule] = {
    "rect": partial(_square, "rect", False),
    "aspect": partial(_square, "aspect", 1.0),
    "nms": _nms,
    "one2one_weight": _one2one_weight,
    "amp": _amp,
    "iou": _iou,
    "patience": _patience,
}
