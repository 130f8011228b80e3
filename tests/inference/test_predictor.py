import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import detector
from detector.inference.pipeline import Input, Pipeline
from detector.media.images import Picture
from tests.inference.helpers import Blobs
from tests.support import ROOT

STORED = ROOT / "tests/stored/1"
WEIGHTS = "model.onnx", "run/last.safetensors"
IMAGES = np.random.default_rng(0).integers(0, 255, (6, 64, 64, 3), np.uint8)


@pytest.fixture(params=WEIGHTS, scope="module")
def model(request):
    return detector.load(STORED / request.param)


def test_a_generator_may_refill_one_buffer(model):
    def refilled():
        buffer = np.empty_like(IMAGES[0])
        for image in IMAGES:
            buffer[:] = image
            yield buffer

    wanted = model.predict(list(IMAGES), conf=0)
    assert wanted[0] != wanted[1] and model.predict(refilled(), conf=0) == wanted


def test_threads_can_share_a_model(model):
    wanted = [model.predict(image, conf=0) for image in IMAGES] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda image: model.predict(image, conf=0), list(IMAGES) * 4)) == wanted


def test_max_det_keeps_the_best_and_warns_when_it_binds(predict, caplog):
    image = STORED / "data/valid/0001.png"
    (everything,) = predict(image, "--conf", 0)[1]
    result, (capped,) = predict(image, "--conf", 0, "--max-det", 5)
    assert capped["detections"] == everything["detections"][:5] and "limit of 5 detections" in result.err
    assert "limit" not in predict(image, "--conf", 1, "--max-det", 5)[0].err
    assert len(detector.load(STORED / "model.onnx", max_det=5).predict(image, conf=0)[0].detections) == 5
    assert "limit of 5 detections" in caplog.text


@pytest.mark.parametrize("weights", WEIGHTS)
def test_classes_are_chosen_before_the_cap(weights):
    model = detector.load(STORED / weights, max_det=20)
    (everything,) = model.predict(IMAGES[0], conf=0)
    name = min(model.names, key=lambda name: len(everything.filter(name).scores))
    (only,) = model.predict(IMAGES[0], conf=0, classes=name)
    kept = everything.filter(name)
    assert {detection.name for detection in only.detections} == {name} and len(kept.scores) < len(only.scores) == 20
    np.testing.assert_allclose(only.scores[: len(kept.scores)], kept.scores, atol=1e-6)


@pytest.mark.parametrize(
    ("score", "max_det_is_given", "count"), [(0.9, False, 256), (0.9, True, 20), (0.1, False, 20)], ids=str
)
def test_a_crowd_of_confident_boxes_raises_max_det_unless_one_was_given(caplog, score, max_det_is_given, count):
    crowd = np.zeros((128, 128, 3), np.uint8)
    crowd[::8, ::8] = 255
    pipeline = Pipeline(Blobs(score, max_det=20), max_det_is_given=max_det_is_given)
    (predicted,) = pipeline.predict([Input(None, Picture.of(crowd))], 0.05, 1)
    assert len(predicted.rows) == count and ("limit of 20" in caplog.text) == (count == 20)
    (scored,) = pipeline.detect([Input(None, Picture.of(crowd))], 0.05, 1)
    assert len(scored.rows) == 20


def test_both_engines_give_more_rows_on_request(model):
    engine = model._pipeline.engine
    usual, _ = engine(IMAGES[:1], 0)
    more, _ = engine(IMAGES[:1], 0, None, None, 400)
    assert more.shape == (1, 400, 6)
    np.testing.assert_allclose(more[0, :50, 4], usual[0, :50, 4], atol=1e-6)


@pytest.mark.parametrize("draw", ["true", "false"])
def test_large_images_do_not_wait_for_a_full_batch(predict, monkeypatch, draw):
    decoded, most_alive = [], []

    def read_picture(*_, **__):
        image = IMAGES[0].copy()
        decoded.append(weakref.ref(image))
        most_alive.append(sum(reference() is not None for reference in decoded))
        return Picture(image, (64, 64))

    monkeypatch.setattr("detector.media.sources.read_picture", read_picture)
    for number in range(8):
        Image.fromarray(IMAGES[0]).save(f"{number}.png")
    assert len(predict(".", "--draw", draw)[1]) == len(decoded) == 8 and max(most_alive) == 1
