"""Whatever a user supplies is used, or is counted with the reason."""

import base64
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detector.config.data_source import DataSource
from detector.data.advice import training_warnings
from detector.data.dataset import open_dataset
from detector.data.sampling.augment import Augmentation, Sampler
from detector.data.sampling.cache import ImageCache
from detector.media.images import read_image
from tests.data.writers import BOX, NAMES, WRITERS, boxes_of, coco, counts, labelled, picture, put, voc

PLAIN = Augmentation(mosaic=0, zoom=0, shift=0, hue=0, saturation=0, brightness=0, flip=0)
YAML = "train: images/train\nnames: [cat, dog]"
HEIC = base64.b64decode(  # pi-heif only decodes
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA"
    "AERAAAEAAQAAAAABegABAAAAAAAAAG0AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAAAAC3"
    "aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAA"
    "AwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBw"
    "aXhpAAAAAAMICAgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAAHVtZGF0AAAAaSgBrxOAlv1RA8U7+8mW6hHRruA+SVjjnyXiKrtg8ApgHez82he6"
    "yDttNHopAxxAs5F/90VkELrH//b4D182kPa/P4UoKqF+QAlTBzljDbRI7VyOXa3GDnDeh1N9oYJKy7TFwYmi8ngNwA=="
)


def random_boxes(random):
    boxes = []
    for _ in range(random.integers(5)):
        x, y, w, h = random.integers(1, 40, 4).tolist()
        kinds = [
            (x, y, w, h),
            (x, y, 0.25, h),
            (x, y, 1, 1),
            (x, y, 0, h),
            (110, y, w, h),
            (90, y, 30, h),
            (x, -9, w, 9.5),
        ]
        boxes += [(NAMES[random.integers(2)], *kinds[random.integers(len(kinds))])] * random.choice([1, 1, 1, 2])
    return boxes


def generate(random, style):
    """Returns the number of boxes written."""
    suffix, supplied = {"voc": ".xml", "labelme": ".json"}.get(style, ".txt"), 0
    for split in ("train", "val"):
        listed = {}
        for number in range(7):
            fate = random.choice(["fine", "fine", "gone", "damaged", "raw", "hidden", "linked"]) if number else "fine"
            boxes = random_boxes(random) + [BOX] * (number == 0)
            name = {"raw": "{}.cr2", "hidden": ".old/{}.png", "linked": "link/{}.png"}.get(fate, "{}.png").format(
                number
            )
            image, labels = Path("set/images", split, name), Path("set/labels", split, name.replace(".old/", ""))
            if fate == "linked" and not image.parent.exists():
                Path("outside", split).mkdir(parents=True)
                image.parent.symlink_to(Path("outside", split).absolute())
            if fate in ("damaged", "raw"):
                put(image, "no picture")
            elif fate != "gone":
                picture(image)
            if style != "coco":
                text = WRITERS[suffix](boxes, image.name)
                if style == "voc" and random.random() < 0.2:
                    text = voc(boxes, image.name, "<difficult>1</difficult>")
                put(labels.with_suffix(suffix), text)
            if style == "coco" or not number or (random.random() < 0.8 and fate != "hidden"):
                listed[name] = boxes
            supplied += len(boxes)
        if style == "coco":
            put(f"set/annotations/instances_{split}.json", coco(listed))
        if style in ("lists", "darknet"):
            put(f"set/{split}.txt", "".join(f"/elsewhere/images/{split}/{name}\n" for name in listed))
    if style in ("yaml", "lists"):
        place = "images/{}" if style == "yaml" else "{}.txt"
        put("set/data.yaml", f"train: {place.format('train')}\nval: {place.format('val')}\nnames: [cat, dog]")
    return supplied


@pytest.mark.parametrize("style", ["coco", "yaml", "lists", "darknet", "bare", "voc", "labelme"])
def test_the_boxes_supplied_are_those_trained_on_and_those_reported(style, monkeypatch, tmp_path):
    for seed in range(12):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        supplied = generate(np.random.default_rng(seed), style)
        dataset, trained, crowds = open_dataset(DataSource("set", allow_incomplete=True)), 0, 0
        for split in dataset.splits.values():
            sampler = Sampler(split, ImageCache(split.images, 64, 0), seed)
            trained += sum(len(sampler.sample(0, index, 64, PLAIN).boxes) for index in range(len(split)))
            crowds += split.objects.crowd.sum()
        assert supplied == trained + crowds + sum(problem.boxes for problem in dataset.problems), seed


