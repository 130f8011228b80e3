"""What the head hands to the loss: predictions for every cell, and the grid that they lie on."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor


class Predictions(NamedTuple):
    """One branch of the head. Cells run level by level, then row by row."""

    distances: Tensor  # [batch, cells, 4]: left, top, right and bottom from the cell's centre, in strides
    logits: Tensor  # [batch, cells, classes]


class Grid(NamedTuple):
    size: tuple[int, int]  # of the input: height, width
    levels: tuple[int, ...]  # each level's stride
    centres: Tensor  # [cells, 2]: x, y in pixels
    strides: Tensor  # [cells, 1]

    def boxes(self, distances: Tensor) -> Tensor:
        """Turn distances [..., cells, 4] into corners in pixels."""
        return decode(distances, self.centres, self.strides)


def decode(distances: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    reach = distances.float() * strides
    return torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=-1)


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)  # a cached grid may later meet autograd
def make_grid(size: tuple[int, int], levels: tuple[int, ...], device: torch.device) -> Grid:
    centres, strides = [], []
    for stride in levels:
        rows, columns = ((torch.arange(side // stride, device=device) + 0.5) * stride for side in size)
        centres.append(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).flatten(0, 1))
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return Grid(size, levels, torch.cat(centres), torch.cat(strides))
