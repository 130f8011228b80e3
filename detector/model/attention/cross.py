"""Queries from this node, and keys and values from an earlier one.

This is the encoder-decoder attention of "Attention Is All You Need" (Vaswani, 2017), between two levels of the pyramid.
It matches by content, with no position encoding.
"""

from torch import Tensor

from detector.model.attention.base import Shape
from detector.model.attention.mixer import Mixer
from detector.model.layers import Conv, Count, Dropout, Site


class Cross(Mixer):
    reads_source = True
    dense = True

    def __init__(self, site: Site, *, heads: Count | None = None, dropout: Dropout = 0.0) -> None:
        super().__init__(site.channels, heads, dropout)
        self.queries = Conv(site.channels, self.heads * self.key_width, activate=False)
        self.keys = Conv(site.source_channels, self.heads * self.key_width, activate=False)
        self.values = Conv(site.source_channels, site.channels, activate=False)

    def embed(self, x: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return (
            self.as_tokens(self.queries(x), self.key_width),
            self.as_tokens(self.keys(source), self.key_width),
            self.as_tokens(self.values(source), self.value_width),
        )

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape) -> Tensor:
        return self.attend(queries, keys, values)

    def pairs(self, shape: Shape, source: Shape) -> int:
        return shape[0] * shape[1] * source[0] * source[1]
