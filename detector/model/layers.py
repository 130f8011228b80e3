"""The convolution that every block is made of, and what the builder tells a block about its place."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from detector.model.spec import Scale

Channels = Annotated[int, Field(gt=0, le=16384)]
Count = Annotated[int, Field(gt=0, le=64)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Site:
    """Where a block or an attention layer sits."""

    channels: int  # of its input
    source_channels: int  # of the map that attention reads its keys from
    scale: Scale

    def width(self, channels: int) -> int:
        """Scale a channel count from the YAML."""
        return math.ceil(min(channels, self.scale.max_channels) * self.scale.width / 8) * 8

    def depth(self, repeats: int) -> int:
        """Scale a repeat count from the YAML."""
        return max(round(repeats * self.scale.depth), 1)


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off, if it is what made `x`."""
    return torch.autocast(x.device.type, enabled=False) if x.element_size() == 2 else nullcontext()


class Conv(nn.Module):
    """Convolution, BatchNorm and SiLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, activate: bool = True
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3)
        self.activate = activate

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return nn.functional.silu(x) if self.activate else x


class Fork(Conv):
    """A 1x1 Conv whose output is cut into two halves."""

    def __init__(self, inputs: int, half: int) -> None:
        super().__init__(inputs, 2 * half)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return super().forward(x).chunk(2, dim=1)
