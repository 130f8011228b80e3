"""The detection head: a one2many branch that trains the network, and a one2one branch that needs no NMS."""

import copy
import math
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from detector.config.schema import Schema
from detector.model.layers import Conv, without_autocast
from detector.ops.anchors import Predictions, expected_distances


class HeadOptions(Schema):
    class_tower: Literal["separable", "dense"] = "separable"  # the kind of its 3x3 convolutions
    class_channels: int | None = Field(default=None, gt=0, le=16384)  # default: from the finest map and the classes
    box_channels: int | None = Field(default=None, gt=0, le=16384)
    dfl_bins: int = Field(default=1, gt=0, le=64)  # above 1, each distance is the mean of a distribution over these
    one2one: bool = True  # whether there is an NMS-free branch


class Output(nn.Conv2d):
    """A tower's last layer. It stays in float32 under autocast: bf16 would round 10 strides to 1/16 of a stride."""

    def __init__(self, inputs: int, outputs: int, bias: float) -> None:
        super().__init__(inputs, outputs, 1)
        self.bias = nn.Parameter(torch.full((outputs,), float(bias)))

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):
            return super().forward(x.float())


class ClassOutput(Output):
    """Its rows are the classes."""


class Towers(nn.ModuleList):
    """One tower for each level."""

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [tower(x) for tower, x in zip(self, features, strict=True)]


class Branch(nn.Module):
    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, options: HeadOptions) -> None:
        super().__init__()
        bins = options.dfl_bins
        box = options.box_channels or max(16, channels[0] // 4, 4 * bins)
        width = options.class_channels or max(channels[0], min(classes, 100))

        def spatial(inputs: int) -> list[nn.Module]:
            if options.class_tower == "dense":
                return [Conv(inputs, width, 3)]
            return [Conv(inputs, inputs, 3, groups=inputs), Conv(inputs, width)]

        def class_tower(inputs: int, stride: int) -> nn.Module:
            prior = math.log(5 / classes / (640 / stride) ** 2)  # 5 objects in an image
            return nn.Sequential(*spatial(inputs), *spatial(width), ClassOutput(width, classes, prior))

        self.boxes = Towers(
            nn.Sequential(Conv(c, box, 3), Conv(box, box, 3), Output(box, 4 * bins, 2)) for c in channels
        )
        self.classes = Towers(map(class_tower, channels, strides))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Each level's distances, then each level's logits, as [batch, channels, height, width]."""
        return [*self.boxes(features), *self.classes(features)]


class Head(nn.Module):
    """In training both branches use the one2many box towers, which learn from ten anchors an object and not from one.

    The one2one branch still holds box towers of its own, as YOLO26's weights have separate ones.
    """

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, options: HeadOptions) -> None:
        super().__init__()
        self.one2many = Branch(channels, strides, classes, options)
        self.one2one = copy.deepcopy(self.one2many) if options.one2one else None
        if self.one2one:
            self.one2one.boxes.requires_grad_(False)

    def forward(self, features: Sequence[Tensor]) -> list[Predictions]:
        """The one2many predictions, then any one2one ones, whose class loss does not reach the features."""
        sides = _by_anchor(self.one2many.boxes(features))
        distances, bins = expected_distances(sides.mT).mT, sides if sides.shape[2] > 4 else None
        branches = [Predictions(distances, _by_anchor(self.one2many.classes(features)), bins)]
        if self.one2one:
            logits = _by_anchor(self.one2one.classes([x.detach() for x in features]))
            branches.append(Predictions(distances, logits, bins))
        return branches

    def share_boxes(self) -> None:
        """Give the one2one branch the box towers that it was trained with."""
        if self.one2one:
            self.one2one.boxes.load_state_dict(self.one2many.boxes.state_dict())

    def branch(self, nms: bool) -> Branch:
        """The one that is deployed."""
        return self.one2many if nms or self.one2one is None else self.one2one


def _by_anchor(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], dim=1)
