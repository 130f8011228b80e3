"""The nodes that turn the network's maps into each anchor's box and logits, as `tensors.boxes_and_logits` does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detector.deploy.graph_builder import GraphBuilder, Value
from detector.inference.onnx_network import map_names

# Tensors inside a file, which the check reads.
BOXES = "decode/boxes"  # [batch, 4, anchors]: xyxy in pixels
LOGITS = "decode/logits"  # [batch, classes, anchors]

_DIRECTIONS = np.array([[-1.0], [-1], [1], [1]])  # of the left, top, right and bottom sides from an anchor point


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


def add_decoding(op: GraphBuilder, maps: Maps) -> None:
    """Add `BOXES` and `LOGITS`."""
    names = map_names(maps.levels)
    side_maps = names[: len(maps.levels)]
    logit_maps = names[len(maps.levels) :]
    sides = op.Concat(*(_flat(op, name, 4 * maps.bins, maps) for name in side_maps), axis=2)
    op.Concat(*(_flat(op, name, maps.classes, maps) for name in logit_maps), axis=2, name=LOGITS)
    points, strides = _fixed_anchors(maps.size, maps.levels) if maps.size else _free_anchors(op, side_maps, maps.levels)
    op.Add(op.Mul(_expected_distances(op, sides, maps), strides), points, name=BOXES)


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
    weighted = op.Mul(op.Softmax(by_side, axis=3), np.arange(maps.bins, dtype=float).reshape(1, 1, 1, -1))
    return op.ReduceSum(weighted, [3], keepdims=0)


def _fixed_anchors(size: tuple[int, int], levels: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's point twice, and its stride in each side's direction: [1, 4, anchors] each."""
    points = []
    strides = []
    for stride in levels:
        y, x = (np.indices((size[0] // stride, size[1] // stride)).reshape(2, -1) + 0.5) * stride
        points.append([x, y, x, y])
        strides.append(_DIRECTIONS * np.full(len(x), stride))
    return np.hstack(points)[None], np.hstack(strides)[None]


def _free_anchors(op: GraphBuilder, level_maps: Sequence[Value], levels: Sequence[int]) -> tuple[Value, Value]:
    """As `_fixed_anchors`, from the shapes that the maps have at run time."""
    points = []
    strides = []
    for level_map, stride in zip(level_maps, levels, strict=True):
        rows = op.Gather(op.Shape(level_map), 2)
        columns = op.Gather(op.Shape(level_map), 3)
        places = op.Range(0, op.Mul(rows, columns), 1)
        y = op.Div(places, columns)
        x = op.Sub(places, op.Mul(y, columns))
        cells = op.Reshape(op.Concat(x, y, x, y, axis=0), [1, 4, -1])
        points.append(op.Mul(op.Add(op.as_float(cells), 0.5), float(stride)))
        strides.append(op.Expand(_DIRECTIONS * stride, op.Shape(cells)))
    return op.Concat(*points, axis=2), op.Concat(*strides, axis=2)
