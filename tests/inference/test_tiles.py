import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import detector
from detector.config.card import Postprocess
from detector.data.sampling.tiled import cut_split
from detector.data.splitting.hold_out import open_for_training
from detector.inference.pipeline import Input, Pipeline
from detector.media.images import Picture, read_image
from detector.ops.boxes import iou, xywh_to_xyxy
from detector.postprocess import merging
from detector.preprocess.tiles import tile_windows
from tests.inference.helpers import Blobs
from tests.support import MINI, NMS_FREE, QUICK


@pytest.mark.parametrize("seed", range(30))
def test_each_object_comes_back_as_one_box_whatever_its_size(seed):
    random, image, boxes = np.random.default_rng(seed), np.zeros((400, 530, 3), np.uint8), []
    for largest in (300, 150, 110, 110, *[60] * 10, *[25] * 20):
        sides = random.integers(largest // 2, largest, 2)
        x, y = random.integers(0, (530, 400) - sides + 1)
        if not image[max(y - 12, 0) : y + sides[1] + 12, max(x - 12, 0) : x + sides[0] + 12].any():
            image[y : y + sides[1], x : x + sides[0]] = 255
            boxes.append([x, y, *sides])
    (found,) = Pipeline(Blobs(tile=128)).detect([Input(None, Picture(image, (400, 530)))], 0.25, 8)
    assert len(found.rows) == len(boxes) and iou(xywh_to_xyxy(np.array(boxes)), found.rows[:, :4]).max(1).min() > 0.85


def merged(objects, size, tile, **options):
    """Through a perfect detector, which gives whatever part of each of the [n, 6] `objects` a view shows."""
    windows = np.vstack([tile_windows(size, tile), [0, 0, size[1], size[0]]])
    views = []
    for window in windows:
        parts = np.array(objects, float)
        parts[:, :4] = parts[:, :4].clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        views.append(parts[(parts[:, 2:4] > parts[:, :2]).all(1)])
    return merging.merge_views(views, windows, tile, Postprocess(**NMS_FREE | {"iou": 0.6} | options))


@pytest.mark.parametrize("inner_label", [0, 1])
def test_a_box_inside_another_is_kept_wherever_the_seams_fall(inner_label):
    random = np.random.default_rng(inner_label)
    for _ in range(40):
        outer = np.tile(random.integers(0, 500, 2), 2) + np.array([0, 0, 1000, 1000])
        sides = random.choice([90, 150, 220, 300, 450], 2)
        corner = outer[:2] + random.integers(0, 1000 - sides)
        scores = random.choice([0.5, 0.9], 2)
        objects = np.array([[*outer, scores[0], 0], [*corner, *corner + sides, scores[1], inner_label]])
        rows = merged(objects, (1500, 1500), 400)
        np.testing.assert_allclose(rows[np.argsort(rows[:, 0] - rows[:, 2])], objects, atol=4)


def test_agnostic_merging_keeps_one_class_of_an_object():
    twice = [[90, 10, 150, 50, 0.9, 0], [91, 10, 151, 50, 0.8, 1]]
    assert merged(twice, (128, 300), 128)[:, 5].tolist() == [0, 1]
    assert merged(twice, (128, 300), 128, agnostic=True)[:, 5].tolist() == [0]


@pytest.mark.parametrize("seed", range(3))
def test_the_last_nms_keeps_what_torchvisions_does(seed):
    from torchvision.ops import batched_nms

    random = np.random.default_rng(seed)
    corners = random.uniform(0, 60, (300, 2))
    xyxy = np.hstack([corners, corners + random.uniform(5, 30, (300, 2))])
    rows = np.column_stack([xyxy, random.random(300), random.integers(0, 2, 300)])
    kept = batched_nms(*map(torch.from_numpy, (xyxy, rows[:, 4], rows[:, 5])), 0.6)
    np.testing.assert_array_equal(merged(rows, (128, 300), 128), rows[kept.numpy()])


def test_merging_compares_only_neighbours(monkeypatch):
    compared = []
    monkeypatch.setattr(merging, "iou", lambda a, b: compared.append(len(a) * len(b)) or iou(a, b))

    def comparisons_a_box(side):
        compared.clear()
        starts = range(0, side - 30, 50)
        objects = [[x, y, x + 30, y + 30, 0.9, 0] for x in starts for y in starts]
        assert len(merged(objects, (side, side), 128)) == len(objects)
        return sum(compared) / len(objects)

    assert comparisons_a_box(1200) < 1.5 * comparisons_a_box(500)


def test_tiles_are_cut_only_as_the_network_needs_them():
    image = np.zeros((1000, 1000, 3), np.uint8)
    tracemalloc.start()
    list(Pipeline(Blobs(tile=64)).detect([Input(None, Picture.of(image))], 0.25, 4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes  # all of its tiles would take seven times that


def test_a_big_image_is_decoded_in_strips_to_the_same_pixels(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 255, (50, 30, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    monkeypatch.setattr("detector.media.images._STRIP_PIXELS", 1000)
    np.testing.assert_array_equal(read_image("a.png"), pixels)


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
