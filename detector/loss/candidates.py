"""List the (object, anchor) pairs that could be matched: the anchors whose points lie inside each box."""

from typing import NamedTuple

import torch
from torch import Tensor

from detector.ops.anchors import Anchors


class Targets(NamedTuple):
    """All the objects of a batch, on the host."""

    boxes: Tensor  # [objects, 4]: xyxy in pixels
    labels: Tensor  # [objects]
    batch_idx: Tensor  # [objects]: which image of the batch


class Candidates(NamedTuple):
    """On the device. Pairs are grouped by object, and both branches share them."""

    boxes: Tensor  # [4, objects]
    labels: Tensor  # [objects]
    starts: Tensor  # [objects]: each one's first pair
    counts: Tensor  # [objects]
    objects: Tensor  # [pairs]
    anchors: Tensor  # [pairs]: counted across the batch


def find_candidates(targets: Targets, anchors: Anchors) -> Candidates:
    """A box's anchors are one rectangle a level, so the host knows their number without asking the device."""
    device = anchors.points.device
    strides = torch.tensor(anchors.levels)[:, None]
    shapes = torch.tensor(anchors.size[::-1]) // strides  # [levels, 2]: columns, rows
    level_starts = shapes.prod(1).cumsum(0) - shapes.prod(1)

    centres = (targets.boxes[:, None, :2] + targets.boxes[:, None, 2:]) / 2
    sides = targets.boxes[:, None, 2:] - targets.boxes[:, None, :2]
    sides = sides.clamp(min=2 * anchors.levels[0])  # so that the smallest box still covers an anchor
    first = (((centres - sides / 2) / strides - 0.5).floor().long() + 1).clamp(min=0)
    end = ((centres + sides / 2) / strides - 0.5).ceil().long().minimum(shapes)
    extent = (end - first).clamp(min=0)  # [objects, levels, 2]

    # What describes each rectangle, as [objects, levels]. It all goes to the device in one copy.
    counts = extent.prod(2)
    first_pair = counts.flatten().cumsum(0).view_as(counts) - counts
    width, map_width = extent[..., 0], shapes[:, 0].expand_as(counts)
    image_starts = targets.batch_idx[:, None] * anchors.points.shape[1]
    first_anchor = image_starts + level_starts + first[..., 1] * map_width + first[..., 0]
    total = int(counts.sum())
    rectangles = _send(torch.stack([counts, first_pair, first_anchor, width, map_width]).flatten(1), device)
    counts, first_pair, first_anchor, width, map_width = rectangles

    own = torch.repeat_interleave(counts, output_size=total)  # each pair's rectangle
    place, width = torch.arange(total, device=device) - first_pair.gather(0, own), width.gather(0, own)
    inside = first_anchor.gather(0, own) + place // width * map_width.gather(0, own) + place % width
    boxes, labels, levels = _send(targets.boxes.T, device), _send(targets.labels, device), len(anchors.levels)
    return Candidates(boxes, labels, first_pair[::levels], counts.view(-1, levels).sum(1), own // levels, inside)


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    tensor = tensor.contiguous()
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
