import copy
import hashlib

import pytest

from detector.deploy import onnx_graph

_bodies = {}


@pytest.fixture(autouse=True)
def traced_once(monkeypatch):
    """Tracing is most of an export's time, so the same network is traced once for all tests."""
    trace_body = onnx_graph.trace_body

    def body(model, *options):
        weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
        layers = [type(layer) for layer in model.modules()]
        key = (hashlib.sha256(weights).digest(), *layers, *options)
        if key not in _bodies:
            _bodies[key] = trace_body(model, *options)
        return copy.deepcopy(_bodies[key])

    monkeypatch.setattr(onnx_graph, "trace_body", body)
