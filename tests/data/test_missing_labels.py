"""No image is trained on as background by mistake, and a set that is mostly missing is refused."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from detector import UserError
from detector.config.data_source import DataSource
from detector.data.dataset import open_dataset, open_split
from tests.data.writers import BOX, WRITERS, boxes_of, coco, counts, labelled, picture, put, voc, yolo
from tests.support import TINY

CAT = ("cat", 10, 10, 20, 20)
COW = ("cow", 10, 10, 20, 20)
YAML = "set/data.yaml"
BACKGROUND = DataSource(YAML, "background")
SKIP = DataSource(YAML, "skip")


def first_batch(second="week2", count=3):
    for number in range(count):
        labelled(f"set/week1/images/a{number}.png", f"set/week1/labels/a{number}.txt")
    put("set/data.yaml", f"train: [week1/images, {second}]\nnames: [cat, dog]")


def batch(folder, suffix, done, total):
    for number in range(total):
        picture(f"{folder}/{number:02}.png")
        if number < done:
            put(f"{folder}/{number:02}{suffix}", WRITERS[suffix]([CAT, BOX], f"{number:02}.png"))


def refusal(data="set"):
    with pytest.raises(UserError) as raised:
        open_dataset(data)
    return str(raised.value)


@pytest.mark.parametrize(("usual", "other"), list(permutations(WRITERS, 2)))
def test_a_second_format_in_one_folder_is_read(usual, other):
    batch("set", usual, 3, 3)
    labelled("set/b.png", f"set/b{other}")
    picture("set/plain.png")
    put("set/classes.txt", "cat\ndog")
    assert boxes_of("set")["all"] == {f"0{number}": [CAT, BOX] for number in range(3)} | {"b": [BOX], "plain": []}
    assert counts("set") == {"other_format": 1, "no_label_file": 1}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("week2", "week2/labels/b.txt"),
        ("week2", "week2_xml/b.XML"),
        ("week2", "labels/week2/b.txt"),
        ("week2/images", "week2/label/b.txt"),
        ("week2/JPEGImages", "week2/Annotations/b.xml"),
    ],
)
def test_a_batch_in_another_format_or_folder_is_read(images, labels):
    first_batch(images)
    labelled(f"set/{images}/b.png", f"set/{labels}", [CAT])
    assert boxes_of("set")["train"]["b"] == [CAT]
    assert counts("set") == {"other_format": 1}
    assert Path("set", labels).absolute() in map(Path.absolute, open_dataset("set").annotation_files)


def test_a_whole_split_in_another_format_is_read():
    labelled("set/train/a.png", "set/train/a.txt")
    labelled("set/val/b.png", "set/val/b.xml")
    put("set/data.yaml", "train: train\nval: val\nnames: [cat, dog]")
    assert boxes_of("set") == {"train": {"a": [BOX]}, "val": {"b": [BOX]}}


VOTT = json.dumps({"asset": {"name": "b.png"}, "regions": [{"boundingBox": {"left": 1, "top": 2, "w": 3, "h": 4}}]})
CVAT = '<annotations><image name="b.png"><box label="cat" xtl="1" ytl="2" xbr="3" ybr="4"/></image></annotations>'


@pytest.mark.parametrize(
    ("name", "text", "words", "is_certain"),
    [
        ("week2_xml/b.xml", voc([COW]), "the classes cow", True),
        ("week2/b.xml", voc()[:-20], "not valid XML", True),
        ("annotations/week2.json", coco({"b.png": [BOX]}), "COCO", True),
        ("vendor/export.json", coco({"b.png": [BOX]}), "COCO", False),
        ("vendor/b.txt", yolo(), "lies elsewhere", False),
        ("vendor/renamed.xml", voc(image="b.png"), "another name", False),
        ("week2/b.json", '{"boxes": [[1, 2, 3, 4]]}', "no known format", False),
        ("week2/annotations.xml", CVAT, "CVAT", False),
        ("week2/0af3-asset.json", VOTT, "VoTT", False),
        ("week2.csv", "file,x0,y0,x1,y1\nweek2/b.png,1,2,3,4", "CSV", False),
    ],
)
def test_labels_that_cannot_be_read_are_named(name, text, words, is_certain):
    first_batch()
    picture("set/week2/b.png")
    put(f"set/{name}", text)
    assert Path(name).name in refusal(YAML)
    assert words in refusal(YAML)
    assert set(boxes_of(SKIP)["train"]) == {"a0", "a1", "a2"}
    assert boxes_of(DataSource(YAML, allow_incomplete=True))["train"]["b"] == []
    if is_certain:
        assert words in refusal(BACKGROUND)
    else:
        assert counts(BACKGROUND) == {"unused_label_file": 1, "no_label_file": 1}


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"week2/b.xml": voc([])},
        {"week2/b.txt": ""},
        {"week2/b.json": '{"caption": "an empty yard"}'},
        {"week2/b.json": '{"gps": [1, 2, 3, 4]}', "week1/images/a0.json": '{"gps": [1, 2, 3, 4]}'},
        {"week2/list.csv": "b.png"},
        {"all.csv": "a0.png,1,2,3,4\nb.png,,,,"},
        {"week2/labels.json": coco({"b.png": []})},
        {"runs/detect/predict/labels/b.txt": yolo()},
        {"week3/b.txt": yolo(), "week3/b.png": ""},
        {"week3/labels.json": coco({"b.png": [BOX]}), "week3/b.png": ""},
    ],
)
def test_backgrounds_get_through(others):
    first_batch()
    picture("set/week2/b.png")
    for name, text in others.items():
        put(f"set/{name}", text)
    assert boxes_of("set/data.yaml")["train"]["b"] == []


def test_a_conversion_that_kept_some_classes_gets_through():
    labelled("set/images/train/a.png", "set/labels/train/a.txt")
    picture("set/images/train/b.png")
    put("set/data.yaml", "train: images/train\nnames: [cow, dog]")
    put("set/source/train.json", coco({"a.png": [BOX], "b.png": [CAT]}))
    assert boxes_of("set/data.yaml") == {"train": {"a": [BOX], "b": []}}
    put("set/source/train.json", coco({"a.png": [BOX], "b.png": [BOX]}))
    assert "COCO" in refusal("set/data.yaml")


@pytest.mark.parametrize(("folder", "count"), [("week2", 3), ("backgrounds", 9), ("negatives/images", 9)])
def test_a_folder_of_backgrounds_gets_through(folder, count):
    first_batch(folder)
    batch(f"set/{folder}", ".txt", 0, count)
    assert counts("set") == {"no_label_file": count}


@pytest.mark.parametrize(("first", "done", "words"), [(3, 0, "8 of the 11"), (20, 2, "6 of the 8")])
def test_a_batch_that_is_mostly_unlabelled_is_refused(first, done, words):
    first_batch(count=first)
    batch("set/week2", ".txt", done, 8)
    assert words in refusal()


@pytest.mark.parametrize("suffix", WRITERS)
def test_half_labelled_data_needs_the_flag(cli, suffix):
    batch("set", suffix, 2, 8)
    assert cli("check", "--data", "set").refused("6 of the 8", "--missing-labels background", "--missing-labels skip")
    for choice, images, kind in (("background", 8, "no_label_file"), ("skip", 2, "skipped_image")):
        found = cli("check", "--data", "set", "--missing-labels", choice, "--json").json
        assert found["splits"][0]["images"] == images
        assert found["splits"][0]["boxes"] == 4
        assert {problem["kind"]: problem["count"] for problem in found["problems"]}[kind] == 6


def test_train_and_val_follow_the_flag(cli):
    batch("set/train", ".xml", 3, 8)
    batch("set/val", ".xml", 2, 7)
    train = ["train", "--data", "set", "--model", TINY, "--imgsz", 64, "--epochs", 1, "--out", "run"]
    assert cli(*train).refused("5 of the 8", "--missing-labels")
    assert not Path("run").exists()
    trained = cli(*train, "--missing-labels", "skip", "--export", "false")
    assert trained.status == 0
    assert "images with no label file, left out: 5" in trained.err
    val = ["val", "--data", "set", "--weights", "run/best.safetensors", "--json"]
    assert cli(*val).refused("5 of the 7", "--missing-labels")
    assert cli(*val, "--missing-labels", "skip").json["images"] == 2
    assert cli(*val, "--missing-labels", "background").json["images"] == 7


def test_a_split_of_backgrounds_is_read_when_it_is_said_to_be_one():
    labelled("set/train/a.png", "set/train/a.txt")
    picture("set/val/b.png")
    put("set/data.yaml", "train: train\nval: val\nnames: [cat, dog]")
    assert counts("set") == {"absent_split": 1}
    assert boxes_of(BACKGROUND)["val"] == {"b": []}


def write_set(style):
    """Returns its ten images."""
    stems = [f"{number:06}" for number in range(1, 11)]
    folder = {"mot": "set/walk/img1"}.get(style, "set/images")
    suffix = {"voc": ".xml", "image sets": ".xml", "labelme": ".json"}.get(style, ".txt")
    for stem in stems:
        picture(f"{folder}/{stem}.png")
        if style not in ("coco", "mot"):
            put(f"set/labels/{stem}{suffix}", WRITERS[suffix]([BOX], f"{stem}.png"))
    files = {
        "coco": {"labels.json": coco({f"{stem}.png": [BOX] for stem in stems})},
        "mot": {"walk/gt/gt.txt": "\n".join(f"{stem},1,60,40,20,20,1,1,1" for stem in stems)},
        "yaml": {"data.yaml": "train: images\nnames: [cat, dog]"},
        "list": {"train.txt": "\n".join(f"images/{stem}.png" for stem in stems)},
        "image sets": {"ImageSets/Main/train.txt": "\n".join(stems)},
    }
    for name, text in files.get(style, {}).items():
        put(f"set/{name}", text)
    return sorted(Path(folder).iterdir())


@pytest.mark.parametrize("spoil", [Path.unlink, lambda image: image.write_text("x")], ids=["absent", "damaged"])
@pytest.mark.parametrize("style", ["coco", "mot", "yaml", "list", "yolo", "voc", "image sets", "labelme"])
def test_a_set_that_is_mostly_missing_is_refused(style, spoil):
    images = write_set(style)
    for image in images[:5]:
        spoil(image)
    assert sum(map(len, open_dataset("set").splits.values())) == 5
    for image in images[5:8]:
        spoil(image)
    assert "8 of the 10 images" in refusal()
    assert "only 2" in refusal()
    assert sum(map(len, open_dataset(DataSource("set", allow_incomplete=True)).splits.values())) == 2
    assert open_dataset("set", labels_only=True).splits


def test_detections_are_not_scored_on_the_few_images_that_are_left():
    for image in write_set("yaml")[:8]:
        image.unlink()
    with pytest.raises(UserError, match="8 of the 10 images"):
        open_split("set", labels_only=True)


@pytest.mark.parametrize("described", [False, True])
def test_labels_that_are_copied_into_every_split_are_no_missing_images(described):
    for number in range(5):
        labelled(f"set/images/{'train' if number else 'val'}/{number}.png", f"set/labels/train/{number}.txt")
    shutil.copytree("set/labels/train", "set/labels/val")
    if described:
        put("set/data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]")
    assert [len(split) for split in open_dataset("set").splits.values()] == [4, 1]


def test_a_list_may_name_a_few_of_the_images():
    write_set("list")
    put("set/train.txt", "images/000001.png")
    assert list(boxes_of("set")["train"]) == ["000001"]


@pytest.mark.parametrize("seed", range(12))
def test_batches_in_any_formats_give_the_boxes_that_were_written(seed):
    random = np.random.default_rng(seed)
    layouts = [("{}", "{}"), ("{}/images", "{}/labels"), ("images/{}", "Annotations/{}"), ("{}", "{}/xml")]
    written = {}
    folders = []
    for name in ("north", "south", "east"):
        images, labels = (pattern.format(name) for pattern in layouts[random.integers(len(layouts))])
        folders.append(images)
        for number in range(4):  # the same names in every batch
            image = Path(f"set/{images}/{number}.png").absolute()
            written[image] = [] if number == random.integers(2, 6) else [("dog", int(random.integers(70)), 5, 9, 9)]
            picture(image)
            if written[image]:
                labelled(image, f"set/{labels}/{number}{random.choice(list(WRITERS))}", written[image])
    put("set/data.yaml", f"train: [{', '.join(folders)}]\nnames: [cat, dog]")
    dataset = open_dataset("set/data.yaml")
    split = dataset.splits["train"]
    read = {}
    for row, file in enumerate(split.images.files):
        own = split.objects.of(row)
        rows = zip(own.labels, own.xywh.round(3).tolist(), strict=True)
        read[Path(file).absolute()] = [(dataset.classes[label].name, *xywh) for label, xywh in rows]
    assert read == written
    assert len(set(split.images.ids)) == 12
