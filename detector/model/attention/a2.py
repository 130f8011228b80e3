"""The area attention (A2) of "YOLOv12: Attention-Centric Real-Time Object Detectors" (Tian, 2025), tensor for tensor.

It differs from the `area` kind in its shell: heads of 32 channels, keys as wide as values, and a 7x7 convolution for
position. Its areas are equal runs of positions, row by row, and need not be whole rows.
"""

import math

import torch
from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation, Shape
from detector.model.attention.mixer import HIDDEN
from detector.model.layers import Conv, Count, Expansion, Site

HEAD_WIDTH = 32


class _Layer(nn.Module):
    """Residual attention, then a residual feed-forward. Tokens are [batch, heads, positions, width]."""

    def __init__(self, channels: int, areas: int, expansion: float) -> None:
        super().__init__()
        self.areas = areas
        most_heads = max(channels // HEAD_WIDTH, 1)
        self.heads = max(count for count in range(1, most_heads + 1) if channels % count == 0)
        self.width = channels // self.heads
        hidden = max(int(channels * expansion), 1)
        self.qkv = Conv(channels, 3 * channels, activate=False)
        self.position = Conv(channels, channels, 7, groups=channels, activate=False)
        self.project = Conv(channels, channels, activate=False)
        self.feed = nn.Sequential(Conv(channels, hidden), Conv(hidden, channels, activate=False))

    def embed(self, x: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values."""
        return self.qkv(x).reshape(x.shape[0], self.heads, 3 * self.width, -1).mT.chunk(3, dim=3)

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        batch, _, count, _ = queries.shape
        tokens = [queries, keys, values]
        bias = None
        if self.areas > 1 and (not isinstance(count, int) or count % self.areas):  # a dynamic export cannot tell
            length = (count + self.areas - 1) // self.areas
            positions = torch.arange(self.areas * length, device=queries.device)
            is_real = positions < count
            tokens = [part.index_select(2, positions * is_real.long()) for part in tokens]
            bias = (~is_real).to(queries.dtype).reshape(1, self.areas, 1, -1) * HIDDEN
        queries, keys, values = (part.reshape(batch * self.heads, self.areas, -1, self.width) for part in tokens)
        if torch.compiler.is_exporting():  # the fused kernel's ONNX form has more transposes
            scores = (queries * self.width**-0.5) @ keys.mT
            mixed = (scores if bias is None else scores + bias).softmax(-1) @ values
        else:
            dense = (part.contiguous() for part in (queries, keys, values))
            mixed = nn.functional.scaled_dot_product_attention(*dense, attn_mask=bias)  # type: ignore[misc, arg-type]
        return mixed.reshape(batch, self.heads, -1, self.width)[:, :, :count]

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.embed(x)
        mixed = self.mix(queries, keys, values).mT.reshape(x.shape)
        x = x + self.project(mixed + self.position(values.mT.reshape(x.shape)))
        return x + self.feed(x)

    def weights_of(self, x: Tensor, cell: int) -> Tensor:
        """[heads, height, width]: what one cell of the first image attends to."""
        queries, keys, _ = self.embed(x)
        count = keys.shape[2]
        length = math.ceil(count / self.areas)
        in_area = torch.arange(count, device=x.device) // length == cell // length
        scores = (keys[0] @ queries[0, :, cell, :, None])[..., 0] * self.width**-0.5
        return scores.masked_fill(~in_area, -math.inf).softmax(1).unflatten(1, x.shape[2:])


class A2(Attention):
    def __init__(self, site: Site, *, areas: Count = 4, expansion: Expansion = 2.0) -> None:
        super().__init__()
        self.areas = areas
        self.layers = nn.ModuleList(_Layer(site.channels, areas, expansion) for _ in range(2))

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    def pairs(self, shape: Shape, source: Shape) -> int:
        count = shape[0] * shape[1]
        length = math.ceil(count / self.areas)
        return sum(min(length, count - start) ** 2 for start in range(0, count, length))

    def explain(self, x: Tensor, source: Tensor, cell: int) -> Explanation:
        """The heads of both layers, in order."""
        maps = []
        for layer in self.layers:
            maps.append(layer.weights_of(x, cell))  # type: ignore[operator]
            x = layer(x)
        return Explanation(maps=torch.cat(maps))
