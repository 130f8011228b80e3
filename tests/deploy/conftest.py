import copy
import hashlib

import pytest

from detector.deploy import onnx_graph

_bodies = {}
_tails = {}


@pytest.fixture(autouse=True)
def traced_once(monkeypatch):
    """Tracing is most of an export's time, so the same network or the same tail is traced once for all tests."""
    trace_body = onnx_graph.trace_body
    trace_tail = onnx_graph.trace_tail

    def body(model, *options):
        weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
        layers = [type(layer) for layer in model.modules()]
        key = (hashlib.sha256(weights).digest(), *layers, *options)
        if key not in _bodies:
            _bodies[key] = trace_body(model, *options)
        return copy.deepcopy(_bodies[key])

    def tail(maps, *options):
        key = repr([[level_map.shape for level_map in maps], options])
        if key not in _tails:
            _tails[key] = trace_tail(maps, *options)
        return copy.deepcopy(_tails[key])

    monkeypatch.setattr(onnx_graph, "trace_body", body)
    monkeypatch.setattr(onnx_graph, "trace_tail", tail)
