from pathlib import Path

import numpy as np
import onnx
import pytest

import detector
from detector.deploy.opsets import in_opset
from detector.deploy.verify import made_up_images
from detector.errors import UserError
from detector.inference.onnx_engine import open_session
from tests.support import MINI, liven, network, save

CONSTANTS = """<int64[1] one = {1}, int64[1] last = {-1}, int64[2] halves = {2, 2}, float[4] twice = {1, 1, 2, 2},
    float[5] gain = {1, 2, 3, 4, 5}, float[5] shift = {5, 4, 3, 2, 1}, float zero = {0}>"""


def graph(nodes):
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    return onnx.parser.parse_model(f"{header} test (float[2, 4, 3, 5] x) => (float[] y) {CONSTANTS} {{ {nodes} }}")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = HardSwish(x)",
        "y = Mish(x)",
        "y = LayerNormalization<epsilon = 0.1>(x, gain, shift)",
        "y = ReduceSum<keepdims = 0, noop_with_empty_axes = 0>(x, one)",
        "a = ReduceMax(x, last) b = Squeeze(a, last) y = Unsqueeze(b, one)",
        "a, y = Split<axis = 1>(x, halves)",
        "a, y = Split<axis = 1, num_outputs = 2>(x)",
        'y = Resize<antialias = 0, mode = "linear">(x, "", twice)',
        "a = Relu(x) b = Softmax(a) y = Relu(b)",
        "a = Shape<start = 1, end = 3>(x) y = Cast<to = 1>(a)",
        "a = GreaterOrEqual(x, zero) b = LessOrEqual(x, zero) c = Xor(a, b) y = Cast<to = 1>(c)",
    ],
)
def test_each_opset_gives_the_same_values(nodes):
    x = np.random.default_rng(0).integers(-8, 8, (2, 4, 3, 5)).astype(np.float32) / 2
    (wanted,) = open_session(graph(nodes).SerializeToString()).run(None, {"x": x})
    for opset in range(11, 18):
        lowered = in_opset(graph(nodes), opset)
        assert lowered.opset_import[0].version == opset
        (found,) = open_session(lowered.SerializeToString()).run(None, {"x": x})
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_what_an_opset_lacks_is_named_with_the_lowest_that_has_it():
    model = graph("y = Softmax<axis = 1>(x)")
    with pytest.raises(UserError, match=r"--opset 11 is too old for this file's Softmax\. The lowest for it is 13"):
        in_opset(model, 11)
    assert in_opset(model, 11, or_later=True).opset_import[0].version == 13


def test_a_reduction_of_none_is_left_out_for_tensorrt():
    model = graph('y = ScatterND<reduction = "none">(x, one, x)')
    assert not in_opset(model, 18).graph.node[0].attribute


def test_a_file_in_the_lowest_opset_predicts_the_same_with_less_padding_too(cli):
    weights = save(liven(network(MINI, {"p3": "se"})), Path("w.safetensors"))
    files = [detector.export(weights=weights, nms=True, rect=True, opset=opset).file for opset in (None, 11)]
    assert [file.name for file in files] == ["w.onnx", "w-opset11.onnx"]
    assert [onnx.load(file).opset_import[0].version for file in files] == [18, 11]
    assert onnx.load(files[1]).ir_version == 6
    newest, oldest = (detector.load(file, rect=True).predict(made_up_images(1, (32, 64))[0], 0)[0] for file in files)
    np.testing.assert_allclose(oldest.scores, newest.scores, rtol=1e-5)
    assert onnx.load(detector.export(weights=weights, layout="yolov8").file).opset_import[0].version == 12
    assert cli("export", "--weights", weights, "--opset", 10).refused("11 to 18")
