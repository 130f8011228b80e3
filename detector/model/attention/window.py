"""Sliding-window attention, from "Stand-Alone Self-Attention in Vision Models" (Ramachandran, 2019).

Queries go in small tiles that share one patch of keys, as in HaloNet (Vaswani, 2021). A mask then leaves each query
exactly its own window, less what lies off the map.
"""

import torch
from torch import Tensor

from detector.model.attention.base import Shape, check_odd
from detector.model.attention.mixer import SelfMixer
from detector.model.layers import Count, Dropout, Site


class Window(SelfMixer):
    def __init__(self, site: Site, *, window: Count = 7, heads: Count | None = None, dropout: Dropout = 0.0) -> None:
        super().__init__(site.channels, heads, dropout)
        check_odd("window", window)
        self.reach = window // 2
        self.tile = self.reach + 1

    def _patches(self, shape: Shape, margin: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Each tile's positions with a margin, [tiles, n]; whether they are on the map; and their offsets, [n, 2]."""
        offsets = torch.arange(-margin, self.tile + margin, device=device)
        rows, columns = (torch.arange(0, side, self.tile, device=device)[:, None] + offsets for side in shape)
        rows = rows[:, None, :, None]
        columns = columns[None, :, None, :]
        real = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
        positions = (rows * shape[1] + columns) * real.long()
        count = (self.tile + 2 * margin) ** 2
        places = torch.stack(torch.meshgrid(offsets, offsets, indexing="ij"), dim=2).reshape(count, 2)
        return positions.reshape(-1, count), real.reshape(-1, count), places

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape, present: Tensor | None = None) -> Tensor:
        """With `present`, [batch, frames], the keys and values are those of several frames, not all of which exist."""
        asking, _, asking_places = self._patches(shape, 0, queries.device)
        seen, real, seen_places = self._patches(shape, self.reach, queries.device)
        gaps = (asking_places[:, None] - seen_places).abs()
        near = (gaps[..., 0] <= self.reach) & (gaps[..., 1] <= self.reach)
        visible = near & real[None, :, None]
        if present is not None:
            frames = present.shape[1]
            count = seen.shape[1]
            seen = torch.cat([seen + age * shape[0] * shape[1] for age in range(frames)], dim=1)
            exists = present[:, None, :, None].expand(-1, self.heads, -1, count).reshape(-1, 1, 1, frames * count)
            visible = torch.cat([visible] * frames, dim=3) & exists

        def gather(tokens: Tensor, positions: Tensor) -> Tensor:
            picked = tokens.flatten(0, 1).index_select(1, positions.flatten())
            return picked.reshape(picked.shape[0], -1, positions.shape[1], picked.shape[2])

        mixed = self.attend(gather(queries, asking), gather(keys, seen), gather(values, seen), visible)
        across = (shape[1] + self.tile - 1) // self.tile
        tiled = mixed.reshape(mixed.shape[0], -1, across, self.tile, self.tile, self.value_width).transpose(2, 3)
        padded = tiled.reshape(mixed.shape[0], -1, across * self.tile, self.value_width)
        return padded[:, : shape[0], : shape[1]].reshape(queries.shape[0], self.heads, -1, self.value_width)

    def pairs(self, shape: Shape, source: Shape) -> int:
        return self._pairs_along(shape[0]) * self._pairs_along(shape[1])

    def _pairs_along(self, side: int) -> int:
        return sum(min(place + self.reach + 1, side) - max(place - self.reach, 0) for place in range(side))
