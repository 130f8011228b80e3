"""Cross-stage partial blocks: part of the width goes through a series of units, and part goes around them."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.blocks.base import Block, Inner, untouched
from detector.model.blocks.convolutions import GhostConv
from detector.model.layers import Channels, Conv, Count, Expansion, Fork, Site

MakeUnit = Callable[[int], nn.Module]  # from its width, which it keeps


class Bottleneck(nn.Module):
    def __init__(self, channels: int, hidden: int, shortcut: bool = True) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.first = Conv(channels, hidden, 3)
        self.second = Conv(hidden, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        return x + y if self.shortcut else y


class GhostBottleneck(nn.Module):
    """GhostNet's unit at stride 1, narrowed to half in the middle as YOLO networks have it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = GhostConv(channels, channels // 2)
        self.second = GhostConv(channels // 2, channels, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x))


class CrossStage(Block):
    """One 1x1 Conv leads into the units and another around them, each to half the width."""

    def __init__(self, inputs: int, outputs: int, repeats: int, make_unit: MakeUnit) -> None:
        super().__init__()
        half = outputs // 2
        self.channels = outputs
        self.unit_count = repeats
        self.unit_channels = half
        self.enter = Conv(inputs, half)
        self.bypass = Conv(inputs, half)
        self.units = nn.ModuleList(make_unit(half) for _ in range(repeats))
        self.leave = Conv(2 * half, outputs)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        y = self.enter(x)
        for number, unit in enumerate(self.units):
            y = inner(number, unit(y))
        return self.leave(torch.cat([y, self.bypass(x)], dim=1))


def _c3k_unit(width: int, shortcut: bool) -> nn.Module:
    return CrossStage(width, width, 2, lambda half: Bottleneck(half, half, shortcut))


class C3k(CrossStage):
    def __init__(self, site: Site, *, channels: Channels, repeats: Count = 2) -> None:
        super().__init__(site.channels, site.width(channels), site.depth(repeats), lambda half: Bottleneck(half, half))


class C3Ghost(CrossStage):
    def __init__(self, site: Site, *, channels: Channels, repeats: Count = 1) -> None:
        super().__init__(site.channels, site.width(channels), site.depth(repeats), GhostBottleneck)


class _Units(Block):
    """Knows how many units it has, and how wide they are."""

    def __init__(self, site: Site, channels: int, repeats: int, expansion: float) -> None:
        super().__init__()
        self.channels = site.width(channels)
        self.unit_count = site.depth(repeats)
        self.unit_channels = max(int(self.channels * expansion), 2)

    def make_units(self, make_unit: MakeUnit) -> nn.ModuleList:
        return nn.ModuleList(make_unit(self.unit_channels) for _ in range(self.unit_count))


class C2(_Units):
    """One Conv gives both halves. The first goes through the units, and only the last unit's output is kept."""

    def __init__(self, site: Site, *, channels: Channels, repeats: Count = 1, shortcut: bool = True) -> None:
        super().__init__(site, channels, repeats, expansion=0.5)
        self.enter = Fork(site.channels, self.unit_channels)
        self.units = self.make_units(lambda width: Bottleneck(width, width, shortcut))
        self.leave = Conv(2 * self.unit_channels, self.channels)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        y, bypass = self.enter(x)
        for number, unit in enumerate(self.units):
            y = inner(number, unit(y))
        return self.leave(torch.cat([y, bypass], dim=1))


def _run_chain(parts: list[Tensor], units: nn.ModuleList, inner: Inner) -> Tensor:
    """Run the units in a chain from the last part, and concatenate the parts and every unit's output."""
    for number, unit in enumerate(units):
        parts.append(inner(number, unit(parts[-1])))
    return torch.cat(parts, dim=1)


class _Chain(_Units):
    """One Conv gives both halves. The second starts a chain of units, and the output of every one is kept."""

    def __init__(self, site: Site, channels: int, repeats: int, expansion: float, make_unit: MakeUnit) -> None:
        super().__init__(site, channels, repeats, expansion)
        self.enter = Fork(site.channels, self.unit_channels)
        self.units = self.make_units(make_unit)
        self.leave = Conv((2 + self.unit_count) * self.unit_channels, self.channels)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return self.leave(_run_chain(list(self.enter(x)), self.units, inner))


class C2f(_Chain):
    """YOLOv8's block, whose bottlenecks do not narrow."""

    def __init__(
        self, site: Site, *, channels: Channels, repeats: Count = 1, shortcut: bool = True, expansion: Expansion = 0.5
    ) -> None:
        super().__init__(site, channels, repeats, expansion, lambda width: Bottleneck(width, width, shortcut))


class C3k2(_Chain):
    """The block of YOLO11 and YOLO26."""

    def __init__(
        self,
        site: Site,
        *,
        channels: Channels,
        repeats: Count = 1,
        expansion: Expansion = 0.5,
        unit: Literal["bottleneck", "c3k"] = "bottleneck",
        shortcut: bool = True,
    ) -> None:
        def make_unit(width: int) -> nn.Module:
            return _c3k_unit(width, shortcut) if unit == "c3k" else Bottleneck(width, width // 2, shortcut)

        super().__init__(site, channels, repeats, expansion, make_unit)


class RELAN(_Units):
    """The R-ELAN of "YOLOv12" (Tian, 2025): a chain of units with no second half beside it.

    Units of `identity` are only places for inner attention. `residual` adds the output to the input, by a learnt
    scale that starts small.
    """

    def __init__(
        self,
        site: Site,
        *,
        channels: Channels,
        repeats: Count = 1,
        expansion: Expansion = 0.5,
        unit: Literal["c3k", "identity"] = "c3k",
        shortcut: bool = True,
        residual: bool = False,
    ) -> None:
        super().__init__(site, channels, repeats, expansion)
        if residual and self.channels != site.channels:
            raise UserError(f"'residual' cannot add {self.channels} channels to {site.channels}. Change 'channels'.")
        self.enter = Conv(site.channels, self.unit_channels)
        self.units = self.make_units(lambda width: _c3k_unit(width, shortcut) if unit == "c3k" else nn.Identity())
        self.leave = Conv((1 + self.unit_count) * self.unit_channels, self.channels)
        self.layer_scale = nn.Parameter(torch.full((self.channels,), 0.01)) if residual else None

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        y = self.leave(_run_chain([self.enter(x)], self.units, inner))
        if self.layer_scale is None:
            return y
        return x + self.layer_scale.view(1, -1, 1, 1).to(y.dtype) * y
