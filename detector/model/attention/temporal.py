"""Causal attention over this frame and the ones before it, with their keys and values as the only memory."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from detector.model.attention.base import Attention, Explanation, Shape
from detector.model.attention.window import Window
from detector.model.layers import Conv, Count, Dropout, Site
from detector.model.memory import Clips, Memory

Frames = Annotated[int, Field(ge=2, le=64)]


class Temporal(Attention):
    """It works on half the channels. With no `window`, it sees a whole stride-32 map, or 5x5 of a finer one."""

    def __init__(
        self,
        site: Site,
        *,
        frames: Frames = 4,
        window: Count | None = None,
        heads: Count | None = None,
        dropout: Dropout = 0.0,
    ) -> None:
        super().__init__()
        half = max(site.channels // 2, 1)
        self.frames = frames
        self.window = window or (5 if site.stride < 32 else 0)
        self.enter = Conv(site.channels, half)
        self.mixer = _AcrossFrames(replace(site, channels=half), frames, self.window, heads, dropout)
        self.heads = self.mixer.heads
        self.leave = Conv(half, site.channels, activate=False)

    def forward(self, x: Tensor, source: Tensor, memory: Memory | None = None) -> Tensor:
        return x + self.leave(self.mixer.across(self.enter(x), memory or Clips(1)))

    def pairs(self, shape: Shape, source: Shape) -> int:
        return self.frames * (self.mixer.pairs(shape, source) if self.window else (shape[0] * shape[1]) ** 2)

    def explain(self, x: Tensor, source: Tensor, cell: int, memory: Memory | None = None) -> Explanation:
        """One map for each age, the newest first: the mean over the heads."""
        shape = x.shape[2], x.shape[3]
        queries, keys, values, present, _ = self.mixer.recall(self.enter(x), memory or Clips(1))
        with torch.enable_grad():
            values = values.detach().clone().requires_grad_()
            mixed = self.mixer.mix(queries, keys, values, shape, present)
            (weights,) = torch.autograd.grad(mixed[0, :, cell, 0].sum(), values)
        return Explanation(maps=weights[0, :, :, 0].mean(0).reshape(self.frames, *shape))


class _AcrossFrames(Window):
    def __init__(self, site: Site, frames: int, window: int, heads: int | None, dropout: float) -> None:
        super().__init__(site, window=window or 1, heads=heads, dropout=dropout)
        self.frames = frames
        self.whole_map = not window
        # Added to each frame's keys and values as they are read, so that the cache need not change as it ages.
        self.age = nn.Parameter(0.5 * torch.randn(frames, self.heads, self.key_width + self.value_width))
        # A depthwise kernel for each age tells where things were, from which motion follows.
        channels = frames * site.channels
        self.position = Conv(channels, channels, 3, groups=channels, activate=False)

    def recall(self, x: Tensor, memory: Memory) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Queries; all ages' keys and values, as tokens; which ages exist, [batch, frames]; and the values as a map."""
        queries, now = self.qkv(x).unflatten(1, (self.heads, -1)).split([self.key_width, self.age.shape[2]], dim=2)
        # A channel of ones marks a real frame, so that a state of zeros is an empty one.
        cached = torch.cat([now.flatten(1, 2), torch.ones_like(now[:, 0, :1])], dim=1)
        by_age = memory.recall(cached, self.frames)
        present = by_age[:, :, -1, 0, 0] > 0.5
        by_age = by_age[:, :, :-1].unflatten(2, (self.heads, -1))
        aged = by_age + self.age.to(by_age.dtype)[..., None, None]  # [batch, frames, heads, width, height, width]
        tokens = aged.flatten(4).permute(0, 2, 1, 4, 3).flatten(2, 3)
        keys, values = tokens.split([self.key_width, self.value_width], dim=3)
        return queries.flatten(3).mT, keys, values, present, by_age[:, :, :, self.key_width :].flatten(1, 3)

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape, present: Tensor | None = None) -> Tensor:
        if not self.whole_map or present is None:
            return super().mix(queries, keys, values, shape, present)
        visible = present[:, :, None].expand(-1, -1, shape[0] * shape[1]).flatten(1)
        return self.attend(queries, keys, values, visible[:, None, None])

    def across(self, x: Tensor, memory: Memory) -> Tensor:
        shape = x.shape[2], x.shape[3]
        queries, keys, values, present, value_maps = self.recall(x, memory)
        mixed = self.as_map(self.mix(queries, keys, values, shape, present), shape)
        places = self.position(self.laid_out(value_maps)).unflatten(1, (self.frames, -1)).sum(1)
        return self.finish(x, mixed + places)
