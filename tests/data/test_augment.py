import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detector.config.recipe import Augmentation
from detector.data import records
from detector.data.dataset import open_dataset
from detector.data.sampling import augment, cache
from detector.data.sampling.augment import Sampler
from detector.data.sampling.cache import ImageCache
from detector.preprocess.letterbox import letterbox

NOTHING = Augmentation(mosaic=0, zoom=0, shift=0, hue=0, saturation=0, brightness=0, flip=0)
EVERYTHING = Augmentation(mosaic=0.7, zoom=0.5, shift=0.2, hue=0.02, saturation=0.3, brightness=0.3, flip=0.5)


@pytest.fixture
def split():
    """Each image has one box, filled with the colour channel of its class. The last also has a crowd, left black."""
    random, images, boxes = np.random.default_rng(0), [], []
    for number in range(9):
        height, width = random.integers(90, 240, 2).tolist()
        (x, y), (w, h) = random.integers(8, 35, 2).tolist(), random.integers(25, 45, 2).tolist()
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[y : y + h, x : x + w, number % 3] = 190
        Image.fromarray(pixels).save(f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png"})
        boxes.append({"image_id": number, "category_id": number % 3, "bbox": [x, y, w, h]})
    boxes.append(boxes[-1] | {"bbox": [70, 70, 15, 15], "iscrowd": 1})
    categories = [{"id": number, "name": name} for number, name in enumerate("rgb")]
    Path("labels.json").write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return open_dataset("labels.json").splits["all"]


@pytest.mark.parametrize("side", [128, 192])
def test_boxes_follow_their_pixels(split, side):
    sampler, errors = Sampler(split, ImageCache(split.images, 192, 2**24), seed=0), []
    for number in range(300):
        image, boxes, labels, _ = sampler.sample(number // 10, number % 10, side, EVERYTHING)
        chroma = image.astype(int) - np.median(image, axis=2, keepdims=True)
        for box, label in zip(boxes, labels, strict=True):
            left, top = (box[:2] - 3).clip(0).astype(int)
            near = chroma[top : int(box[3]) + 4, left : int(box[2]) + 4, label]
            assert near.max() > 50
            rows, columns = np.nonzero(near > near.max() / 2)
            errors.append(
                box - (columns.min() + left, rows.min() + top, columns.max() + left + 1, rows.max() + top + 1)
            )
    assert len(errors) > 150
    assert np.abs(errors).max() < 1.5
    assert np.abs(np.mean(errors, axis=0)).max() < 0.15  # no half-pixel drift


def test_no_augmentation_is_a_letterbox(split):
    sampler = Sampler(split, ImageCache(split.images, 128, 0), seed=0)
    for index, position in enumerate(sampler.order(0)):
        wanted, _ = letterbox(np.asarray(Image.open(f"{position}.png")), (128, 128))
        assert np.array_equal(sampler.sample(0, index, 128, NOTHING).image, wanted)


def test_without_mosaic_a_batch_has_its_images_shape(split):
    sampler = Sampler(split, ImageCache(split.images, 128, 0), seed=0, stride=8)
    shapes = set()
    for index in range(9):
        (sample,) = sampler.samples(0, range(index, index + 1), 128, NOTHING)
        height, width = split.images.sizes[sample.placements.images[0]]
        rows, columns = sample.image.shape[:2]
        expected = 0 if 0.9 <= height / width < 1 / 0.9 else np.sign(height - width)
        assert np.sign(rows - columns) == expected and max(rows, columns) == 128
        shapes.add(expected)
    assert {-1, 1} <= shapes


def test_a_sample_depends_only_on_seed_epoch_and_index(split):
    def samples(budget, order, seed=0, epoch=1):
        sampler = Sampler(split, ImageCache(split.images, 96, budget), seed)
        return {index: sampler.sample(epoch, index, 96, EVERYTHING).image.tobytes() for index in order}

    first = samples(2**24, range(10))
    assert first == samples(0, reversed(range(10))) == samples(60_000, [3, 9, *range(10)])
    for other in (samples(0, range(10), seed=1), samples(0, range(10), epoch=2)):
        assert not set(first.values()) & set(other.values())


def test_a_large_data_set_decodes_one_image_a_sample(split, monkeypatch):
    decoded, read = [], records.read_picture
    monkeypatch.setattr(records, "read_picture", lambda *call: decoded.append(call) or read(*call))
    monkeypatch.setattr(cache, "RECENT", 3)
    monkeypatch.setattr(augment, "POOLED_ABOVE", 4)
    monkeypatch.setattr(augment, "POOL", 3)
    sampler = Sampler(split, ImageCache(split.images, 96, 0), seed=0)
    for index in range(9):
        sampler.sample(0, index, 96, NOTHING.model_copy(update={"mosaic": 1}))
    assert 6 <= len(decoded) <= 9
