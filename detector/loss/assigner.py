"""Task-aligned assignment ("TOOD", Feng, 2021) on a flat list of candidate pairs.

Memory grows with the pairs, not with images x objects x cells, and every shape is known on the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from detector.loss.candidates import Candidates
from detector.loss.iou import ciou
from detector.ops.anchors import Grid, Predictions


class Assignment(NamedTuple):
    """A fixed number of slots an object. An empty slot has the target 0."""

    cells: Tensor  # counted across the batch
    objects: Tensor
    targets: Tensor  # the soft class target, which also weighs the box losses


@torch.no_grad()
def assign(
    predictions: Predictions, candidates: Candidates, grid: Grid, power: float, top: int, single: bool
) -> Assignment:
    """Give each object its `top` best cells and settle conflicts; with `single`, then keep only its best.

    A cell is as good as the root of its class score, times its overlap to the `power`.
    """
    objects, cells = candidates.objects, candidates.cells
    if not len(cells):
        return Assignment(cells, objects, candidates.boxes.new_zeros(0))
    object_count, cell_count = len(candidates.labels), predictions.logits.shape[:2].numel()

    boxes = grid.boxes(predictions.distances).flatten(0, 1).T.contiguous()
    overlap = ciou(_columns(candidates.boxes, objects), _columns(boxes, cells)).clamp(min=0).nan_to_num(0)
    logits = predictions.logits.flatten()[cells * predictions.logits.shape[2] + candidates.labels[objects]]
    metric = (logits.float().sigmoid().sqrt() * overlap.pow(power)).nan_to_num(0)

    # One sort ranks the pairs of every object: the bits of a float that is not negative order as an integer's do.
    order = (objects * 2**31 - metric.abs().view(torch.int32)).argsort(stable=True)
    ranks = torch.arange(top, device=cells.device)
    pairs = order[(candidates.starts[:, None] + ranks).clamp(max=len(cells) - 1).flatten()]
    live = (ranks < candidates.counts[:, None]).flatten() & (metric[pairs] > 0)

    # A cell claimed twice goes to the candidate that overlaps most, even one that did not claim it, in one slot.
    claimed = cells[pairs]
    claims = cells.new_zeros(cell_count).scatter_add_(0, claimed, live.long())
    pairs = torch.where(claims[claimed] > 1, _best(overlap, cells, cell_count)[claimed], pairs)
    slots = torch.arange(len(pairs), device=cells.device)
    live &= _best(live.float(), claimed, cell_count)[claimed] == slots

    owners, metric, overlap = objects[pairs], metric[pairs] * live, overlap[pairs] * live
    if single:
        live &= _best(metric, owners, object_count)[owners] == slots
        metric, overlap = metric * live, overlap * live
    best_overlap, best_metric = (_largest(values, owners, object_count)[owners] for values in (overlap, metric))
    return Assignment(claimed, owners, metric * best_overlap / (best_metric + 1e-9))


def _columns(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(1, index.expand(len(table), -1))


def _largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_reduce_(0, groups, values, "amax")


def _best(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The position of each group's first largest value. Values are not negative."""
    last = len(values) - 1
    positions = torch.arange(len(values), device=values.device, dtype=torch.int32)
    positions = torch.where(values == _largest(values, groups, count)[groups], positions, last)
    return positions.new_full((count,), last).scatter_reduce_(0, groups, positions, "amin").long()
