"""Trace a network once for several input sizes. Tracing is most of an export's time."""

import copy

import numpy as np
import onnx
import torch

from detector.deploy import onnx_graph
from detector.deploy.decoding import Maps
from detector.deploy.verify import made_up_images
from detector.inference.onnx_engine import as_input, open_session
from detector.inference.onnx_network import resize
from detector.model.detector import Detector


class Tracer:
    """For the exports of one set of weights that differ only in their size."""

    def __init__(self) -> None:
        self._bodies: dict[tuple[int, int], tuple[onnx.ModelProto, Maps]] = {}

    def body(self, model: Detector, size: tuple[int, int], nms: bool, dynamic: bool) -> tuple[onnx.ModelProto, Maps]:
        """As `onnx_graph.trace_body`. The caller leaves the graph as it is."""
        if size not in self._bodies:
            self._bodies[size] = self._resized(model, size, nms) or onnx_graph.trace_body(model, size, nms, dynamic)
        return self._bodies[size]

    def _resized(self, model: Detector, size: tuple[int, int], nms: bool) -> tuple[onnx.ModelProto, Maps] | None:
        """None if there is no body yet, or if more than its Reshape nodes hold its size."""
        if not self._bodies or model.frames > 1:
            return None
        body, maps = next(iter(self._bodies.values()))
        if maps.size is None:
            return body, maps
        body = copy.deepcopy(body)
        resize(body, maps.size, size)
        images = as_input(made_up_images(1, size))
        try:
            found = open_session(body.SerializeToString()).run(None, {body.graph.input[0].name: images})
        except Exception:  # ONNX Runtime's errors share no other base
            return None
        with torch.no_grad():
            wanted = model.head.branch(nms)(model.features(torch.from_numpy(images)))
        for found_map, wanted_map in zip(found, wanted, strict=True):
            if found_map.shape != wanted_map.shape or not np.allclose(found_map, wanted_map, rtol=1e-3, atol=2e-3):
                return None
        return body, maps._replace(size=size)
