"""Keep a gated map in the blocked layout (NCHWc) in which ONNX Runtime runs convolutions on a CPU.

It multiplies a map by its gates, as in SE, in the plain layout. A Concat is blocked only if a blocked operator made
all its inputs, so the neck would convert whole concatenated maps there and back. That takes longer than SE itself.
A 1x1 MaxPool changes no value, and is such an operator.
"""

from collections import defaultdict

import onnx
from onnx import helper


def pool_gated_maps(graph: onnx.GraphProto) -> None:
    """Of those that a Concat reads. If a convolution reads one too, it has to be converted anyway."""
    readers = defaultdict(set)
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    sigmoid_inputs = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}

    for position, node in reversed(list(enumerate(graph.node))):
        gated = node.output[0]
        is_silu = any(sigmoid_inputs.get(name) in node.input for name in node.input)
        if node.op_type == "Mul" and not is_silu and {"Concat", "Conv"} <= readers[gated]:
            node.output[0] = f"{gated}/plain"
            pool = helper.make_node("MaxPool", node.output, [gated], name=f"{gated}/blocked", kernel_shape=[1, 1])
            graph.node.insert(position + 1, pool)
