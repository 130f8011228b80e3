"""The blocks that a node can be. A constructor's keyword-only arguments are its YAML settings."""

from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.layers import Channels, Conv, Count, Fork, Site

Inner = Callable[[int, Tensor], Tensor]  # applied to the output of each unit, with the unit's number


def untouched(_: int, x: Tensor) -> Tensor:
    return x


class Block(nn.Module):
    """Called with its input and the attention to run inside its units."""

    channels: int
    stride = Fraction(1)
    unit_count = 0
    unit_channels = 0


class ConvBlock(Block):
    def __init__(self, site: Site, *, channels: Channels, kernel: Count = 3, stride: Count = 1) -> None:
        super().__init__()
        if kernel % 2 == 0:
            raise UserError(f"'kernel' must be odd. Use {kernel - 1} or {kernel + 1}.")
        self.channels, self.stride = site.width(channels), Fraction(stride)
        self.layer = Conv(site.channels, self.channels, kernel, stride)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return self.layer(x)


class Upsample(Block):
    stride = Fraction(1, 2)

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.channels = site.channels

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return nn.functional.interpolate(x, scale_factor=2.0, mode="nearest")


class Bottleneck(nn.Module):
    def __init__(self, channels: int, hidden: int, shortcut: bool = True) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.first = Conv(channels, hidden, 3)
        self.second = Conv(hidden, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        return x + y if self.shortcut else y


class C3kUnit(nn.Module):
    """Half the width goes through bottlenecks, and half around them."""

    def __init__(self, inputs: int, outputs: int, repeats: int = 2) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = Conv(inputs, half)
        self.bypass = Conv(inputs, half)
        self.units = nn.ModuleList(Bottleneck(half, half) for _ in range(repeats))
        self.leave = Conv(2 * half, outputs)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        y = self.enter(x)
        for number, unit in enumerate(self.units):
            y = inner(number, unit(y))
        return self.leave(torch.cat([y, self.bypass(x)], dim=1))


class C3k(C3kUnit, Block):
    def __init__(self, site: Site, *, channels: Channels, repeats: Count = 2) -> None:
        super().__init__(site.channels, site.width(channels), site.depth(repeats))
        self.channels = site.width(channels)
        self.unit_count, self.unit_channels = len(self.units), self.channels // 2


class _Chain(Block):
    """A chain of units, with the output of every one joined at the end."""

    def __init__(
        self, site: Site, channels: int, repeats: int, expansion: float, unit: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.channels, self.unit_count = site.width(channels), site.depth(repeats)
        width = self.unit_channels = max(int(self.channels * expansion), 2)
        self.enter = Fork(site.channels, width)
        self.units = nn.ModuleList(unit(width) for _ in range(self.unit_count))
        self.leave = Conv((2 + self.unit_count) * width, self.channels)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        parts = list(self.enter(x))
        for number, unit in enumerate(self.units):
            parts.append(inner(number, unit(parts[-1])))
        return self.leave(torch.cat(parts, dim=1))


class C3k2(_Chain):
    def __init__(
        self,
        site: Site,
        *,
        channels: Channels,
        repeats: Count = 1,
        expansion: Annotated[float, Field(gt=0, le=4)] = 0.5,
        unit: Literal["bottleneck", "c3k"] = "bottleneck",
    ) -> None:
        def make(width: int) -> nn.Module:
            return C3kUnit(width, width) if unit == "c3k" else Bottleneck(width, width // 2)

        super().__init__(site, channels, repeats, expansion, make)


class C2f(_Chain):
    """YOLOv8's block, whose bottlenecks do not narrow."""

    def __init__(self, site: Site, *, channels: Channels, repeats: Count = 1, shortcut: bool = True) -> None:
        super().__init__(site, channels, repeats, 0.5, lambda width: Bottleneck(width, width, shortcut))


class SPPF(Block):
    """Chained max-pools, which see ever wider. `shortcut` adds the input back where the widths agree."""

    def __init__(self, site: Site, *, channels: Channels, activate: bool = False, shortcut: bool = True) -> None:
        super().__init__()
        self.channels = site.width(channels)
        self.shortcut = shortcut and self.channels == site.channels
        half = site.channels // 2
        self.enter = Conv(site.channels, half, activate=activate)
        self.leave = Conv(4 * half, self.channels)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        y = self.leave(torch.cat(parts, dim=1))
        return x + y if self.shortcut else y


class Tap(Block):
    """One of a timm backbone's feature maps."""

    def __init__(self, site: Site, *, stride: Count) -> None:
        super().__init__()
        self.channels = site.channels

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return x


BLOCKS: dict[str, type[nn.Module]] = {
    "conv": ConvBlock,
    "c2f": C2f,
    "c3k": C3k,
    "c3k2": C3k2,
    "sppf": SPPF,
    "upsample": Upsample,
    "backbone": Tap,
}
