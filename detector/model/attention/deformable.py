"""A few learnt sampling points for each position, from "Deformable DETR" (Zhu, 2021), on a single scale."""

import math

import torch
from torch import Tensor, nn

from detector.model.attention.base import Shape
from detector.model.attention.mixer import Mixer
from detector.model.layers import Conv, Count, Dropout, Site


class Deformable(Mixer):
    """Its "queries" are the points' offsets, x then y in positions, and its "keys" are their scores."""

    def __init__(self, site: Site, *, points: Count = 4, heads: Count | None = None, dropout: Dropout = 0.0) -> None:
        super().__init__(site.channels, heads, dropout)
        self.points = points
        self.values = Conv(site.channels, site.channels, activate=False)
        self.offsets = nn.Conv2d(site.channels, self.heads * points * 2, 1)
        self.scores = nn.Conv2d(site.channels, self.heads * points, 1, bias=False)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.scores.weight)
        # The paper gives each of eight heads a direction. There may be one head here, so each point gets its own.
        angles = torch.arange(self.heads * points).view(points, self.heads).T * (2 * math.pi / (self.heads * points))
        start = torch.stack([angles.cos(), angles.sin()], dim=2) * (1 + torch.arange(self.heads) % 2).view(-1, 1, 1)
        self.offsets.bias = nn.Parameter(start.flatten())

    def embed(self, x: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return (
            self.as_tokens(self.offsets(x), 2 * self.points),
            self.as_tokens(self.scores(x), self.points),
            self.as_tokens(self.values(x), self.value_width),
        )

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape) -> Tensor:
        offsets = queries.float().reshape(queries.shape[0] * self.heads, *shape, self.points, 2)
        rows, columns = (torch.arange(side, device=values.device).float() + 0.5 for side in shape)
        x = (columns[:, None] + offsets[..., 0]) / shape[1]
        y = (rows[:, None, None] + offsets[..., 1]) / shape[0]
        grid = torch.stack([x, y], dim=4).flatten(1, 2) * 2 - 1
        maps = values.float().transpose(2, 3).reshape(-1, self.value_width, *shape)
        sampled = nn.functional.grid_sample(maps, grid, align_corners=False)  # zero off the map
        mixed = (sampled * keys.float().softmax(3).flatten(0, 1)[:, None]).sum(3)
        return mixed.reshape(queries.shape[0], self.heads, self.value_width, -1).transpose(2, 3).to(values.dtype)

    def pairs(self, shape: Shape, source: Shape) -> int:
        return shape[0] * shape[1] * self.points
