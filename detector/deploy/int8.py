"""The body in INT8, as quantise and dequantise pairs that a runtime fuses into integer kernels.

Quantising the convolutions alone makes a runtime convert and transpose around every one, which is slower than float32.
So the activations, additions, joins and pools between them are quantised too, and whole chains stay in integers.
Self-attention's products and the head's output layers stay in float. So does the first convolution, as ONNX Runtime's
integer kernel for three channels is the slower one.
"""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from detector.deploy.int8_upsample import tile_for_resize
from detector.inference.onnx_engine import INPUT, make_feed, open_session
from detector.runtime.console import quiet

_INTEGER_OPS = ["Conv", "Sigmoid", "Mul", "Add", "Concat", "MaxPool", "Resize", "GlobalAveragePool", "Relu"]
_SILU_FLOOR = -7.0  # SiLU is within 0.007 of zero below this, so the levels are better spent above it
_RANGE_QUANTILE = 0.9  # of the images' own extremes, so that one odd image does not coarsen every step


class _Reader:
    def __init__(self, feed: dict[str, np.ndarray]) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def to_int8(body: onnx.ModelProto, images: Sequence[np.ndarray], symmetric: bool = False) -> onnx.ModelProto:
    """`images` are letterboxed, uint8 RGB. `symmetric` follows TensorRT's rules, at the price of speed on a CPU."""
    nodes = _integer_nodes(body)
    ranges, last_feed = _ranges(body, nodes, images)
    if symmetric:
        ranges = {name: (-max(-low, high), max(-low, high)) for name, (low, high) in ranges.items()}
    overrides = {name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()}
    # TensorRT takes only signed values with a zero point of 0, and no int32 bias.
    options = {"TensorQuantOverrides": overrides, "ActivationSymmetric": symmetric, "QuantizeBias": not symmetric}
    with quiet(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        quantize_static(
            copy.deepcopy(body), path, _Reader(last_feed), QuantFormat.QDQ, _INTEGER_OPS, per_channel=True,
            # Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Weights of 7 bits cannot overflow that.
            reduce_range=True,
            activation_type=QuantType.QInt8 if symmetric else QuantType.QUInt8, weight_type=QuantType.QInt8,
            nodes_to_quantize=[node.name for node in nodes], extra_options=options,
        )  # fmt: skip
        return onnx.load(path) if symmetric else tile_for_resize(onnx.load(path))


def _integer_nodes(body: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Convolutions, and whatever works on nothing but maps that are already integers."""
    outputs = {value.name for value in body.graph.output}
    integers: set[str] = set()
    nodes = []
    for node in body.graph.node:
        operands = node.input[:1] if node.op_type == "Resize" else node.input
        chained = node.op_type in _INTEGER_OPS and all(name in integers for name in operands)
        hidden = node.op_type == "Conv" and INPUT not in node.input
        if (hidden or chained) and not outputs & set(node.output):
            nodes.append(node)
            integers.update(node.output)
    return nodes


def _ranges(
    body: onnx.ModelProto, nodes: list[onnx.NodeProto], images: Sequence[np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Each map's range, and one input. The images pass as one video, so that a frame memory is full."""
    # A pool or a resize keeps its input's scale, so it gets no range of its own.
    names = [node.output[0] for node in nodes if node.op_type not in ("MaxPool", "Resize")]
    names += {node.input[0] for node in nodes if node.op_type == "Conv"} - {node.output[0] for node in nodes}
    probe = copy.deepcopy(body)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())
    next_states = [f"next_{value.name}" for value in body.graph.input[1:]]
    extremes, state = [], None
    for image in images:
        outputs = session.run(names + next_states, feed := make_feed(session, image[None], state))
        extremes.append([(-x.min(), x.max()) for x in outputs[: len(names)]])
        state = outputs[len(names) :]
    limits = np.quantile(np.array(extremes), _RANGE_QUANTILE, axis=0).clip(0)
    ranges = {name: (-low, high) for name, (low, high) in zip(names, limits, strict=True)}
    for node in nodes:
        if node.op_type == "Sigmoid":
            source, gate = node.input[0], node.output[0]
            ranges[gate] = (0, 1)
            readers = [other for other in body.graph.node if source in other.input and other is not node]
            if source in ranges and all(other.op_type == "Sigmoid" or gate in other.input for other in readers):
                ranges[source] = (max(ranges[source][0], _SILU_FLOOR), ranges[source][1])
    for group in _joined(nodes):
        lows, highs = zip(*(ranges[name] for name in group & ranges.keys()), strict=True)
        ranges |= dict.fromkeys(group & ranges.keys(), (min(lows), max(highs)))
    for node in nodes:  # with one range on both sides, the convolution's own rounding does the clipping
        if node.op_type == "Relu" and node.input[0] in ranges:
            ranges[node.input[0]] = ranges[node.output[0]]
    return ranges, feed


def _joined(nodes: list[onnx.NodeProto]) -> list[set[str]]:
    """Groups of maps that are copied into each other. At one scale, a join need not convert them."""
    groups: list[set[str]] = []
    for node in nodes:
        if node.op_type in ("Concat", "MaxPool", "Resize"):
            group = {*(node.input if node.op_type == "Concat" else node.input[:1]), *node.output}
            touched = [other for other in groups if other & group]
            groups = [other for other in groups if other not in touched] + [group.union(*touched)]
    return groups
