import numpy as np
import pytest
import torch

from detector.deploy import onnx_graph
from detector.deploy.tracing import Tracer
from detector.inference.onnx_engine import open_session
from tests.support import MINI, liven, network


@pytest.mark.parametrize(("kind", "traces"), [("psa", 1), ("window", 2)])
def test_another_size_is_traced_only_if_rewriting_the_shapes_is_wrong(monkeypatch, kind, traces):
    calls = []
    trace_body = onnx_graph.trace_body
    monkeypatch.setattr(onnx_graph, "trace_body", lambda *arguments: calls.append(1) or trace_body(*arguments))
    model = liven(network(MINI, {"p4": kind}))
    tracer = Tracer()
    for size in ((64, 64), (96, 160), (64, 64)):
        body, maps = tracer.body(model, size, nms=True, dynamic=False)
        images = torch.rand(1, 3, *size)
        found = open_session(body.SerializeToString()).run(None, {"images": images.numpy()})
        assert maps.size == size
        for found_map, wanted_map in zip(found, model.deployed(nms=True)(images), strict=True):
            np.testing.assert_allclose(found_map, wanted_map, atol=1e-3)
    assert len(calls) == traces
