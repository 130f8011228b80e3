"""Rewrite a body for an NPU's converter, which gives all of a tensor's channels one scale of 8 bits.

Where channels differ much in size, that leaves the small ones a step or two. The default network's first layer has
such channels, and loses two thirds of its AP to them. Both rewrites here keep the network's outputs.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from detector.deploy.graph_builder import GraphBuilder
from detector.deploy.verify import made_up_images
from detector.inference.onnx_engine import make_feed, open_session

# A layer's largest channel over its lower quartile. Rescaling a SiLU costs three operators, so few layers should need
# it. Most of the error arises in the first ones, whose channels are few and have no others to stand in for them.
_MAX_UNEVENNESS = 5
_MAX_UNEVENNESS_AT_FIRST = 3
_FIRST_LAYERS = 4
_MAX_GAIN = 256  # so that a dead channel stays small
_SATURATED = 12.0  # past this, a sigmoid is within 0.00001 of 0 or 1


class _Layer(NamedTuple):
    """A convolution with a SiLU or a ReLU, which only other convolutions read."""

    convolution: NodeProto
    sigmoid: NodeProto | None
    readers: list[NodeProto]


class _Graph:
    """A graph that is being edited."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.replacements: dict[str, list[NodeProto]] = {}  # by a node's name
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)
        for value in graph.output:
            self.readers[value.name].append(NodeProto())

    def is_convolution(self, node: NodeProto) -> bool:
        """One with a fixed kernel and bias."""
        return node.op_type == "Conv" and [name in self.constants for name in node.input[1:]] == [True, True]

    def scale_input(self, node: NodeProto, position: int, factors: np.ndarray) -> None:
        """Equal constants are shared, so the node gets one of its own."""
        name = f"{node.name}/scaled{position}"
        self.constants[name] = self.constants[node.input[position]] * factors
        node.input[position] = name

    def finish(self) -> None:
        graph = self.graph
        nodes = [new for node in graph.node for new in self.replacements.get(node.name, [node])]
        used = {name for node in nodes for name in node.input}
        constants = [numpy_helper.from_array(values, name) for name, values in self.constants.items() if name in used]
        graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))


def equalised(body: onnx.ModelProto, size: tuple[int, int]) -> onnx.ModelProto:
    """A copy of a body that takes inputs of this size."""
    model = copy.deepcopy(body)
    graph = _Graph(model.graph)
    convolutions = list(filter(graph.is_convolution, model.graph.node))
    layers = [layer for node in convolutions if (layer := _layer_of(graph, node))]
    names = [layer.convolution.output[0] for layer in layers]
    for layer, peaks in zip(layers, _channel_peaks(body, names, _test_patterns(size)), strict=True):
        limit = _MAX_UNEVENNESS_AT_FIRST if layer.convolution in convolutions[:_FIRST_LAYERS] else _MAX_UNEVENNESS
        if peaks.max() > limit * np.quantile(peaks, 0.25):
            _rescale(graph, layer, peaks.clip(min=peaks.max() / _MAX_GAIN))
    for node in convolutions:
        _separate_parts(graph, node)
    graph.finish()
    return model


def _layer_of(graph: _Graph, convolution: NodeProto) -> _Layer | None:
    steps = graph.readers[convolution.output[0]]
    kinds = [step.op_type for step in steps]
    is_silu = kinds == ["Sigmoid", "Mul"] and graph.readers[steps[0].output[0]] == steps[1:]
    if not (is_silu or kinds in (["Relu"], ["LeakyRelu"])):
        return None
    readers = graph.readers[steps[-1].output[0]]
    if not all(map(graph.is_convolution, readers)):
        return None
    return _Layer(convolution=convolution, sigmoid=steps[0] if is_silu else None, readers=readers)


def _test_patterns(size: tuple[int, int]) -> list[np.ndarray]:
    """Soft shapes, and blocks whose edges are as hard as any in a photo. They did as well as the user's own images."""
    random = np.random.default_rng(0)
    grids = [random.integers(256, size=(cells, cells, 3), dtype=np.uint8) for cells in (10, 20, 40, 80)]
    blocks = [cv2.resize(grid, size[::-1], interpolation=cv2.INTER_NEAREST) for grid in grids]
    return [*made_up_images(4, size), *blocks]


def _channel_peaks(body: onnx.ModelProto, names: list[str], images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The largest absolute value in each channel of each named map."""
    if not names:
        return []
    probe = copy.deepcopy(body)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())
    by_image = []
    for image in images:
        maps = session.run(names, make_feed(session, image[None]))
        by_image.append([np.abs(values).max((0, 2, 3)) for values in maps])
    return [np.max(peaks, axis=0) for peaks in zip(*by_image, strict=True)]


def _rescale(graph: _Graph, layer: _Layer, peaks: np.ndarray) -> None:
    """Cross-layer equalisation (Nagel et al., 2019): the layer divides by `peaks`, and its readers multiply by them."""
    graph.scale_input(layer.convolution, 1, 1 / peaks[:, None, None, None])
    graph.scale_input(layer.convolution, 2, 1 / peaks)
    for reader in layer.readers:
        outputs, group_channels = graph.constants[reader.input[1]].shape[:2]
        by_group = peaks.reshape(-1, group_channels)
        graph.scale_input(reader, 1, by_group.repeat(outputs // len(by_group), axis=0)[..., None, None])
    if layer.sigmoid is None:
        return

    # SiLU's gate needs the true values, but only those at which it is not yet saturated.
    op = GraphBuilder(f"{layer.sigmoid.name}/")
    factors = peaks.reshape(1, -1, 1, 1)
    clipped = op.Max(op.Min(layer.sigmoid.input[0], _SATURATED / factors), -_SATURATED / factors)
    op.Sigmoid(op.Mul(clipped, factors), name=layer.sigmoid.output[0])
    graph.replacements[layer.sigmoid.name] = op.nodes
    graph.constants |= {tensor.name: numpy_helper.to_array(tensor) for tensor in op.constants}


def _separate_parts(graph: _Graph, convolution: NodeProto) -> None:
    """A convolution whose channels are only split apart, such as a box and its objectness, becomes one for each."""
    match graph.readers[convolution.output[0]]:
        case [NodeProto(op_type="Split", input=inputs) as split] if inputs[-1] in graph.constants:
            attributes = {attribute.name: attribute.i for attribute in (*split.attribute, *convolution.attribute)}
        case _:
            return
    if attributes.get("axis") != 1 or attributes.get("group", 1) != 1:
        return
    ends = np.cumsum(graph.constants[split.input[1]])[:-1]
    kernels, biases = (np.split(graph.constants[name], ends) for name in convolution.input[1:])
    parts = []
    for name, kernel, bias in zip(split.output, kernels, biases, strict=True):
        weights = {f"{name}/kernel": kernel, f"{name}/bias": bias}
        graph.constants |= weights
        parts.append(helper.make_node("Conv", [convolution.input[0], *weights], [name], f"{name}/Conv"))
        parts[-1].attribute.extend(convolution.attribute)
    graph.replacements |= {convolution.name: parts, split.name: []}
