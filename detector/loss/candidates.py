"""List the (object, anchor) pairs that could be matched: the anchors whose points lie inside each box."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detector.ops.anchors import Anchors

# The smallest of the padded sizes, which double from there.
MIN_OBJECTS = 256
PAIRS_AN_OBJECT = 512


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


def find_candidates(targets: Targets, anchors: Anchors, padded: bool = False) -> Candidates:
    """A box's anchors are one rectangle a level, so the host knows their number without asking the device.

    With `padded`, the objects and the pairs come in one of a few sizes, whatever the boxes are.
    """
    device = anchors.points.device
    boxes, labels, batch_idx = (column.numpy() for column in targets)
    rectangles = _rectangles(boxes, batch_idx, anchors)
    if padded:
        boxes, labels, rectangles = _pad(boxes, labels, rectangles)
    counts = rectangles[0]
    total = int(counts.sum())
    first_pair = counts.cumsum().reshape(counts.shape) - counts
    table = send(np.stack([first_pair, *rectangles]).reshape(5, counts.size), device)
    labels, starts, counts = send(np.stack([labels, first_pair[:, 0], counts.sum(1)]), device)

    rectangle_of_pair = torch.repeat_interleave(table[1], output_size=total)
    first_pair, _, first_anchor, width, map_width = table.gather(1, rectangle_of_pair.expand(5, -1))
    place = torch.arange(total, device=device) - first_pair
    inside = first_anchor + place // width * map_width + place % width
    return Candidates(
        boxes=send(boxes.T, device),
        labels=labels,
        starts=starts,
        counts=counts,
        objects=rectangle_of_pair // len(anchors.levels),
        anchors=inside,
    )


def _rectangles(boxes: np.ndarray, batch_idx: np.ndarray, anchors: Anchors) -> np.ndarray:
    """[4, objects, levels]: each rectangle's number of anchors, its first anchor, its width, and its map's width."""
    strides = np.array(anchors.levels)[:, None]
    shapes = np.array(anchors.size[::-1]) // strides  # [levels, 2]: columns, rows
    level_starts = shapes.prod(1).cumsum() - shapes.prod(1)

    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    sides = (boxes[:, None, 2:] - boxes[:, None, :2]).clip(2 * anchors.levels[0])  # so that any box covers an anchor
    first = (np.floor((centres - sides / 2) / strides - 0.5).astype(np.int64) + 1).clip(0)
    end = np.minimum(np.ceil((centres + sides / 2) / strides - 0.5).astype(np.int64), shapes)
    extent = (end - first).clip(0)  # [objects, levels, 2]

    map_width = np.broadcast_to(shapes[:, 0], extent.shape[:2])
    image_starts = batch_idx[:, None] * anchors.points.shape[1]
    first_anchor = image_starts + level_starts + first[..., 1] * map_width + first[..., 0]
    return np.stack([extent.prod(2), first_anchor, extent[..., 0], map_width])


def _pad(boxes: np.ndarray, labels: np.ndarray, rectangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add objects that lie far off the image, so that their IoU is 0. The last has all the spare pairs, at anchor 0."""
    pairs = int(rectangles[0].sum())
    capacity = MIN_OBJECTS
    while capacity <= len(boxes) or capacity * PAIRS_AN_OBJECT < pairs:
        capacity *= 2
    spare = np.zeros((4, capacity - len(boxes), rectangles.shape[2]), np.int64)
    spare[2] = 1  # the width, which divides
    spare[0, -1, -1] = capacity * PAIRS_AN_OBJECT - pairs
    far = np.tile(np.array([-2000, -2000, -1999, -1999], boxes.dtype), (spare.shape[1], 1))
    return np.concatenate([boxes, far]), np.pad(labels, (0, len(far))), np.concatenate([rectangles, spare], axis=1)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
