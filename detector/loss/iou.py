"""Box losses, by the name that `--box-loss` gives them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from detector.runtime.plugins import check_name, enter

EPS = 1e-7
BoxLoss = Callable[[Tensor, Tensor], Tensor]


def ciou(first: Tensor, second: Tensor) -> Tensor:
    """Complete IoU (Zheng, 2020) of xyxy [4, n], column by column, so that every operation reads memory in order."""
    (a0, a1), (b0, b1) = first.chunk(2), second.chunk(2)  # each is [2, n]: x and y
    (aw, ah), (bw, bh) = (a1 - a0).unbind(), (b1 - b0).unbind()
    across, down = (a1.minimum(b1) - a0.maximum(b0)).relu().unbind()
    shared = across * down
    iou = shared / (aw * ah + (bw * bh + EPS) - shared)
    hull, gap = a1.maximum(b1) - a0.minimum(b0), a0 + a1 - (b0 + b1)
    distance = gap.square().sum(0) / (4 * hull.square().sum(0) + EPS)
    aspect = (4 / math.pi**2) * ((bw / (bh + EPS)).atan() - (aw / (ah + EPS)).atan()).square()
    with torch.no_grad():
        weight = aspect / (aspect - iou + (1 + EPS))
    return iou - distance - weight * aspect


def _ciou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    return 1 - ciou(predicted.T, target.T)


BOX_LOSSES: dict[str, BoxLoss] = {"ciou": _ciou_loss}


def register_box_loss(name: str) -> Callable[[BoxLoss], BoxLoss]:
    """Decorate a function to make it available as `--box-loss <name>`.

    It takes the predicted and the true boxes, each [n, 4] xyxy in pixels, and returns the [n] losses. Early on, a
    predicted box's sides may cross.
    """
    check_name("box loss", name, ["ciou"])

    def register(loss: BoxLoss) -> BoxLoss:
        enter(BOX_LOSSES, "box loss", name, loss)
        return loss

    return register
