"""The network inside one of our ONNX files, without its post-processing subgraph.

NumPy can then post-process as a command's flags say. The network of a static file can also be made to take
other shapes, so that it spends nothing on grey padding. Tracing with free shapes takes three times as long and makes a
larger graph, and in most networks only a few Reshape nodes hold the input's size. So these are rewritten as the file is
opened, and `export` records whether that is exact.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    next_states = [value for value in graph.output if value.name.startswith("next_state")]
    outputs = [onnx.ValueInfoProto(name=name) for name in map_names(levels)] + next_states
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

    side_axes = _add_constant(graph, "free/axes", [height_axis, height_axis + 1])
    nodes = [
        helper.make_node("Shape", [image.name], ["free/shape"]),
        helper.make_node("Gather", ["free/shape", side_axes], [_SIDES]),
    ]
    for node, sized in _with_sized_shapes(graph, size):
        if sized:
            nodes += _free_reshape(graph, node, sized)
        nodes.append(node)
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


def resize(body: onnx.ModelProto, size: tuple[int, int], new_size: tuple[int, int]) -> None:
    """Give a network that was traced at `size` another fixed size."""
    graph = body.graph
    for node, sized in _with_sized_shapes(graph, size):
        if sized:
            rows, columns = (side // sized.stride for side in new_size)
            shape = [*sized.leading, rows * columns] if sized.is_flat else [*sized.leading, rows, columns]
            node.input[1] = _add_constant(graph, f"resized/{node.output[0]}", shape)
    for value in (*graph.input, *graph.output):
        for axis, side, new_side in zip(value.type.tensor_type.shape.dim[2:], size, new_size, strict=True):
            axis.dim_value = axis.dim_value * new_side // side
    used = {name for node in graph.node for name in node.input}
    constants = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(graph.node, graph.name, graph.input, graph.output, constants))


class _SizedShape(NamedTuple):
    """A Reshape's shape that ends in a map's sides, or in their product."""

    leading: list[int]
    stride: int
    is_flat: bool


def _with_sized_shapes(
    graph: onnx.GraphProto, size: tuple[int, int]
) -> Iterator[tuple[onnx.NodeProto, _SizedShape | None]]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    by_sides = {(size[0] // stride, size[1] // stride): stride for stride in _STRIDES}
    by_area = {rows * columns: stride for (rows, columns), stride in by_sides.items()}
    for node in graph.node:
        sized = None
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).tolist()
            if stride := by_sides.get(tuple(shape[-2:])):  # type: ignore[arg-type]
                sized = _SizedShape(leading=shape[:-2], stride=stride, is_flat=False)
            elif shape and -1 not in shape and shape[-1] in by_area:
                sized = _SizedShape(leading=shape[:-1], stride=by_area[shape[-1]], is_flat=True)
        yield node, sized


def _free_reshape(graph: onnx.GraphProto, reshape: onnx.NodeProto, sized: _SizedShape) -> list[onnx.NodeProto]:
    """Let the shape follow the input. Return the nodes that takes."""
    name = f"free/{reshape.output[0]}"
    reshape.input[1] = name
    if sized.is_flat:
        _add_constant(graph, name, [*sized.leading, -1])
        return []
    divisor = _add_constant(graph, f"{name}/stride", [sized.stride])
    leading = _add_constant(graph, f"{name}/leading", sized.leading)
    return [
        helper.make_node("Div", [_SIDES, divisor], [f"{name}/sides"]),
        helper.make_node("Concat", [leading, f"{name}/sides"], [name], axis=0),
    ]


def _add_constant(graph: onnx.GraphProto, name: str, values: Sequence[int]) -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
    return name