def test_image_types():
    for suffix in ("jp2", "gif", "JPE", "png"):
        labelled(f"set/images/train/{suffix}.{suffix}", f"set/labels/train/{suffix}.txt")
    put("set/images/train/phone.HEIC", HEIC)
    put("set/labels/train/phone.txt", "0 0.5 0.5 0.5 0.5")
    for name in ("raw.CR2", "Thumbs.db", "._png.png", ".ipynb_checkpoints/png.png"):
        put(f"set/images/train/{name}", "x")
    picture("set/images/train/pages.tif", save_all=True, append_images=[Image.new("RGB", (9, 9))])
    put("set/data.yaml", YAML)
    assert set(boxes_of("set")["train"]) == {"jp2", "gif", "JPE", "png", "phone", "pages"}
    assert counts("set") == {"unknown_file_type": 1, "hidden_image": 1, "extra_pages": 1, "no_label_file": 1}
    assert read_image("set/images/train/phone.HEIC").shape == (64, 96, 3)


def test_links_are_followed_once_and_never_upwards():
    labelled("set/images/train/a.png", "set/labels/train/a.txt")
    labelled("outside/b.png", "set/labels/train/more/b.txt")
    labelled("set/images/val/c.png", "set/labels/val/c.txt")
    for name, target in (("more", "../../../outside"), ("more/loop", "."), ("up", ".."), ("self", "self")):
        os.symlink(target, f"set/images/train/{name}")
    put("set/data.yaml", YAML)
    assert boxes_of("set") == {"train": {"a": [BOX], "b": [BOX]}}
    assert counts("set") == {"repeated_folder": 2}


def test_images_that_no_annotation_file_lists():
    for name in "ab":
        picture(f"set/{name}.png")
    put("set/labels.json", coco({"a.png": [BOX]}).replace('"area"', '"ignore": 1, "area"'))
    assert counts("set") == {"unlisted_image": 1, "ignore_flag": 1}


def test_slivers_that_a_crop_leaves_are_dropped_and_thin_boxes_are_not():
    labelled("set/a.png", "set/a.xml", [("cat", 10, 10, 10, 10), ("cat", 50, 10, 1, 60)])
    split = open_dataset("set").splits["all"]
    sampler, zoomed = Sampler(split, ImageCache(split.images, 64, 2**20), 0), PLAIN.model_copy(update={"zoom": 0.9})
    for index in range(200):
        boxes = sampler.sample(0, index, 64, zoomed).boxes
        widths = boxes[:, 2] - boxes[:, 0]
        assert widths[-1] < 1.3
        assert (widths[boxes[:, 0] == 0] > 2).all()


def test_small_boxes_name_the_size_that_would_do(cli):
    labelled("set/a.png", "set/a.xml", [BOX, ("cat", 10, 10, 2, 40), ("cat", 20, 10, 2, 40)])
    found = cli("check", "--data", "set", "--imgsz", 64, "--json").json
    assert [(row["name"], row["too_small"]) for row in found["splits"][0]["per_class"]] == [("cat", 2), ("dog", 0)]
    assert "--imgsz 416 " in cli("check", "--data", "set", "--imgsz", 64).out
    assert "No problems" in cli("check", "--data", "set", "--imgsz", 416).out


def test_classes_that_one_split_lacks():
    labelled("set/train/a.png", "set/train/a.xml", [BOX, ("cat", *BOX[1:])])
    labelled("set/val/b.png", "set/val/b.xml", [BOX, ("Cat", *BOX[1:])])
    warnings = training_warnings(open_dataset("set"), 640)
    assert ("unvalidated_class", ["cat"]) in [(warning.kind, warning.examples) for warning in warnings]
    assert counts("set") == {"unmatched_class": 1, "similar_classes": 1}
