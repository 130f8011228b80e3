from pathlib import Path

import cv2
import numpy as np
import pytest

import detector
from detector.config.card import ModelCard
from detector.data.sampling.tiled import cut_split
from detector.data.splitting.hold_out import open_for_training
from detector.inference.pipeline import Input, Pipeline
from detector.media.images import Picture, read_image
from detector.ops.boxes import iou, xywh_to_xyxy
from detector.ops.categories import Category
from detector.preprocess.tiles import tile_windows
from tests.support import MINI, QUICK


class Blobs:
    """A perfect detector of white rectangles, and of whatever part of one it is shown."""

    card = ModelCard(classes=[Category(1, "blob")], imgsz=(128, 128)).with_options(nms=True, iou=0.6, tile=128)
    stride, fixed, temporal = 32, False, False

    def __call__(self, images, conf, state=None):
        rows = np.zeros((len(images), 300, 6))
        for own, image in zip(rows, images, strict=True):
            boxes = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))[2][1:, :4]
            own[: len(boxes), :4], own[: len(boxes), 4] = xywh_to_xyxy(boxes), 0.9
        return rows, []


@pytest.mark.parametrize("seed", range(30))
def test_each_object_comes_back_as_one_box_whatever_its_size(seed):
    random, image, boxes = np.random.default_rng(seed), np.zeros((400, 530, 3), np.uint8), []
    for largest in (300, 150, 110, 110, *[60] * 10, *[25] * 20):
        sides = random.integers(largest // 2, largest, 2)
        x, y = random.integers(0, (530, 400) - sides + 1)
        if not image[max(y - 12, 0) : y + sides[1] + 12, max(x - 12, 0) : x + sides[0] + 12].any():
            image[y : y + sides[1], x : x + sides[0]] = 255
            boxes.append([x, y, *sides])
    (found,) = Pipeline(Blobs()).detect([Input(None, Picture(image, (400, 530)))], 0.25, 8)
    assert len(found.rows) == len(boxes) and iou(xywh_to_xyxy(np.array(boxes)), found.rows[:, :4]).max(1).min() > 0.85


def test_tiles_cover_the_image_and_overlap():
    for size, tile in (((100, 1000), 128), ((129, 128), 128), ((50, 60), 128)):
        windows, seen = tile_windows(size, tile), np.zeros(size, bool)
        for x0, y0, x1, y1 in windows:
            seen[y0:y1, x0:x1] = True
        assert seen.all() and (windows[:, 2:] - windows[:, :2]).max() <= tile
        assert (np.diff(np.unique(windows[:, 0])) <= 0.75 * tile).all()


def test_a_montage_gives_what_its_parts_give(learnt):
    parts = [read_image(learnt.data / f"valid/{number:04}.png") for number in range(1, 17)]
    montage, model = np.vstack([np.hstack(parts[row::4]) for row in range(4)]), detector.load(learnt.onnx)
    singly = [own.boxes + 160 * np.array(divmod(n, 4) * 2) for n, own in enumerate(model.predict(parts, 0.4))]
    tiled, whole = (model.predict(montage, tile=tile)[0].boxes for tile in (160, None))
    found, unaided = ((iou(np.vstack(singly), own).max(1, initial=0) > 0.6).mean() for own in (tiled, whole))
    assert found > 0.9 and unaided < 0.5


def test_training_crops_keep_their_boxes_and_the_weights_remember_the_tile(few):
    whole = open_for_training(few).splits["train"]
    tiles = cut_split(whole, 96)
    for position in range(len(tiles)):
        pixels = tiles.images.read(position)
        for x, y, width, height in tiles.objects.of(position).xywh.astype(int):
            assert width * height < 900 or pixels[y : y + height, x : x + width].max() == 255
    assert len(tiles) == 4 * len(whole) and len(tiles.objects.labels) > len(whole.objects.labels)
    model = detector.load(detector.train(data=few, tile=96, **QUICK | {"model": MINI, "epochs": 1}).last)
    remembered, given, off = (model.predict(Path(few, "valid/0001.png"), 0, tile=own) for own in (None, 96, 0))
    assert remembered == given != off
