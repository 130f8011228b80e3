"""Boxes and captions on a picture."""

import io

import numpy as np
import pytest
from PIL import Image

import detector
from detector.viz import drawing
from tests.support import ROOT


@pytest.mark.parametrize("seed", range(5))
def test_a_caption_is_whole_or_absent_and_the_first_is_always_there(seed, monkeypatch):
    """Each caption is a block of a grey of its own, which no box has."""
    monkeypatch.setattr(drawing, "_tag", lambda caption, *_, **__: np.full((10, 40, 3), int(caption), np.uint8))
    random = np.random.default_rng(seed)
    corners = random.uniform(-10, 150, (40, 2))
    boxes = np.hstack([corners, corners + random.uniform(2, 60, (40, 2))])
    drawn = drawing.draw_boxes(np.zeros((160, 200, 3), np.uint8), boxes, [0] * 40, [str(n) for n in range(1, 41)])
    areas = [(drawn == grey).all(axis=2).sum() for grey in range(1, 41)]
    assert set(areas) == {0, 400}
    assert areas[0] == 400
    assert np.count_nonzero(areas) > 20


def test_a_caption_may_be_larger_than_the_image():
    drawn = drawing.draw_boxes(np.zeros((4, 6, 3), np.uint8), np.array([[1, 1, 3, 3]]), [0], ["a long name"])
    assert drawn.any(axis=2).mean() > 0.5


def test_a_notebook_shows_a_prediction_as_its_picture():
    model = detector.load(ROOT / "tests/stored/2/model.onnx")
    image = np.full((60, 80, 3), (200, 30, 10), np.uint8)
    (result,) = model.predict(image, conf=0, bgr=True)
    np.testing.assert_array_equal(Image.open(io.BytesIO(result._repr_png_())), result.plot()[..., ::-1])
    (large,) = model.predict(np.zeros((1000, 2000, 3), np.uint8))
    assert Image.open(io.BytesIO(large._repr_png_())).size == (1280, 640)
    (without_image,) = model.predict(iter([image]))
    assert without_image._repr_png_() is None
