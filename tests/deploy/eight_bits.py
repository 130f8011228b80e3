"""A stand-in for an NPU that computes in INT8."""

import copy

import numpy as np
from onnx import helper, numpy_helper


def rounded_to_8_bits(model, kernels=True):
    """A copy in which each node's outputs are rounded on their own range, and each kernel channel by channel.

    Every output must be a float, as in a static file that has no top-k.
    """
    rounded = copy.deepcopy(model)
    graph = rounded.graph
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for position, name in enumerate(node.output):
            node.output[position] = f"{name}/exact"
            quantised = [f"{name}/{part}" for part in ("integers", "step", "zero")]
            nodes.append(helper.make_node("DynamicQuantizeLinear", [f"{name}/exact"], quantised))
            nodes.append(helper.make_node("DequantizeLinear", quantised, [name]))
    kernel_names = {node.input[1] for node in graph.node if kernels and node.op_type == "Conv"}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in kernel_names):
        kernel = numpy_helper.to_array(tensor)
        steps = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12) / 127
        tensor.CopyFrom(numpy_helper.from_array((kernel / steps).round() * steps, tensor.name))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return rounded
