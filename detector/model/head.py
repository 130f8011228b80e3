"""The detection head: a one2many branch that trains the network, and a one2one branch that needs no NMS."""

import copy
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from detector.config.schema import Schema
from detector.errors import UserError, brief
from detector.model.layers import Conv, without_autocast
from detector.ops.anchors import Predictions, expected_distances

TowerKind = Literal["separable", "dense"]

_MAX_LOG_SIZE = 8.0  # 2,981 strides. No loss constrains the sizes of background anchors, and fp16 ends at e^11.


class HeadOptions(Schema):
    type: Literal["yolo", "yolox"] = "yolo"
    # The kind of its 3x3 convolutions, or one for each scale. In a yolox head, the box tower follows it.
    class_tower: TowerKind | dict[str, TowerKind] = "separable"
    class_channels: int | None = Field(default=None, gt=0, le=16384)  # default: from the finest map and the classes
    box_channels: int | None = Field(default=None, gt=0, le=16384)
    dfl_bins: int = Field(default=1, gt=0, le=64)  # above 1, each distance is the mean of a distribution over these
    one2one: bool = True  # whether there is an NMS-free branch

    def at_scale(self, scale: str) -> Self:
        """A copy in which no setting is given per scale."""
        if not isinstance(self.class_tower, dict):
            return self
        if scale not in self.class_tower:
            raise UserError(f"head: 'class_tower' is {brief(self.class_tower)}. Add scale {scale} to it.")
        return self.model_copy(update={"class_tower": self.class_tower[scale]})


def spatial_convs(inputs: int, outputs: int, separable: bool, stride: int = 1) -> list[nn.Module]:
    """One 3x3 convolution, or a depthwise 3x3 and then a 1x1."""
    if separable:
        return [Conv(inputs, inputs, 3, stride, groups=inputs), Conv(inputs, outputs)]
    return [Conv(inputs, outputs, 3, stride)]


def _tower_convs(inputs: int, width: int, separable: bool) -> list[nn.Module]:
    return [*spatial_convs(inputs, width, separable), *spatial_convs(width, width, separable)]


def _prior_logit(stride: int, classes: int = 1) -> float:
    """The score that an anchor starts with, if an image of 640 px has 5 objects."""
    return math.log(5 / classes / (640 / stride) ** 2)


class Output(nn.Conv2d):
    """A tower's last layer. It stays in float32 under autocast: bf16 would round 10 strides to 1/16 of a stride."""

    def __init__(self, inputs: int, biases: Sequence[float]) -> None:
        super().__init__(inputs, len(biases), 1)
        self.bias = nn.Parameter(torch.tensor(biases))

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):
            return super().forward(x.float())


class ClassOutput(Output):
    """The class weights, with one output channel for each class."""


class Towers(nn.ModuleList):
    """One tower for each level."""

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [tower(x) for tower, x in zip(self, features, strict=True)]


class ClassInputs(NamedTuple):
    """What a branch's scores are worked out from, level by level."""

    features: Sequence[Tensor]
    objectness: Sequence[Tensor] = ()  # logits, in a head that has them

    def detached(self) -> "ClassInputs":
        return ClassInputs(
            features=[x.detach() for x in self.features], objectness=[x.detach() for x in self.objectness]
        )


