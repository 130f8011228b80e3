"""Blocks that double each side of a map."""

import math
from fractions import Fraction
from typing import Literal

import torch
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.blocks.base import Block, Inner, untouched
from detector.model.cpu_gradients import upsample_nearest
from detector.model.layers import Count, Site


class Upsample(Block):
    stride = Fraction(1, 2)

    def __init__(self, site: Site, *, mode: Literal["nearest", "bilinear"] = "nearest") -> None:
        super().__init__()
        self.channels = site.channels
        self.mode = mode

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        if self.mode == "nearest":
            return upsample_nearest(x)
        return nn.functional.interpolate(x, scale_factor=2.0, mode=self.mode)


class DySample(Block):
    """Bilinear upsampling whose sampling points move, from "Learning to Upsample by Learning to Sample" (Liu, 2023).

    Each of `groups` parts of the channels has its own points. `dynamic_scope` makes it the paper's DySample+.
    """

    stride = Fraction(1, 2)

    def __init__(self, site: Site, *, groups: Count = 4, dynamic_scope: bool = False) -> None:
        super().__init__()
        if site.channels % groups:
            fitting = math.gcd(site.channels, groups)
            raise UserError(f"{groups} groups do not divide the {site.channels} channels. Use 'groups: {fitting}'.")
        self.channels = site.channels
        self.groups = groups
        outputs = 2 * groups * 4  # x and y, for each group and each of a position's four new points
        self.offsets = nn.Conv2d(site.channels, outputs, 1)
        nn.init.normal_(self.offsets.weight, std=0.001)
        self.offsets.bias = nn.Parameter(torch.zeros(outputs))
        self.scope = nn.Conv2d(site.channels, outputs, 1, bias=False) if dynamic_scope else None
        if self.scope is not None:
            nn.init.zeros_(self.scope.weight)

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        height, width = x.shape[2:]
        scope = 0.25 if self.scope is None else 0.5 * self.scope(x).sigmoid()
        # In the input's positions, and in float32: bf16 could not tell neighbouring points apart.
        offsets = nn.functional.pixel_shuffle(scope * self.offsets(x), 2).float()
        offsets_x, offsets_y = offsets.chunk(2, dim=1)  # [batch, groups, 2 height, 2 width]
        columns = (torch.arange(2 * width, device=x.device).float() + 0.5) / 2
        rows = (torch.arange(2 * height, device=x.device).float() + 0.5) / 2
        fractions_x = (columns + offsets_x) / width
        fractions_y = (rows[:, None] + offsets_y) / height
        grid = 2 * torch.stack([fractions_x, fractions_y], dim=4).flatten(0, 1) - 1
        parts = x.float().reshape(-1, self.channels // self.groups, height, width)
        sampled = nn.functional.grid_sample(parts, grid, padding_mode="border", align_corners=False)
        return sampled.reshape(-1, self.channels, 2 * height, 2 * width).to(x.dtype)
