"""Task-aligned assignment (TAL, from "TOOD", Feng, 2021) on a flat list of candidate pairs.

Memory grows with the pairs, not with images x objects x anchors, and every shape is known on the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from detector.loss.candidates import Candidates
from detector.loss.iou import ciou


class Assignment(NamedTuple):
    """A fixed number of slots an object. An empty slot has the target 0."""

    anchors: Tensor  # counted across the batch
    objects: Tensor
    targets: Tensor  # the soft class target, which also weighs the box losses


@torch.no_grad()
def candidate_iou(boxes: Tensor, candidates: Candidates) -> Tensor:
    """Each pair's CIoU, floored at 0. `boxes` are xyxy, [4, batch x anchors]."""
    target = _columns(candidates.boxes, candidates.objects)
    predicted = _columns(boxes, candidates.anchors)
    return ciou(target, predicted).clamp(min=0).nan_to_num(0)


@torch.no_grad()
def assign(
    iou: Tensor, logits: Tensor, candidates: Candidates, alpha: float, beta: float, topk: int, one2one: bool
) -> Assignment:
    """Give each object its `topk` best anchors and settle conflicts; for `one2one`, then keep only its best.

    `iou` is from `candidate_iou`, and `logits` are [batch x anchors, classes].
    """
    objects = candidates.objects
    anchors = candidates.anchors
    if not len(anchors):
        return Assignment(anchors, objects, candidates.boxes.new_zeros(0))
    scores = logits.flatten()[anchors * logits.shape[1] + candidates.labels[objects]].float().sigmoid()
    metric = (scores.pow(alpha) * iou.pow(beta)).nan_to_num(0)

    pairs, live = _top_pairs(metric, candidates, topk)
    pairs, live = _settle_conflicts(pairs, live, iou, anchors, len(logits))
    matched = objects[pairs]
    metric = metric[pairs] * live
    iou = iou[pairs] * live
    count = len(candidates.labels)
    if one2one:
        live &= _is_best(metric, matched, count)
        metric = metric * live
        iou = iou * live
    # An object's best anchor gets its best IoU as the target, and the others get theirs in proportion.
    best_iou = _largest(iou, matched, count)[matched]
    best_metric = _largest(metric, matched, count)[matched]
    return Assignment(anchors=anchors[pairs], objects=matched, targets=metric * best_iou / (best_metric + 1e-9))


def _top_pairs(metric: Tensor, candidates: Candidates, topk: int) -> tuple[Tensor, Tensor]:
    """The pair in each of [objects x topk] slots, and whether the slot is really filled."""
    # One sort ranks the pairs of every object: the bits of a float that is not negative order as an integer's do.
    order = (candidates.objects * 2**31 - metric.abs().view(torch.int32)).argsort(stable=True)
    ranks = torch.arange(topk, device=metric.device)
    pairs = order[(candidates.starts[:, None] + ranks).clamp(max=len(metric) - 1).flatten()]
    return pairs, (ranks < candidates.counts[:, None]).flatten() & (metric[pairs] > 0)


def _settle_conflicts(pairs: Tensor, live: Tensor, iou: Tensor, anchors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """An anchor claimed twice goes to the candidate of highest IoU, even one that did not claim it, in one slot."""
    claimed = anchors[pairs]
    claims = anchors.new_zeros(count).scatter_add_(0, claimed, live.long())
    pairs = torch.where(claims[claimed] > 1, _best(iou, anchors, count)[claimed], pairs)
    return pairs, live & _is_best(live.float(), claimed, count)


def _is_best(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return _best(values, groups, count)[groups] == torch.arange(len(values), device=values.device)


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
