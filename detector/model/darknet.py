"""The blocks of CSPDarknet, as "YOLOX: Exceeding YOLO Series in 2021" (Ge, 2021) builds them."""

from fractions import Fraction

import torch
from torch import Tensor, nn

from detector.model.blocks import Block, Inner, untouched
from detector.model.head import spatial_convs
from detector.model.layers import Channels, Conv, Count, Site


class Focus(Block):
    """A 3x3 convolution over the stacked pixels of each 2x2 patch, as the one 6x6 convolution that it equals."""

    stride = Fraction(2)

    def __init__(self, site: Site, *, channels: Channels) -> None:
        super().__init__()
        self.channels = site.width(channels)
        self.layer = Conv(site.channels, self.channels, kernel=6, stride=2)
        self.layer.conv.padding = (2, 2)  # one patch

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return self.layer(x)


class Downsample(Block):
    """A 3x3 convolution of stride 2."""

    stride = Fraction(2)

    def __init__(self, site: Site, *, channels: Channels, separable: bool = False) -> None:
        super().__init__()
        self.channels = site.width(channels)
        self.layers = nn.Sequential(*spatial_convs(site.channels, self.channels, separable, stride=2))

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return self.layers(x)


class _Bottleneck(nn.Module):
    def __init__(self, channels: int, shortcut: bool, separable: bool) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.first = Conv(channels, channels)
        self.second = nn.Sequential(*spatial_convs(channels, channels, separable))

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        return x + y if self.shortcut else y


class CSP(Block):
    """A C3k block whose bottlenecks are a 1x1 and then a 3x3 convolution."""

    def __init__(
        self, site: Site, *, channels: Channels, repeats: Count = 3, shortcut: bool = True, separable: bool = False
    ) -> None:
        super().__init__()
        self.channels = site.width(channels)
        self.unit_count = site.depth(repeats)
        self.unit_channels = half = self.channels // 2
        self.enter = Conv(site.channels, half)
        self.bypass = Conv(site.channels, half)
        self.units = nn.ModuleList(_Bottleneck(half, shortcut, separable) for _ in range(self.unit_count))
        self.leave = Conv(2 * half, self.channels)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        y = self.enter(x)
        for number, unit in enumerate(self.units):
            y = inner(number, unit(y))
        return self.leave(torch.cat([y, self.bypass(x)], dim=1))
