"""The body in INT8, as quantise and dequantise pairs that a runtime fuses into integer kernels.

Quantising the convolutions alone makes a runtime convert and transpose around every one, which is slower than float32.
So the activations, additions, joins and pools between them are quantised too, and whole chains stay in integers.
Self-attention's products and the head's output layers stay in float. So does the first convolution, as ONNX Runtime's
integer kernel for three channels is the slower one. So do the layers whose rounding is measured to do the most harm,
which in a network of depthwise convolutions are a few with very uneven channels.
"""

import copy
import logging
import tempfile
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from detector.deploy.int8_errors import OutputError, with_rounding
from detector.deploy.int8_upsample import tile_for_resize
from detector.inference.onnx_engine import INPUT, make_feed, open_session
from detector.runtime.console import quiet

log = logging.getLogger(__name__)

_INTEGER_OPS = ["Conv", "Sigmoid", "Mul", "Add", "Concat", "MaxPool", "Resize", "GlobalAveragePool", "Relu"]
_KEEP_THEIR_SCALE = ("MaxPool", "Resize")
_SILU_FLOOR = -7.0  # SiLU is within 0.007 of zero below this, so the steps are better spent above it
_RANGE_QUANTILE = 0.9  # of the images' own extremes, so that one odd image does not coarsen every step
MAX_ERROR = 0.04  # An `OutputError` of this size costs about half a point of AP.
_TRIAL_IMAGES = 6

Feed = dict[str, np.ndarray]


class _Range(NamedTuple):
    low: float
    high: float


class _OneFeed:
    """The quantiser insists on calibrating, although every range is given to it."""

    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def to_int8(body: onnx.ModelProto, images: Sequence[np.ndarray], symmetric: bool = False) -> onnx.ModelProto:
    """`images` are letterboxed, uint8 RGB. `symmetric` follows TensorRT's rules, at the price of speed on a CPU."""
    nodes = _integer_nodes(body)
    ranges, feed = _choose_ranges(body, nodes, images, symmetric)
    quantised = _quantise(body, nodes, ranges, feed, symmetric)
    error = OutputError(body, images[:_TRIAL_IMAGES])
    if error.of(quantised) <= MAX_ERROR:
        return quantised

    log.info("With every layer in INT8 the detections change too much, so the error of each layer is measured.")
    layer_errors = _layer_errors(body, nodes, ranges, error)
    least_harmful = sorted(layer_errors, key=lambda name: layer_errors[name])
    totals = np.cumsum([layer_errors[name] for name in least_harmful])
    in_float = least_harmful[max(int(np.searchsorted(totals, MAX_ERROR)), 1) :]
    log.info(f"{len(in_float)} of {len(layer_errors)} convolutions stay in float.")
    nodes = _integer_nodes(body, in_float)
    return _quantise(body, nodes, *_choose_ranges(body, nodes, images, symmetric), symmetric)


def _choose_ranges(
    body: onnx.ModelProto, nodes: list[onnx.NodeProto], images: Sequence[np.ndarray], symmetric: bool
) -> tuple[dict[str, _Range], Feed]:
    ranges, last_feed = _measure_ranges(body, nodes, images)
    _narrow_sigmoids(ranges, body, nodes)
    _align_copies(ranges, nodes)
    _align_relus(ranges, nodes)
    if symmetric:
        ranges = {name: _Range(low=min(low, -high), high=max(-low, high)) for name, (low, high) in ranges.items()}
    return ranges, last_feed


def _layer_errors(
    body: onnx.ModelProto, nodes: list[onnx.NodeProto], ranges: dict[str, _Range], error: OutputError
) -> dict[str, float]:
    """Of each convolution alone in INT8, with its input and all that follows it up to the next one."""
    errors = {}
    for convolution in (node for node in nodes if node.op_type == "Conv"):
        made = set(convolution.output)
        for node in nodes:
            if node.op_type != "Conv" and made.intersection(node.input):
                made.update(node.output)
        rounded = {name: ranges[name] for name in (convolution.input[0], *made) if name in ranges}
        errors[convolution.name] = error.of(with_rounding(body, rounded, weight=convolution.input[1]))
    return errors