class Branch(nn.Module):
    """Every kind of branch gives distances and logits, so the loss and post-processing know of no kinds."""

    classes: Towers

    def locate(self, features: Sequence[Tensor]) -> tuple[list[Tensor], ClassInputs]:
        """Each level's distances, and what `classify` needs."""
        raise NotImplementedError

    def classify(self, inputs: ClassInputs) -> list[Tensor]:
        return self.classes(inputs.features)

    def box_layers(self) -> nn.ModuleList:
        """All that `locate` runs."""
        return nn.ModuleList(layer for layer in self.children() if layer is not self.classes)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Each level's distances, then each level's logits, as [batch, channels, height, width]."""
        distances, class_inputs = self.locate(features)
        return [*distances, *self.classify(class_inputs)]


class YoloBranch(Branch):
    """One tower gives the distances to a box's sides, and another the classes."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, options: HeadOptions) -> None:
        super().__init__()
        sides = 4 * options.dfl_bins
        box_width = options.box_channels or max(16, channels[0] // 4, sides)
        class_width = options.class_channels or max(channels[0], min(classes, 100))
        separable = options.class_tower == "separable"

        self.boxes = Towers()
        for inputs in channels:
            convs = _tower_convs(inputs, box_width, separable=False)
            self.boxes.append(nn.Sequential(*convs, Output(box_width, [2.0] * sides)))
        self.classes = Towers()
        for inputs, stride in zip(channels, strides, strict=True):
            convs = _tower_convs(inputs, class_width, separable)
            biases = [_prior_logit(stride, classes)] * classes
            self.classes.append(nn.Sequential(*convs, ClassOutput(class_width, biases)))

    def locate(self, features: Sequence[Tensor]) -> tuple[list[Tensor], ClassInputs]:
        return self.boxes(features), ClassInputs(features)


class YoloxBranch(Branch):
    """The decoupled head of "YOLOX: Exceeding YOLO Series in 2021" (Ge, 2021).

    Both towers read one 1x1 convolution. The box tower ends in five values: the centre's offset from the cell's corner
    and the log of the size, all in strides, and an objectness that multiplies every class's score.
    """

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, options: HeadOptions) -> None:
        super().__init__()
        if options.dfl_bins > 1:
            raise UserError("head: a yolox head predicts a centre and a size, with no bins. Remove 'dfl_bins'.")
        class_width = options.class_channels or channels[0]
        box_width = options.box_channels or class_width
        separable = options.class_tower == "separable"

        self.stems = Towers(Conv(inputs, class_width) for inputs in channels)
        self.boxes = Towers()
        self.classes = Towers()
        for stride in strides:
            convs = _tower_convs(class_width, box_width, separable)
            biases = [0.5, 0.5, math.log(4), math.log(4), _prior_logit(stride)]  # a box of 4 strides, on the anchor
            self.boxes.append(nn.Sequential(*convs, Output(box_width, biases)))
            convs = _tower_convs(class_width, class_width, separable)
            biases = [-math.log(classes)] * classes  # given an object, any class is as likely as another
            self.classes.append(nn.Sequential(*convs, ClassOutput(class_width, biases)))

    def locate(self, features: Sequence[Tensor]) -> tuple[list[Tensor], ClassInputs]:
        narrowed = self.stems(features)
        distances = []
        objectness = []
        for output in self.boxes(narrowed):
            offset, log_size, logit = output.split([2, 2, 1], dim=1)
            shift = offset - 0.5  # from the anchor point, which is the cell's centre
            half_size = log_size.clamp(max=_MAX_LOG_SIZE).exp() / 2
            distances.append(torch.cat([half_size - shift, half_size + shift], dim=1))
            objectness.append(logit)
        return distances, ClassInputs(features=narrowed, objectness=objectness)

    def classify(self, inputs: ClassInputs) -> list[Tensor]:
        return list(map(logit_of_product, inputs.objectness, self.classes(inputs.features)))


def logit_of_product(first: Tensor, second: Tensor) -> Tensor:
    """The logit of sigmoid(first) x sigmoid(second). It forms neither, so it keeps its precision near 0 and 1."""
    return first - nn.functional.softplus(nn.functional.softplus(first) - second)


_BRANCHES = {"yolo": YoloBranch, "yolox": YoloxBranch}


class Head(nn.Module):
    """In training both branches use the one2many box towers, which learn from ten anchors an object and not from one.

    The one2one branch still holds box towers of its own, as YOLO26's weights have separate ones.
    """

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, options: HeadOptions) -> None:
        super().__init__()
        self.one2many: Branch = _BRANCHES[options.type](channels, strides, classes, options)
        self.one2one = copy.deepcopy(self.one2many) if options.one2one else None
        if self.one2one:
            self.one2one.box_layers().requires_grad_(False)

    def forward(self, features: Sequence[Tensor]) -> list[Predictions]:
        """The one2many predictions, then any one2one ones, whose class loss does not reach the features."""
        side_maps, class_inputs = self.one2many.locate(features)
        sides = _by_anchor(side_maps)
        distances = expected_distances(sides.mT).mT
        bins = sides if sides.shape[2] > 4 else None
        logits = [_by_anchor(self.one2many.classify(class_inputs))]
        if self.one2one:
            logits.append(_by_anchor(self.one2one.classify(class_inputs.detached())))
        return [Predictions(distances=distances, logits=branch_logits, bins=bins) for branch_logits in logits]

    def share_boxes(self) -> None:
        """Give the one2one branch the box towers that it was trained with."""
        if self.one2one:
            self.one2one.box_layers().load_state_dict(self.one2many.box_layers().state_dict())

    def branch(self, nms: bool) -> Branch:
        """The one that is deployed."""
        return self.one2many if nms or self.one2one is None else self.one2one


def _by_anchor(maps: Sequence[Tensor]) -> Tensor:
    """From each level's [batch, channels, height, width] to [batch, anchors, channels]."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], dim=1)
