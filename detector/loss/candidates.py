"""List the (object, cell) pairs that could be matched: the cells whose centres lie inside each box."""

from typing import NamedTuple

import torch
from torch import Tensor

from detector.ops.anchors import Grid


class Targets(NamedTuple):
    """All the objects of a batch, on the host."""

    boxes: Tensor  # [objects, 4]: corners in pixels
    labels: Tensor  # [objects]
    images: Tensor  # [objects]: which image of the batch


class Candidates(NamedTuple):
    """On the device. Pairs are grouped by object, and both heads share them."""

    boxes: Tensor  # [4, objects]
    labels: Tensor  # [objects]
    starts: Tensor  # [objects]: each one's first pair
    counts: Tensor  # [objects]
    objects: Tensor  # [pairs]
    cells: Tensor  # [pairs]: counted across the batch


def find_candidates(targets: Targets, grid: Grid) -> Candidates:
    """A box's cells are one rectangle a level, so the host knows their number without asking the device."""
    device = grid.centres.device
    strides = torch.tensor(grid.levels)[:, None]
    shapes = torch.tensor(grid.size[::-1]) // strides  # [levels, 2]: columns, rows
    level_starts = shapes.prod(1).cumsum(0) - shapes.prod(1)

    centres = (targets.boxes[:, None, :2] + targets.boxes[:, None, 2:]) / 2
    sides = targets.boxes[:, None, 2:] - targets.boxes[:, None, :2]
    sides = sides.clamp(min=2 * grid.levels[0])  # so that the smallest box still covers a cell
    first = (((centres - sides / 2) / strides - 0.5).floor().long() + 1).clamp(min=0)
    end = ((centres + sides / 2) / strides - 0.5).ceil().long().minimum(shapes)
    extent = (end - first).clamp(min=0)  # [objects, levels, 2]
    counts = extent.prod(2)
    starts = counts.flatten().cumsum(0).view_as(counts) - counts
    corner = targets.images[:, None] * len(grid.centres) + level_starts + first[..., 1] * shapes[:, 0] + first[..., 0]
    total = int(counts.sum())

    def send(tensor: Tensor) -> Tensor:
        tensor = tensor.contiguous()
        return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)

    table = send(torch.stack([counts, starts, corner, extent[..., 0], shapes[:, 0].expand_as(counts)]))
    rectangle = torch.repeat_interleave(table[0].flatten(), output_size=total)
    start, origin, width, pitch = (column.flatten().index_select(0, rectangle) for column in table[1:])
    place = torch.arange(total, device=device) - start
    cells = origin + place // width * pitch + place % width
    objects = rectangle // len(grid.levels)
    return Candidates(send(targets.boxes.T), send(targets.labels), table[1, :, 0], table[0].sum(1), objects, cells)
