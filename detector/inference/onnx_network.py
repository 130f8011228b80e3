"""The network inside one of our ONNX files, without its post-processing subgraph.

NumPy can then post-process as a command's flags say. The network of a static file can also be made to take
other shapes, so that it spends nothing on grey padding. Tracing with free shapes takes three times as long and makes a
larger graph, and in most networks only a few Reshape nodes hold the input's size. So these are rewritten as the file is
opened, and `export` records whether that is exact.
"""

import re
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_SIDES = "free/sides"  # the input's height and width


def map_names(levels: Sequence[int]) -> list[str]:
    """The tensors in which every file's network ends."""
    return [f"distances{level}" for level in levels] + [f"logits{level}" for level in levels]


def find_levels(model: onnx.ModelProto) -> list[int]:
    """The head's strides, by `map_names`. There are none if another tool has renamed the tensors."""
    names = {name for node in model.graph.node for name in node.output}
    matches = filter(None, (re.fullmatch(r"logits(\d+)", name) for name in names))
    levels = sorted(int(match[1]) for match in matches)
    return levels if names.issuperset(map_names(levels)) else []


def cut_postprocessing(model: onnx.ModelProto, levels: Sequence[int]) -> None:
    """Make the outputs `map_names`, and then any next states."""
    graph = model.graph
    outputs = [onnx.ValueInfoProto(name=name) for name in map_names(levels)] + list(graph.output[1:])
    needed = {value.name for value in outputs}
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    graph.CopyFrom(helper.make_graph(nodes[::-1], graph.name, graph.input, outputs, graph.initializer))


def free_size(model: onnx.ModelProto, size: tuple[int, int]) -> None:
    """Free the height and the width of a network that was traced at `size`, after `cut_postprocessing`."""
    graph = model.graph
    image = graph.input[0]
    image_type = image.type.tensor_type
    height_axis = 1 if image_type.elem_type == onnx.TensorProto.UINT8 else 2
    image_type.shape.dim[height_axis].dim_param = "height"
    image_type.shape.dim[height_axis + 1].dim_param = "width"

    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = [helper.make_node("Shape", [image.name], [_SIDES], start=height_axis, end=height_axis + 2)]
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).tolist()
            nodes += _free_reshape(graph, node, shape, size)
        nodes.append(node)
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


def _free_reshape(
    graph: onnx.GraphProto, reshape: onnx.NodeProto, shape: list[int], size: tuple[int, int]
) -> list[onnx.NodeProto]:
    """Let a `shape` that ends in a map's sides, or in their product, follow the input. Return the nodes that takes."""
    name = f"free/{reshape.output[0]}"
    strides = {(size[0] // stride, size[1] // stride): stride for stride in _STRIDES}
    if stride := strides.get(tuple(shape[-2:])):  # type: ignore[arg-type]
        reshape.input[1] = name
        divisor = _add_constant(graph, f"{name}/stride", [stride])
        leading = _add_constant(graph, f"{name}/leading", shape[:-2])
        return [
            helper.make_node("Div", [_SIDES, divisor], [f"{name}/sides"]),
            helper.make_node("Concat", [leading, f"{name}/sides"], [name], axis=0),
        ]
    if -1 not in shape and shape[-1] in [rows * columns for rows, columns in strides]:
        reshape.input[1] = _add_constant(graph, name, [*shape[:-1], -1])
    return []


def _add_constant(graph: onnx.GraphProto, name: str, values: Sequence[int]) -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
    return name
