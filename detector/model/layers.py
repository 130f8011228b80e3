"""The convolution that every block is made of, and what the builder tells a block about its place."""

import copy
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from detector.config.schema import Schema
from detector.model.cpu_gradients import StridedDepthwise, with_dense_gradient

Channels = Annotated[int, Field(gt=0, le=16384)]
Count = Annotated[int, Field(gt=0, le=64)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Expansion = Annotated[float, Field(gt=0, le=4)]

Activation = Literal["silu", "relu", "hardswish", "leaky_relu", "mish"]
_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "hardswish": nn.Hardswish,
    "leaky_relu": lambda: nn.LeakyReLU(0.1),
    "mish": nn.Mish,
}


class Scale(Schema):
    depth: PositiveFloat = Field(le=8)
    width: PositiveFloat = Field(le=8)
    max_channels: PositiveInt

    def channels(self, written: int) -> int:
        return math.ceil(min(written, self.max_channels) * self.width / 8) * 8

    def repeats(self, written: int) -> int:
        return max(round(written * self.depth), 1)


UNSCALED = Scale(depth=1, width=1, max_channels=2**14)


class MapShape(NamedTuple):
    """What is known of a feature map before there is an image."""

    channels: int
    stride: int


@dataclass(frozen=True)
class Site:
    """Where a block or an attention layer sits. For a block that takes a list, its input is the first in the list."""

    channels: int  # of its input
    source_channels: int  # of the map that attention reads its keys from
    scale: Scale
    stride: int = 32  # of its input
    inputs: tuple[MapShape, ...] = ()  # of each map that a block's node reads, in the order of `from`

    def width(self, channels: int) -> int:
        """Scale a channel count from the YAML."""
        return self.scale.channels(channels)

    def depth(self, repeats: int) -> int:
        """Scale a repeat count from the YAML."""
        return self.scale.repeats(repeats)


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off, if it is what made `x`."""
    return torch.autocast(x.device.type, enabled=False) if x.element_size() == 2 else nullcontext()


class Conv(nn.Module):
    """Convolution, BatchNorm and an activation: SiLU, until the builder sets the model's own."""

    frozen_statistics = False  # whether BatchNorm uses its stored statistics in training too

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activate: bool = True,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        padding = dilation * (kernel - 1) // 2
        is_depthwise = groups == inputs == outputs > 1
        kind = StridedDepthwise if is_depthwise and stride > 1 and kernel % 2 else nn.Conv2d
        self.conv = kind(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
        self.norm: Any = nn.BatchNorm2d(outputs, eps=1e-3)
        self.activation: nn.Module = nn.SiLU() if activate else nn.Identity()
        if activate:
            # Three quarters of the activation's inputs then start positive. A nearly linear network learns sooner.
            nn.init.constant_(self.norm.bias, 0.5)
            nn.init.constant_(self.norm.weight, 0.7)

    def forward(self, x: Tensor) -> Tensor:
        is_folded = self.frozen_statistics and self.training and x.is_cpu
        y = self.activation(self._folded(x) if is_folded else self.norm(self.conv(x)))
        return with_dense_gradient(y)

    def _folded(self, x: Tensor) -> Tensor:
        """A CPU's step is bound by memory, so it pays to scale the small kernel in place of the large map."""
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        kernel = self.conv.weight * scale.view(-1, 1, 1, 1)
        return self.conv._conv_forward(x, kernel, norm.bias - norm.running_mean * scale)

    def for_deployment(self) -> nn.Module:
        self.conv = nn.utils.fuse_conv_bn_eval(self.conv, self.norm)
        self.norm = nn.Identity()
        return self


def set_activation(model: nn.Module, name: Activation) -> None:
    for layer in model.modules():
        if isinstance(layer, Conv) and isinstance(layer.activation, nn.SiLU):
            layer.activation = _ACTIVATIONS[name]()


class Fork(Conv):
    """A 1x1 Conv whose output is cut into two halves."""

    def __init__(self, inputs: int, half: int) -> None:
        super().__init__(inputs, 2 * half)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return super().forward(x).chunk(2, dim=1)

    def for_deployment(self) -> nn.Module:
        """Two convolutions. A Split would copy, and would end the runtime's blocked layout."""
        super().for_deployment()
        halves = [copy.deepcopy(self.conv) for _ in range(2)]
        for name, whole in self.conv.named_parameters():
            for half, values in zip(halves, whole.chunk(2), strict=True):
                setattr(half, name, nn.Parameter(values.clone()))
        return _SideBySide(nn.Sequential(half, self.activation) for half in halves)


class _SideBySide(nn.ModuleList):
    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(layer(x) for layer in self)


def fold(module: Any) -> Any:
    """Replace, in place and from the inside out, every layer that has a `for_deployment` by what that returns."""
    for name, child in list(module.named_children()):
        setattr(module, name, fold(child))
    return module.for_deployment() if hasattr(module, "for_deployment") else module
