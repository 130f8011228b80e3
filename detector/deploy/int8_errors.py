"""Measure how much rounding to INT8 changes a network's detections, so that the worst layers can stay in float."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from detector.inference.onnx_engine import make_feed, open_session
from detector.inference.onnx_network import find_levels, map_names
from detector.postprocess.arrays import decode_maps

WEIGHT_STEPS = 63  # on each side of zero
_BOX_WEIGHT = 10  # A box that moves by a tenth of its size costs about as much AP as a score that changes by a third.


class OutputError:
    """The squared change of scores and boxes from the float network's, relative to its squared scores."""

    def __init__(self, body: onnx.ModelProto, images: Sequence[np.ndarray]) -> None:
        self.images = images
        self.levels = find_levels(body)
        self.exact = self._anchors(body)
        self.best_scores = self.exact[:, 4:].max(axis=1)
        self.sides = np.tile(self.exact[:, 2:4] - self.exact[:, :2], 2).clip(min=1)

    def of(self, model: onnx.ModelProto) -> float:
        change = self._anchors(model) - self.exact
        box_changes = np.square(change[:, :4] / self.sides).mean(axis=1)
        error = np.square(change[:, 4:]).sum() + _BOX_WEIGHT * (np.square(self.best_scores) * box_changes).sum()
        return float(error / np.square(self.best_scores).sum())

    def _anchors(self, model: onnx.ModelProto) -> np.ndarray:
        session = open_session(model.SerializeToString(), spin=False)
        anchors = []
        for image in self.images:
            maps = session.run(map_names(self.levels), make_feed(session, image[None]))
            anchors.append(decode_maps([level_map[0] for level_map in maps], self.levels))
        return np.concatenate(anchors)


def with_rounding(body: onnx.ModelProto, ranges: Mapping[str, tuple[float, float]], weight: str) -> onnx.ModelProto:
    """A float network in which only these maps and this kernel are rounded as INT8 would round them."""
    model = copy.deepcopy(body)
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.name == weight:
            kernel = numpy_helper.to_array(tensor)
            steps = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12) / WEIGHT_STEPS
            tensor.CopyFrom(numpy_helper.from_array((kernel / steps).round() * steps, weight))

    nodes = []
    for node in graph.node:
        nodes.append(node)
        name = node.output[0]
        if name in ranges:
            low, high = ranges[name]
            step = max(high - low, 1e-12) / 255
            constants = {f"{name}/step": np.float32(step), f"{name}/zero": np.uint8(round(-low / step))}
            graph.initializer.extend(numpy_helper.from_array(np.array(value), key) for key, value in constants.items())
            node.output[0] = f"{name}/exact"
            nodes.append(helper.make_node("QuantizeLinear", [node.output[0], *constants], [f"{name}/integer"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}/integer", *constants], [name]))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model
