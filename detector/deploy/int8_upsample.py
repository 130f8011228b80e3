"""Upsample integer maps by copying whole pixels.

ONNX Runtime keeps integer maps with their channels last, where its Resize moves one byte at a time. Tile copies runs,
and the transposes around it cancel against the runtime's own.
"""

import numpy as np
import onnx
import onnxscript.optimizer
from onnx import helper, numpy_helper

_NEAREST = {"mode": b"nearest", "nearest_mode": b"floor", "coordinate_transformation_mode": b"asymmetric"}
_CONSTANTS = {"tiling/axes": [2, 4], "tiling/repeats": [1, 1, 2, 1, 2, 1], "tiling/growth": [1, 2, 2, 1]}


def tile_for_resize(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace, in place, each dequantise, nearest-neighbour doubling and quantise at one scale."""
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        source = _doubled_map(node, makers, constants)
        nodes += _tiling(source, node.output[0]) if source else [node]
    for name, values in _CONSTANTS.items():
        graph.initializer.append(numpy_helper.from_array(np.array(values), name))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    onnxscript.optimizer.remove_unused_nodes(model)
    return model


def _doubled_map(
    node: onnx.NodeProto, makers: dict[str, onnx.NodeProto], constants: dict[str, onnx.TensorProto]
) -> str | None:
    """The integer map that `node` gives at twice the size, if it ends those three steps."""
    if node.op_type != "QuantizeLinear":
        return None
    resize = makers.get(node.input[0])
    if resize is None or not _doubles(resize, constants):
        return None
    dequantise = makers.get(resize.input[0])
    if dequantise is None or dequantise.op_type != "DequantizeLinear":
        return None
    same_scale = dequantise.input[1:] == node.input[1:]
    return dequantise.input[0] if same_scale else None


def _doubles(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type != "Resize" or any(settings.get(name) != value for name, value in _NEAREST.items()):
        return False
    scales = constants.get(node.input[2])
    return scales is not None and numpy_helper.to_array(scales).tolist() == [1, 1, 2, 2]


def _tiling(source: str, target: str) -> list[onnx.NodeProto]:
    nodes = []

    def step(op_type: str, *inputs: str, **attributes: list[int]) -> str:
        name = f"{target}/{op_type}"
        nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    channels_last = step("Transpose", source, perm=[0, 2, 3, 1])
    spread = step("Unsqueeze", channels_last, "tiling/axes")
    tiled = step("Tile", spread, "tiling/repeats")
    doubled_shape = step("Mul", step("Shape", channels_last), "tiling/growth")
    doubled = step("Reshape", tiled, doubled_shape)
    return [*nodes, helper.make_node("Transpose", [doubled], [target], target, perm=[0, 3, 1, 2])]
