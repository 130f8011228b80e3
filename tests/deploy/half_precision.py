"""A stand-in for runtimes that compute in float16."""

import onnx
from onnx import TensorProto, helper


def rounded_to_half(model):
    """A copy in which every float tensor that a node reads, and every output, has passed through float16."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}

    def rounding(source, target):
        return [
            helper.make_node("Cast", [source], [f"{target}/half"], to=TensorProto.FLOAT16),
            helper.make_node("Cast", [f"{target}/half"], [target], to=TensorProto.FLOAT),
        ]

    given = [value.name for value in (*graph.input, *graph.initializer) if types[value.name] == TensorProto.FLOAT]
    nodes = [node for name in given for node in rounding(name, f"{name}/rounded")]
    for node in graph.node:
        node.input[:] = [f"{name}/rounded" if name in given else name for name in node.input]
        floats = [name for name in node.output if types[name] == TensorProto.FLOAT]
        node.output[:] = [f"{name}/exact" if name in floats else name for name in node.output]
        nodes.append(node)
        for name in floats:
            nodes += rounding(f"{name}/exact", name)
    rounded = onnx.ModelProto()
    rounded.CopyFrom(model)
    rounded.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return rounded
