"""Box losses, by the name that `--box-loss` gives them.

Each takes the predicted and the true boxes, as [n, 4] xyxy in pixels, and returns the [n] losses.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from detector.errors import UserError, unknown
from detector.runtime.plugins import check_name, enter

EPS = 1e-7
DEFAULT_BOX_LOSS = "ciou"
BoxLoss = Callable[[Tensor, Tensor], Tensor]


class _Pairs(NamedTuple):
    """What most losses need of two sets of boxes. A [2, n] has x and then y."""

    iou: Tensor  # [n]
    first_sides: Tensor  # [2, n]
    second_sides: Tensor
    hull: Tensor  # [2, n]: the sides of the smallest box around both
    gap: Tensor  # [2, n]: from the second's centre to the first's


def _pairs(predicted: Tensor, target: Tensor) -> _Pairs:
    first_low, first_high = predicted.T.chunk(2)
    second_low, second_high = target.T.chunk(2)
    first_sides = first_high - first_low
    second_sides = second_high - second_low
    overlap = (first_high.minimum(second_high) - first_low.maximum(second_low)).relu()
    shared = overlap[0] * overlap[1]
    union = first_sides[0] * first_sides[1] + second_sides[0] * second_sides[1] - shared
    return _Pairs(
        iou=shared / (union + EPS),
        first_sides=first_sides,
        second_sides=second_sides,
        hull=first_high.maximum(second_high) - first_low.minimum(second_low),
        gap=(first_low + first_high - second_low - second_high) / 2,
    )


def ciou(first: Tensor, second: Tensor) -> Tensor:
    """Complete IoU (Zheng, 2020) of xyxy [4, n], column by column, so that every operation reads memory in order.

    The assigner calls this on every candidate pair. torchvision's masks would read values back from the device.
    """
    first_low, first_high = first.chunk(2)  # each is [2, n]: x and y
    second_low, second_high = second.chunk(2)
    first_width, first_height = (first_high - first_low).unbind()
    second_width, second_height = (second_high - second_low).unbind()
    across, down = (first_high.minimum(second_high) - first_low.maximum(second_low)).relu().unbind()
    shared = across * down
    iou = shared / (first_width * first_height + (second_width * second_height + EPS) - shared)

    hull = first_high.maximum(second_high) - first_low.minimum(second_low)
    double_gap = first_low + first_high - (second_low + second_high)
    distance = double_gap.square().sum(0) / (4 * hull.square().sum(0) + EPS)

    second_angle = (second_width / (second_height + EPS)).atan()
    first_angle = (first_width / (first_height + EPS)).atan()
    aspect = (4 / math.pi**2) * (second_angle - first_angle).square()
    with torch.no_grad():
        weight = aspect / (aspect - iou + (1 + EPS))
    return iou - distance - weight * aspect


def iou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    return 1 - _pairs(predicted, target).iou


def ciou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    return 1 - ciou(predicted.T, target.T)


def giou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Generalised IoU (Rezatofighi, 2019)."""
    from torchvision.ops import generalized_box_iou_loss  # takes a second to import

    return generalized_box_iou_loss(predicted, target)


def diou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Distance IoU (Zheng, 2020)."""
    from torchvision.ops import distance_box_iou_loss

    return distance_box_iou_loss(predicted, target)


def eiou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Efficient IoU (Zhang, 2022), without the focal weight."""
    pairs = _pairs(predicted, target)
    distance = pairs.gap.square().sum(0) / (pairs.hull.square().sum(0) + EPS)
    sides = (pairs.first_sides - pairs.second_sides).square() / (pairs.hull.square() + EPS)
    return 1 - pairs.iou + distance + sides.sum(0)


def siou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """SCYLLA IoU (Gevorgyan, 2022), with the paper's theta of 4."""
    pairs = _pairs(predicted, target)
    # The paper's 1 - 2 sin^2(a - pi/4) is sin(2a), which needs no arcsine and so has a gradient everywhere.
    angle_cost = 2 * (pairs.gap[0] * pairs.gap[1]).abs() / (pairs.gap.square().sum(0) + EPS)
    relative_gap = (pairs.gap / (pairs.hull + EPS)).square()
    distance_cost = (1 - ((angle_cost - 2) * relative_gap).exp()).sum(0)
    longer_sides = pairs.first_sides.maximum(pairs.second_sides)
    mismatch = (pairs.first_sides - pairs.second_sides).abs() / (longer_sides + EPS)
    shape_cost = (1 - (-mismatch).exp()).pow(4).sum(0)
    return 1 - pairs.iou + (distance_cost + shape_cost) / 2


class WiseIoU(nn.Module):
    """Wise-IoU v3 (Tong, 2023). It weighs each box by its IoU loss against the running mean of that loss."""

    ALPHA = 1.9
    DELTA = 3.0
    MOMENTUM = 0.01  # The paper's is for runs of 100,000 steps. In a few hundred, its mean would never leave 1.
    mean_loss: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_loss", torch.ones(()))

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        pairs = _pairs(predicted, target)
        loss = 1 - pairs.iou
        if self.training and len(loss):
            self.mean_loss.lerp_(loss.detach().mean(), self.MOMENTUM)
        distance = pairs.gap.square().sum(0) / (pairs.hull.detach().square().sum(0) + EPS)
        outlier_degree = loss.detach() / self.mean_loss
        focus = outlier_degree / (self.DELTA * self.ALPHA ** (outlier_degree - self.DELTA))
        return focus * distance.exp() * loss


def nwd_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Normalised Wasserstein distance (Wang, 2021), with the paper's constant of 12.8 px, which suits tiny objects."""
    pairs = _pairs(predicted, target)
    half_side_gap = (pairs.first_sides - pairs.second_sides) / 2
    wasserstein = (pairs.gap.square().sum(0) + half_side_gap.square().sum(0) + EPS).sqrt()
    return 1 - (-wasserstein / 12.8).exp()


BOX_LOSSES: dict[str, BoxLoss | type[nn.Module]] = {
    "iou": iou_loss,
    "giou": giou_loss,
    "diou": diou_loss,
    "ciou": ciou_loss,
    "eiou": eiou_loss,
    "siou": siou_loss,
    "wiou": WiseIoU,
    "nwd": nwd_loss,
}


def make_box_loss(name: str) -> BoxLoss:
    """A loss with state is built anew, so that no run starts from another's."""
    if name not in BOX_LOSSES:
        raise UserError(f"--box-loss: {unknown('loss', name, BOX_LOSSES)} Load your own with --plugin.")
    loss = BOX_LOSSES[name]
    return loss() if isinstance(loss, type) else loss


L = TypeVar("L", bound=BoxLoss | type[nn.Module])


def register_box_loss(name: str) -> Callable[[L], L]:
    """Decorate a function, or a subclass of `nn.Module`, to make it available as `--box-loss <name>`.

    It takes the predicted and the true boxes, each [n, 4] xyxy in pixels, and returns the [n] losses. A module is built
    with no arguments for each run, and its buffers and parameters are resumed with the run. Papers' versions of one
    loss differ, and no weights depend on its name, so yours may have the name of any built-in loss but the default.
    """
    check_name("box loss", name, [DEFAULT_BOX_LOSS])

    def register(loss: L) -> L:
        if isinstance(loss, nn.Module):
            raise UserError(f"The box loss '{name}' is an instance, whose state runs would share. Register its class.")
        enter(BOX_LOSSES, "box loss", name, loss)
        return loss

    return register