def _quantise(
    body: onnx.ModelProto, nodes: list[onnx.NodeProto], ranges: dict[str, _Range], feed: Feed, symmetric: bool
) -> onnx.ModelProto:
    overrides = {name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()}
    # TensorRT takes only signed values with a zero point of 0, and no int32 bias.
    options = {"TensorQuantOverrides": overrides, "ActivationSymmetric": symmetric, "QuantizeBias": not symmetric}
    with quiet(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        quantize_static(
            model_input=copy.deepcopy(body),
            model_output=path,
            calibration_data_reader=_OneFeed(feed),
            quant_format=QuantFormat.QDQ,
            op_types_to_quantize=_INTEGER_OPS,
            per_channel=True,
            # Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Weights of 7 bits cannot overflow that.
            reduce_range=True,
            activation_type=QuantType.QInt8 if symmetric else QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            nodes_to_quantize=[node.name for node in nodes],
            extra_options=options,
        )
        quantised = onnx.load(path)
    return quantised if symmetric else tile_for_resize(quantised)


def _map_inputs(node: onnx.NodeProto) -> Sequence[str]:
    """Resize's other inputs are its settings."""
    return node.input[:1] if node.op_type == "Resize" else node.input


def _integer_nodes(body: onnx.ModelProto, in_float: Container[str] = ()) -> list[onnx.NodeProto]:
    """Hidden convolutions, and whatever works on nothing but maps that are already integers."""
    hidden = _leading_to_a_convolution(body.graph) - {value.name for value in body.graph.output}
    integer_maps: set[str] = set()
    nodes = []
    for node in body.graph.node:
        starts_chain = node.op_type == "Conv" and INPUT not in node.input
        continues_chain = node.op_type in _INTEGER_OPS and integer_maps.issuperset(_map_inputs(node))
        if (starts_chain or continues_chain) and node.name not in in_float and hidden.issuperset(node.output):
            nodes.append(node)
            integer_maps.update(node.output)
    return nodes


def _leading_to_a_convolution(graph: onnx.GraphProto) -> set[str]:
    """Every tensor before the head's output layers, which some heads follow with arithmetic."""
    names: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "Conv" or names.intersection(node.output):
            names.update(node.input)
    return names


def _measure_ranges(
    body: onnx.ModelProto, nodes: list[onnx.NodeProto], images: Sequence[np.ndarray]
) -> tuple[dict[str, _Range], Feed]:
    """Each map's range, which includes 0, and one input. The images pass as one video, to fill a frame memory."""
    made = {node.output[0] for node in nodes}
    entering = {node.input[0] for node in nodes if node.op_type == "Conv"} - made
    names = [node.output[0] for node in nodes if node.op_type not in _KEEP_THEIR_SCALE] + sorted(entering)
    probe = copy.deepcopy(body)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString())

    state_names = [f"next_{value.name}" for value in body.graph.input[1:]]
    state = None
    extents = []  # below and above 0, as [images, maps, 2]
    for image in images:
        feed = make_feed(session, image[None], state)
        outputs = session.run(names + state_names, feed)
        extents.append([(-values.min(), values.max()) for values in outputs[: len(names)]])
        state = outputs[len(names) :]
    usual_extents = np.quantile(np.array(extents), _RANGE_QUANTILE, axis=0).clip(min=0)
    ranges = {name: _Range(low=-below, high=above) for name, (below, above) in zip(names, usual_extents, strict=True)}
    return ranges, feed


def _narrow_sigmoids(ranges: dict[str, _Range], body: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> None:
    """A sigmoid gives 0 to 1, and a map that only a SiLU reads needs no steps far below 0."""
    for node in nodes:
        if node.op_type != "Sigmoid":
            continue
        source = node.input[0]
        gate = node.output[0]
        ranges[gate] = _Range(low=0, high=1)
        readers = [reader for reader in body.graph.node if source in reader.input]
        only_gated = all(reader.op_type == "Sigmoid" or gate in reader.input for reader in readers)
        if source in ranges and only_gated:
            ranges[source] = ranges[source]._replace(low=max(ranges[source].low, _SILU_FLOOR))


def _align_copies(ranges: dict[str, _Range], nodes: list[onnx.NodeProto]) -> None:
    """Give one range to maps that are copied into each other, so that a join need not convert them."""
    groups: list[set[str]] = []
    for node in nodes:
        if node.op_type in ("Concat", *_KEEP_THEIR_SCALE):
            copies = {*_map_inputs(node), *node.output}
            touched = [group for group in groups if group & copies]
            groups = [group for group in groups if group not in touched]
            groups.append(copies.union(*touched))
    for group in groups:
        names = group & ranges.keys()
        low = min(ranges[name].low for name in names)
        high = max(ranges[name].high for name in names)
        ranges.update(dict.fromkeys(names, _Range(low=low, high=high)))


def _align_relus(ranges: dict[str, _Range], nodes: list[onnx.NodeProto]) -> None:
    """With one range on both sides of a ReLU, the convolution's own rounding does the clipping."""
    for node in nodes:
        if node.op_type == "Relu" and node.input[0] in ranges:
            ranges[node.input[0]] = ranges[node.output[0]]
