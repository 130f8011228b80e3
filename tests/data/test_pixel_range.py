"""Images of more than 8 bits keep their contrast, by one rule."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import detector
from detector.data.dataset import open_dataset
from detector.data.pixel_ranges import pixel_range_of
from detector.media.forms import as_picture
from detector.media.images import read_image, read_pages
from detector.preprocess.pixel_range import measure
from tests.data.writers import BOX, coco, counts, put
from tests.inference.helpers import script
from tests.support import ROOT


def scene(background, target, dtype=np.uint16):
    pixels = np.full((80, 100), background, dtype)
    pixels[40:60, 60:80] = target
    return pixels


def opened(scenes, suffix="tif", split="train", box=BOX):
    files = {f"{number}.{suffix}": [box] for number in range(len(scenes))}
    put(f"set/{split}/labels.json", coco(files))
    for file, pixels in zip(files, scenes, strict=True):
        cv2.imwrite(f"set/{split}/{file}", pixels)
    return open_dataset("set")


def greys(image):
    return image[0, 0, 0], image[50, 70, 0]


@pytest.mark.parametrize(
    ("scenes", "pixel_range", "expected"),
    [
        ([scene(7700, 7900), scene(7800, 8100)], [7700, 8100], (0, 128)),
        ([scene(0, 4095)], [0, 4095], (0, 255)),
        ([scene(0, 16383)], [0, 16383], (0, 255)),
        ([scene(-1000, 400, np.int16)], [-1000, 400], (0, 255)),
        ([scene(0.25, 0.5, np.float32), scene(0, 1, np.float32)], [0, 1], (64, 128)),
        ([scene(7700, 7900), scene(30000, 30200)], "image", (0, 255)),
        ([scene(30 * 257, 200 * 257)], None, (30, 200)),
        ([scene(30, 32, np.uint8)], None, (30, 32)),
    ],
)
def test_the_data_chooses_the_rule_and_json_keeps_it(scenes, pixel_range, expected):
    dataset = opened(scenes)
    stored = json.loads(json.dumps(dataset.pixel_range))
    assert stored == pixel_range
    trained_on = dataset.splits["train"].images.read(0)
    assert greys(trained_on) == expected
    assert np.array_equal(read_image("set/train/0.tif", pixel_range=stored), trained_on)


def test_without_a_rule_16_bits_keep_their_top_8():
    opened([scene(7700, 7900)])
    assert greys(read_image("set/train/0.tif")) == (30, 30)


@pytest.mark.parametrize(("dtype", "faults"), [(np.uint16, (0, 65535)), (np.float32, (np.nan, -3.4e38))])
def test_dead_pixels_and_missing_data_do_not_set_the_range(dtype, faults):
    pixels = scene(7700, 7900, dtype)
    pixels[10, 10], pixels[20, 20] = faults
    dataset = opened([pixels])
    assert dataset.pixel_range == (7700, 7900)
    assert greys(dataset.splits["train"].images.read(0)) == (0, 255)


def test_validation_is_read_by_the_training_rule_and_what_it_flattens_is_reported():
    opened([scene(7700, 7900)])
    dataset = opened([scene(7750, 7850), scene(9000, 9100)], split="val")
    assert greys(dataset.splits["val"].images.read(0)) == (64, 191)
    assert counts("set") == {"flat_image": 1}


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_12_bit_colour(suffix):
    bgr = np.dstack([scene(0, 0), scene(0, 2048), scene(0, 4095)])
    assert opened([bgr], suffix).splits["train"].images.read(0)[50, 70].tolist() == [255, 128, 0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_colour_is_turned_as_pillow_turns_8_bits(orientation):
    rgb = np.random.default_rng(0).integers(0, 255, (4, 6, 3), np.uint8)
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(rgb).save("8.png", exif=exif)
    png = cv2.imencode(".png", rgb[..., ::-1].astype(np.uint16))[1].tobytes()
    chunk = b"eXIf" + exif.tobytes()[6:]
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    Path("16.png").write_bytes(png[:33] + framed + png[33:])
    np.testing.assert_array_equal(read_image("16.png", pixel_range=(0, 255)), read_image("8.png"))


def test_every_page_of_16_bit_colour_follows_the_rule():
    cv2.imwritemulti("a.tif", [np.full((4, 6, 3), value, np.uint16) for value in (100, 200, 50)])
    assert [page[0, 0, 0] for page in read_pages("a.tif", (0, 255))] == [100, 200, 50]


def noisy(count, objects=3000):
    """Each has its labelled object, of 4x4 pixels."""
    scenes = np.random.default_rng(0).integers(1000, 1200, (count, 80, 100), np.uint16)
    scenes[:, 20:24, 30:34] = objects
    return scenes


def range_of(scenes):
    shutil.rmtree("set", ignore_errors=True)
    return pixel_range_of(opened(scenes, box=("dog", 30, 20, 4, 4)).splits["train"])


@pytest.mark.parametrize(
    ("count", "spoilt", "side", "value"),
    [(20, 1, 4, 20000), (3, 1, 4, 20000), (20, 8, 6, 65535), (20, 20, 4, 65535), (20, 1, 18, 65535)],
)
def test_spots_and_glare_set_no_range(count, spoilt, side, value):
    scenes = noisy(count)
    scenes[:spoilt, :side, :side] = value
    black, white = range_of(scenes)
    assert 1000 <= black < 1100 and white == 3000


def test_a_cold_spot_sets_no_range():
    scenes = noisy(10) + 30000
    scenes[:, :4, :4] = 0
    black, white = range_of(scenes)
    assert 31000 <= black < 31100 and white == 33000


def test_small_bright_objects_are_no_outliers():
    scenes = noisy(10, objects=np.arange(4100, 5100, 100)[:, None, None])
    assert range_of(scenes) == (min(measure(scene).low for scene in scenes), 5000)


@pytest.mark.parametrize("pixel_range", [(480.0, 3680.0), (0.0, 4000.0), "image", None], ids=str)
def test_floats_in_0_to_1_give_the_pixels_of_the_integers_that_they_came_from(pixel_range):
    values = np.random.default_rng(0).integers(500, 3600, (40, 50), np.uint16)
    expected = as_picture(values, pixel_range).pixels
    forms = [values / 65535, (values / 65535).astype(np.float32), expected / 255, expected.astype(np.float32) / 255]
    if pixel_range:
        forms += [values / 4095, values.astype(np.float32)]
    for form in forms:
        np.testing.assert_allclose(as_picture(form, pixel_range).pixels, expected, atol=pixel_range == "image")
    if isinstance(pixel_range, tuple):
        for resampled in (forms[0] + 3e-6, forms[2] * 0.999):  # which lie on no grid
            np.testing.assert_allclose(as_picture(resampled, pixel_range).pixels, expected, atol=1)


def test_floats_keep_their_values_for_a_model_that_was_trained_on_floats():
    assert greys(as_picture(scene(0.2, 0.4, np.float32), (0.2, 1.0)).pixels) == (0, 64)


def test_the_weights_their_export_and_the_example_repeat_the_rule():
    opened([scene(7700, 7900), scene(7800, 8100)])
    trained_on = read_image("set/train/0.tif", pixel_range=(7700, 8100))
    run = detector.train(data="set", model=ROOT / "tests/stored/1/model.yaml", imgsz=64, epochs=1, device="cpu")
    for weights in (run.best, run.onnx):
        from_file, expected = detector.load(weights).predict(["set/train/0.tif", trained_on], conf=0, batch=1)
        assert from_file.detections == expected.detections

    cv2.imwrite("8.png", trained_on)
    more_digits = {":.3f": ":.9f"}
    deep, plain = (script("example.py", run.onnx, file, 0, edits=more_digits) for file in ("set/train/0.tif", "8.png"))
    assert deep == plain != ""
    with pytest.raises(SystemExit, match="more than 8 bits"):
        script("stream_onnx.py", run.onnx, "clip.mkv")
