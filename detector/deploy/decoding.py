"""The nodes that turn the network's maps into each anchor's box and logits, as `tensors.boxes_and_logits` does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detector.deploy.graph_builder import GraphBuilder, Value
from detector.inference.onnx_network import map_names

# Tensors inside a file, which the check reads.
BOXES = "decode/boxes"  # [batch, 4, anchors]: xyxy in pixels
LOGITS = "decode/logits"  # [batch, classes, anchors]

_DIRECTIONS = np.array([[[-1.0], [-1], [1], [1]]])  # of the left, top, right and bottom sides from an anchor point


class Maps(NamedTuple):
    """The shapes in which a network ends."""

    levels: Sequence[int]
    classes: int
    bins: int  # for each side of a box
    size: tuple[int, int] | None  # of the input, or None where that and the batch are free

    @property
    def anchor_count(self) -> int | None:
        if self.size is None:
            return None
        height, width = self.size
        return sum((height // stride) * (width // stride) for stride in self.levels)


def add_decoding(op: GraphBuilder, maps: Maps, clip: bool = False) -> None:
    """Add `BOXES` and `LOGITS`. With `clip`, boxes end at the input's edges, so that 8 bits have less to span.

    Each level is decoded alone, so that small boxes share no scale with the large ones of another.
    """
    names = map_names(maps.levels)
    boxes = []
    for stride, side_map in zip(maps.levels, names, strict=False):
        distances = _expected_distances(op, _flat(op, side_map, 4 * maps.bins, maps), maps)
        points, room = _fixed_anchors(maps.size, stride) if maps.size else _free_anchors(op, side_map, stride, clip)
        if clip:
            distances = op.Min(distances, room)
        boxes.append(op.Add(op.Mul(distances, _DIRECTIONS * stride), points))
    op.Concat(*boxes, axis=2, name=BOXES)
    op.Concat(*(_flat(op, name, maps.classes, maps) for name in names[len(maps.levels) :]), axis=2, name=LOGITS)


def _batch(maps: Maps) -> int:
    """In a Reshape, 0 keeps an axis. Some converters take only the number."""
    return 1 if maps.size else 0


def _flat(op: GraphBuilder, level_map: Value, channels: int, maps: Maps) -> Value:
    return op.Reshape(level_map, [_batch(maps), channels, -1])


def _expected_distances(op: GraphBuilder, sides: Value, maps: Maps) -> Value:
    if maps.bins == 1:
        return sides
    # Before opset 13, Softmax is right only over the last axis.
    by_side = op.Transpose(op.Reshape(sides, [_batch(maps), 4, maps.bins, -1]), perm=[0, 1, 3, 2])
    # OpenCV 4.8 and pnnx both get a ReduceSum wrong here.
    means = op.MatMul(op.Softmax(by_side, axis=3), np.arange(maps.bins, dtype=float)[:, None])
    return op.Reshape(means, [_batch(maps), 4, -1])


def _fixed_anchors(size: tuple[int, int], stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's point twice, in pixels, and its distances to the input's edges, in strides: [1, 4, anchors]."""
    rows, columns = size[0] // stride, size[1] // stride
    y, x = np.indices((rows, columns)).reshape(2, -1) + 0.5
    return np.array([[x, y, x, y]]) * stride, np.array([[x, y, columns - x, rows - y]])


def _free_anchors(op: GraphBuilder, level_map: Value, stride: int, with_room: bool) -> tuple[Value, Value | None]:
    """As `_fixed_anchors`, from the shape that the map has at run time."""

    def joined(*sides: Value) -> Value:
        return op.Reshape(op.Concat(*sides, axis=0), [1, 4, -1])

    shape = op.Shape(level_map)
    rows = op.Gather(shape, 2)
    columns = op.Gather(shape, 3)
    places = op.Range(0, op.Mul(rows, columns), 1)
    row_numbers = op.Div(places, columns)
    y = op.Add(op.as_float(row_numbers), 0.5)
    x = op.Add(op.as_float(op.Sub(places, op.Mul(row_numbers, columns))), 0.5)
    points = op.Mul(joined(x, y, x, y), float(stride))
    if not with_room:
        return points, None
    return points, joined(x, y, op.Sub(op.as_float(columns), x), op.Sub(op.as_float(rows), y))
