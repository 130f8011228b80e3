"""Let the network in a static ONNX file take other shapes, so that it spends nothing on grey padding.

Tracing with free shapes takes three times as long and makes a larger graph. In most networks only a few Reshape nodes
hold the input's size, so these are rewritten as the file is opened. `export` records whether that is exact.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper


def map_names(levels: Sequence[int]) -> list[str]:
    """The tensors in which every file's network ends."""
    return [f"{kind}{level}" for kind in ("distances", "logits") for level in levels]


def reshapable_network(model: onnx.ModelProto, size: tuple[int, int], levels: Sequence[int]) -> bytes:
    """The graph up to `map_names`, with a free height and width. This uses `model` up."""
    graph, image = model.graph, model.graph.input[0]
    first_side = 1 if image.type.tensor_type.elem_type == onnx.TensorProto.UINT8 else 2
    for axis, name in enumerate(("height", "width"), first_side):
        image.type.tensor_type.shape.dim[axis].dim_param = name
    constants = {tensor.name: tensor for tensor in graph.initializer}
    strides = {(size[0] // stride, size[1] // stride): stride for stride in (2**power for power in range(1, 8))}
    nodes = [helper.make_node("Shape", [image.name], ["free/sides"], start=first_side, end=first_side + 2)]

    def constant(name: str, values: Sequence[int]) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    for node in _leading_to(graph, map_names(levels)):
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape, own = numpy_helper.to_array(constants[node.input[1]]).tolist(), f"free/{node.output[0]}"
            if stride := strides.get(tuple(shape[-2:])):  # type: ignore[arg-type]
                nodes.append(
                    helper.make_node("Div", ["free/sides", constant(f"{own}/stride", [stride])], [f"{own}/sides"])
                )
                nodes.append(
                    helper.make_node("Concat", [constant(f"{own}/rest", shape[:-2]), f"{own}/sides"], [own], axis=0)
                )
                node.input[1] = own
            elif -1 not in shape and shape[-1] in [rows * columns for rows, columns in strides]:
                node.input[1] = constant(own, [*shape[:-1], -1])
        nodes.append(node)
    outputs = [onnx.ValueInfoProto(name=name) for name in map_names(levels)]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, outputs, graph.initializer))
    return model.SerializeToString()


def _leading_to(graph: onnx.GraphProto, outputs: list[str]) -> list[onnx.NodeProto]:
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    return nodes[::-1]
