"""The scripts in docs that use an ONNX file without this package."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest

from detector.config.card import ModelCard
from tests.inference.helpers import picture, script
from tests.support import CLASSES, PADDED, write_video

ONE_BOX = "output0 = Constant<value = float[1, 1, 6] {8, 16, 24, 32, 0.5, 1}>()"
STILL = f"still (float[1, 3, 64, 64] images) => (float[1, 1, 6] output0) {{ {ONE_BOX} }}"
# Its score is a tenth of the cells in its state, which shows the shape that the state was given.
DYNAMIC = """
video (float[batch, 3, height, width] images, float[batch, 1, rows, columns] state)
    => (float[1, 1, 6] output0, float[batch, 1, rows, columns] next_state) {
    cells = Size(state)
    count = Cast<to = 1>(cells)
    share = Constant<value = float[1, 1, 6] {0, 0, 0, 0, 0.1, 0}>()
    box = Constant<value = float[1, 1, 6] {8, 16, 24, 32, 0, 1}>()
    score = Mul(share, count)
    output0 = Add(box, score)
    next_state = Identity(state)
}"""


def exported(graph, raw=False, **options):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}')
    for state in model.graph.input[1:]:
        for axis, name in ((2, "height/32"), (3, "width/32")):
            state.type.tensor_type.shape.dim[axis].dim_param = name
    card = ModelCard(classes=CLASSES, imgsz=(64, 64)).with_options(**PADDED | options)
    onnx.helper.set_model_props(model, {"detector": json.dumps(card.model_dump(mode="json") | {"raw": raw})})
    onnx.save(model, "model.onnx")
    return "model.onnx"


@pytest.mark.parametrize(("options", "reason"), [({"tile": 32}, "tiles"), ({"raw": True}, "--raw")])
@pytest.mark.parametrize("name", ["example.py", "stream_onnx.py"])
def test_a_file_that_a_script_would_misread_is_refused(name, options, reason):
    with pytest.raises(SystemExit, match=reason):
        script(name, exported(STILL, **options), picture("a.png"))


def test_an_image_that_fits_one_tile_needs_no_tiles():
    printed = script("example.py", exported(STILL, tile=64), picture("a.png", width=64))
    assert printed.split() == ["square", "0.500", "8.0", "0.0", "24.0", "16.0"]


def test_a_dynamic_file_streams():
    video = write_video("a.mkv", np.zeros((2, 64, 128, 3), np.uint8))
    lines = script("stream_onnx.py", exported(DYNAMIC), video).splitlines()
    assert [json.loads(line) for line in lines] == [[[16, 0, 48, 32, 0.4, 1]]] * 2
