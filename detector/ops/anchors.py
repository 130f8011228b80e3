"""Anchor points, and the boxes that are predicted from them. Anchors run level by level, then row by row."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Predictions(NamedTuple):
    """One branch of the head, as the loss reads it."""

    distances: Tensor  # [batch, anchors, 4]: left, top, right and bottom from the anchor point, in strides
    logits: Tensor  # [batch, anchors, classes]
    bins: Tensor | None = None  # [batch, anchors, 4 x bins]: the logits behind the distances, in a DFL head


class Anchors(NamedTuple):
    size: tuple[int, int]  # of the input: height, width
    levels: Sequence[int]  # each level's stride
    points: Tensor  # [2, anchors]: x, y in pixels
    strides: Tensor  # [1, anchors]


def make_anchors(size: tuple[int, int], levels: Sequence[int], device: torch.device) -> Anchors:
    points = []
    strides = []
    for stride in levels:
        rows, columns = ((torch.arange(side // stride, device=device).float() + 0.5) * stride for side in size)
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        points.append(torch.stack([x, y]).flatten(1))
        strides.append(torch.full_like(points[-1][:1], stride))
    return Anchors(size=size, levels=levels, points=torch.cat(points, dim=1), strides=torch.cat(strides, dim=1))


def expected_distances(sides: Tensor) -> Tensor:
    """From [batch, 4 x bins, anchors] to [batch, 4, anchors]. With one bin, a side is its distance already."""
    if sides.shape[1] == 4:
        return sides
    chances = sides.unflatten(1, (4, -1)).softmax(2)
    return (chances * torch.arange(chances.shape[2], device=sides.device).float()[:, None]).sum(2)


def decode(distances: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """From distances [..., 4, anchors] to xyxy in pixels, in the same layout."""
    return torch.cat([points, points]) + distances.float() * torch.cat([-strides, -strides, strides, strides])
