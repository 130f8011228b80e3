"""The pooling that keeps gated maps in ONNX Runtime's fast layout changes no value, and goes nowhere else."""

import numpy as np
import onnx
import pytest

from detector.deploy.blocked_layout import pool_gated_maps
from detector.inference.onnx_engine import open_session


def network(factor, last):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        network (float[1, 2, 3, 5] x) => (float[1, 4, 3, 5] y) <float[2, 2, 1, 1] kernel = {{1, -2, 3, 4}}> {{
            mean = GlobalAveragePool(x)
            gates = Sigmoid({factor})
            gated = Mul(x, gates)
            deeper = Conv(gated, kernel)
            y = Concat<axis = 1>(deeper, {last})
        }}""")


@pytest.mark.parametrize(
    ("factor", "last", "pools"),
    [("mean", "gated", 1), ("x", "gated", 0), ("mean", "x", 0)],
    ids=["SE", "SiLU", "not concatenated"],
)
def test_only_a_gated_map_that_is_concatenated_is_pooled(factor, last, pools):
    model = network(factor, last)
    feed = {"x": np.random.default_rng(0).standard_normal((1, 2, 3, 5), np.float32)}
    before = open_session(model.SerializeToString()).run(None, feed)
    pool_gated_maps(model.graph)
    onnx.checker.check_model(model)
    assert [node.op_type for node in model.graph.node].count("MaxPool") == pools
    np.testing.assert_array_equal(open_session(model.SerializeToString()).run(None, feed), before)
