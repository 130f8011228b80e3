"""Blocks of one or two convolutions."""

import math
from fractions import Fraction

import torch
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.attention.base import check_odd
from detector.model.blocks.base import Block, Inner, untouched
from detector.model.layers import Channels, Conv, Count, Site


class GhostConv(nn.Module):
    """Half the channels are cheap, depthwise maps of the other half: "GhostNet" (Han, 2020), with a ratio of 2."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activate: bool = True) -> None:
        super().__init__()
        half = outputs // 2
        self.primary = Conv(inputs, half, kernel, stride, activate=activate)
        self.cheap = Conv(half, half, 5, groups=half, activate=activate)

    def forward(self, x: Tensor) -> Tensor:
        intrinsic = self.primary(x)
        return torch.cat([intrinsic, self.cheap(intrinsic)], dim=1)


class _OneLayer(Block):
    layer: nn.Module

    def __init__(self, channels: int, kernel: int, stride: int) -> None:
        super().__init__()
        check_odd("kernel", kernel)
        self.channels = channels
        self.stride = Fraction(stride)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return self.layer(x)


class ConvBlock(_OneLayer):
    def __init__(
        self,
        site: Site,
        *,
        channels: Channels,
        kernel: Count = 3,
        stride: Count = 1,
        groups: Channels = 1,
        dilation: Count = 1,
        activate: bool = True,
    ) -> None:
        super().__init__(site.width(channels), kernel, stride)
        if site.channels % groups or self.channels % groups:
            raise UserError(
                f"{groups} groups do not divide the {site.channels} channels in and the {self.channels} out. "
                f"Use 'groups: {math.gcd(groups, site.channels, self.channels)}'."
            )
        self.layer = Conv(site.channels, self.channels, kernel, stride, groups, activate, dilation)


class DepthwiseBlock(_OneLayer):
    """A filter for each channel, as in "MobileNets" (Howard, 2017). Where widths differ, the most groups that fit."""

    def __init__(
        self,
        site: Site,
        *,
        channels: Channels | None = None,
        kernel: Count = 3,
        stride: Count = 1,
        dilation: Count = 1,
        activate: bool = True,
    ) -> None:
        super().__init__(site.width(channels) if channels else site.channels, kernel, stride)
        groups = math.gcd(site.channels, self.channels)
        self.layer = Conv(site.channels, self.channels, kernel, stride, groups, activate, dilation)


class GhostBlock(_OneLayer):
    def __init__(
        self, site: Site, *, channels: Channels, kernel: Count = 3, stride: Count = 1, activate: bool = True
    ) -> None:
        super().__init__(site.width(channels), kernel, stride)
        self.layer = GhostConv(site.channels, self.channels, kernel, stride, activate)


class SPPF(Block):
    """Chained max-pools, which see ever wider. `shortcut` adds the input back where the widths agree."""

    def __init__(
        self,
        site: Site,
        *,
        channels: Channels,
        activate: bool = False,
        shortcut: bool = True,
        kernel: Count = 5,
        pools: Count = 3,
    ) -> None:
        super().__init__()
        check_odd("kernel", kernel)
        self.channels = site.width(channels)
        self.shortcut = shortcut and self.channels == site.channels
        self.pools = pools
        half = site.channels // 2
        self.enter = Conv(site.channels, half, activate=activate)
        self.pool = nn.MaxPool2d(kernel, stride=1, padding=kernel // 2)
        self.leave = Conv((1 + pools) * half, self.channels)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(self.pools):
            parts.append(self.pool(parts[-1]))
        y = self.leave(torch.cat(parts, dim=1))
        return x + y if self.shortcut else y
