"""The blocks of CSPDarknet, as "YOLOX: Exceeding YOLO Series in 2021" (Ge, 2021) builds them."""

from fractions import Fraction

from torch import Tensor, nn

from detector.model.blocks.base import Block, Inner, untouched
from detector.model.blocks.csp import CrossStage
from detector.model.head import spatial_convs
from detector.model.layers import Channels, Conv, Count, Site


class Focus(Block):
    """A 3x3 convolution over the stacked pixels of each 2x2 patch, as the one 6x6 convolution that it equals."""

    stride = Fraction(2)

    def __init__(self, site: Site, *, channels: Channels) -> None:
        super().__init__()
        self.channels = site.width(channels)
        self.layer = Conv(site.channels, self.channels, kernel=6, stride=2)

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


class CSP(CrossStage):
    """A C3k block whose bottlenecks are a 1x1 and then a 3x3 convolution."""

    def __init__(
        self, site: Site, *, channels: Channels, repeats: Count = 3, shortcut: bool = True, separable: bool = False
    ) -> None:
        def make_unit(width: int) -> nn.Module:
            return _Bottleneck(width, shortcut, separable)

        super().__init__(site.channels, site.width(channels), site.depth(repeats), make_unit)
