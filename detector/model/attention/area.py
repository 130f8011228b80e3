"""Attention within horizontal strips, from "YOLOv12: Attention-Centric Real-Time Object Detectors" (Tian, 2025).

A strip is whole rows. Where `areas` does not divide the height, the last is shorter.
"""

import math

import torch
from torch import Tensor

from detector.model.attention.base import Shape
from detector.model.attention.mixer import SelfMixer
from detector.model.layers import Count, Dropout, Site


class Area(SelfMixer):
    def __init__(self, site: Site, *, areas: Count = 4, heads: Count | None = None, dropout: Dropout = 0.0) -> None:
        super().__init__(site.channels, heads, dropout)
        self.areas = areas

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, shape: Shape) -> Tensor:
        count = shape[0] * shape[1]
        length = (shape[0] + self.areas - 1) // self.areas * shape[1]
        positions = torch.arange(self.areas * length, device=queries.device)
        real = positions < count

        def strips(tokens: Tensor) -> Tensor:
            padded = tokens.flatten(0, 1).index_select(1, positions * real.long())
            return padded.reshape(padded.shape[0], self.areas, -1, padded.shape[2])

        mixed = self.attend(strips(queries), strips(keys), strips(values), real.reshape(1, self.areas, 1, -1))
        return mixed.reshape(queries.shape[0], self.heads, -1, self.value_width)[:, :, :count]

    def pairs(self, shape: Shape, source: Shape) -> int:
        rows = math.ceil(shape[0] / self.areas)
        return sum((min(rows, shape[0] - top) * shape[1]) ** 2 for top in range(0, shape[0], rows))
