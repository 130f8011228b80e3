"""Images of more than 8 bits keep their contrast, by one rule."""

import json
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import detector
from detector.data.dataset import open_dataset
from detector.media.images import read_image
from tests.data.writers import BOX, coco, counts, put
from tests.support import ROOT


def scene(background, target, dtype=np.uint16):
    pixels = np.full((80, 100), background, dtype)
    pixels[40:60, 60:80] = target
    return pixels


def opened(scenes, suffix="tif", split="train"):
    files = {f"{number}.{suffix}": [BOX] for number in range(len(scenes))}
    put(f"set/{split}/labels.json", coco(files))
    for file, pixels in zip(files, scenes, strict=True):
        cv2.imwrite(f"set/{split}/{file}", pixels)
    return open_dataset("set")


def greys(image):
    return image[0, 0, 0], image[50, 70, 0]


@pytest.mark.parametrize(
    ("scenes", "pixel_range", "wanted"),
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
def test_the_data_chooses_the_rule_and_json_keeps_it(scenes, pixel_range, wanted):
    dataset = opened(scenes)
    stored = json.loads(json.dumps(dataset.pixel_range))
    assert stored == pixel_range
    trained_on = dataset.splits["train"].images.read(0)
    assert greys(trained_on) == wanted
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


def test_12_bit_colour_is_turned_by_its_exif():
    bgr, exif = np.dstack([scene(0, 4095)] * 3), Image.Exif()
    exif[274] = 6
    png, chunk = cv2.imencode(".png", bgr)[1].tobytes(), b"eXIf" + exif.tobytes()[6:]
    Path("a.png").write_bytes(
        png[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]
    )
    assert np.array_equal(read_image("a.png", pixel_range=(0, 4095)) > 0, np.rot90(bgr, -1) > 0)


def test_the_weights_and_their_export_repeat_the_rule():
    opened([scene(7700, 7900), scene(7800, 8100)])
    trained_on = read_image("set/train/0.tif", pixel_range=(7700, 8100))
    run = detector.train(data="set", model=ROOT / "tests/stored/1/model.yaml", imgsz=64, epochs=1, device="cpu")
    for weights in (run.best, run.onnx):
        from_file, wanted = detector.load(weights).predict(["set/train/0.tif", trained_on], conf=0, batch=1)
        assert from_file.detections == wanted.detections
