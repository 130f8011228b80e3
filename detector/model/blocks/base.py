"""The one calling convention of blocks."""

from collections.abc import Callable
from fractions import Fraction

from torch import Tensor, nn

from detector.model.layers import Count, Site

Inner = Callable[[int, Tensor], Tensor]  # applied to the output of each unit, with the unit's number


def untouched(_: int, x: Tensor) -> Tensor:
    return x


class Block(nn.Module):
    """Built as `Kind(site, **settings)`, where the keyword-only arguments are its YAML settings.

    Called with its input, and with the attention to run inside its units.
    """

    takes_list = False  # whether it gets its inputs as a list, at any strides, in place of their concatenation
    channels: int  # of its output
    stride = Fraction(1)  # of its output, over that of its first input
    unit_count = 0
    unit_channels = 0


class Identity(Block):
    """Its input as it is. It gives a name to a concatenation, or holds attention that other readers bypass."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.channels = site.channels

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return x


class Tap(Identity):
    """One of a timm backbone's feature maps."""

    def __init__(self, site: Site, *, stride: Count) -> None:
        super().__init__(site)
