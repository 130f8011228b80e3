"""Upsample integer maps by copying whole pixels.

ONNX Runtime keeps integer maps with their channels last, where its Resize moves one byte at a time. Tile copies runs,
and the transposes around it cancel against the runtime's own.
"""

import numpy as np
import onnx
import onnxscript.optimizer
from onnx import helper, numpy_helper

_DOUBLING = {"mode": b"nearest", "nearest_mode": b"floor", "coordinate_transformation_mode": b"asymmetric"}
_CONSTANTS = {"tiling/axes": [2, 4], "tiling/repeats": [1, 1, 2, 1, 2, 1], "tiling/growth": [1, 2, 2, 1]}


def tile_for_resize(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace, in place, each dequantise, nearest-neighbour doubling and quantise at one scale."""
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def doubles(node: onnx.NodeProto) -> bool:
        settings = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        nearest = node.op_type == "Resize" and all(settings.get(key) == value for key, value in _DOUBLING.items())
        scales = constants.get(node.input[2]) if nearest else None
        return scales is not None and [*numpy_helper.to_array(scales)] == [1, 1, 2, 2]

    nodes = []
    for node in graph.node:
        resize = makers.get(node.input[0]) if node.op_type == "QuantizeLinear" else None
        source = makers.get(resize.input[0]) if resize and doubles(resize) else None
        if source and source.op_type == "DequantizeLinear" and source.input[1:] == node.input[1:]:
            nodes += _tiled(source.input[0], node.output[0])
        else:
            nodes.append(node)
    graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in _CONSTANTS.items())

    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    onnxscript.optimizer.remove_unused_nodes(model)
    return model


def _tiled(source: str, target: str) -> list[onnx.NodeProto]:
    last, spread, tiled, shape, grown, doubled = (f"{target}/{step}" for step in range(6))
    return [
        helper.make_node("Transpose", [source], [last], last, perm=[0, 2, 3, 1]),
        helper.make_node("Unsqueeze", [last, "tiling/axes"], [spread], spread),
        helper.make_node("Tile", [spread, "tiling/repeats"], [tiled], tiled),
        helper.make_node("Shape", [last], [shape], shape),
        helper.make_node("Mul", [shape, "tiling/growth"], [grown], grown),
        helper.make_node("Reshape", [tiled, grown], [doubled], doubled),
        helper.make_node("Transpose", [doubled], [target], target, perm=[0, 3, 1, 2]),
    ]
