"""Labels that do not quite fit their images, and files that earlier exports left behind."""

import json
import shutil
from pathlib import Path

import pytest

from detector import UserError
from detector.data.dataset import open_dataset, open_split
from tests.data.writers import BOX, boxes_of, coco, counts, labelled, labelme, picture, put, voc, yolo

CAT = ("cat", 10, 10, 20, 20)
BOTH = {"train": {"a": [BOX]}, "val": {"b": [BOX]}}


def coco_of(images, boxes):
    content = json.loads(coco({str(number): [box] for number, box in enumerate(boxes)}))
    for record, keys in zip(content["images"], images, strict=True):
        record |= keys
    return json.dumps(content)


def first_boxes(data):
    split = open_dataset(data).splits["all"]
    files = [Path(file).absolute().relative_to(Path(data).absolute()).as_posix() for file in split.images.files]
    return {file: split.objects.of(row).xywh[0, 0] for row, file in enumerate(files)}


@pytest.mark.parametrize("files", [("monday/1.png", "tuesday/1.png"), ("1.png", "a/b/1.png"), ("1.png", "a/2.png")])
def test_coco_annotators_path_is_followed(files):
    for file in files:
        picture(f"set/{file}")
    images = [{"file_name": Path(file).name, "path": f"/datasets/yard/{file}"} for file in files]
    put("set/export.json", coco_of(images, [CAT, BOX]))
    assert first_boxes("set") == {files[0]: 10, files[1]: 60}


def test_namesakes_are_told_apart_by_their_video_or_their_folder():
    content = json.loads(coco_of([{"file_name": "1.png", "video_id": number} for number in (0, 1)], [CAT, BOX]))
    put("vid/labels.json", json.dumps(content | {"videos": [{"id": 0, "name": "east"}, {"id": 1, "name": "west"}]}))
    for number, (folder, box) in enumerate((("east", CAT), ("west", BOX))):
        picture(f"vid/{folder}/1.png")
        picture(f"voc/{folder}/1.png")
        put(f"voc/xml/label{number}.xml", voc([box], "1.png").replace("<size>", f"<folder>{folder}</folder><size>"))
    assert first_boxes("vid") == first_boxes("voc") == {"east/1.png": 10, "west/1.png": 60}


def test_one_file_with_two_sets_of_boxes_is_not_trained_on():
    for name in "abc":
        picture(f"set/{name}.png")
    put("set/labels.json", coco_of([{"file_name": f"{name}.png"} for name in "aabbc"], [CAT, BOX, BOX, BOX, CAT]))
    assert boxes_of("set") == {"all": {"b": [BOX], "c": [CAT]}}
    assert counts("set") == {"conflicting_labels": 1, "duplicate_image": 1}
    put("set/labels.json", coco_of([{"file_name": "a.png"}] * 2, [CAT, BOX]))
    with pytest.raises(UserError, match=r"a\.png, has two sets of boxes"):
        open_dataset("set")


@pytest.mark.parametrize("width", [98, 99, 101])
@pytest.mark.parametrize("name", ["a.xml", "a.json", "labels.json"])
def test_a_stated_size_that_is_slightly_off_is_counted(name, width):
    picture("set/a.png")
    texts = {"a.xml": voc(), "a.json": labelme(), "labels.json": coco_of([{"file_name": "a.png", "width": 100}], [BOX])}
    put(f"set/{name}", texts[name].replace("100", str(width)))
    assert boxes_of("set") == {"all": {"a": [BOX]}}
    assert open_dataset("set").splits["all"].images.sizes.tolist() == [[80, 100]]
    assert counts("set") == {"size_mismatch": 1}
    put(f"set/{name}", texts[name].replace("100", "97"))
    with pytest.raises(UserError, match="states the size 97x"):
        open_dataset("set")


NAMES = {"classes.txt": "cat\ndog"}


@pytest.mark.parametrize(
    ("suffix", "others", "stale"),
    [
        (".txt", {"a.data": "classes=2\ntrain=gone/t.txt\nnames=gone/a.names", "a.names": "cat\ndog"}, 1),
        (".txt", {"cfg/coco.data": "train=gone/t.txt\nnames=gone/coco.names", **NAMES}, 1),
        (".txt", {"cfg/a.data": "classes=80\ntrain=gone.txt", "cfg/b.data": "train=gone.txt", **NAMES}, 2),
        (".txt", {"data.yaml": "train: /gone/x\nval: /gone/y\nnames: [cat, dog]"}, 1),
        (".txt", {"train.txt": "gone/x.png", "val.txt": "gone/y.png", **NAMES}, 2),
        (".txt", {"result.json": '[{"frame_id": 1}]', "args.yaml": "val: true", **NAMES}, 1),
        (".xml", {"data.yaml": "train: images/x\nnames: [cow]"}, 1),
        (".xml", {"data.yaml": "names: [cat, dog]"}, 1),
        (".xml", {"annotations/instances_train.json": coco({"gone.png": [CAT]})}, 1),
        (".json", {"labels.json": '["cat", "dog"]'}, 1),
    ],
)
def test_stale_files_do_not_hide_the_labels_that_are_there(suffix, others, stale):
    labelled("set/train/a.png", f"set/train/a{suffix}")
    labelled("set/val/b.png", f"set/val/b{suffix}")
    for name, text in others.items():
        put(f"set/{name}", text)
    assert boxes_of("set") == BOTH
    assert counts("set") == {"stale_file": stale}


def test_a_file_that_the_user_names_is_never_passed_over():
    labelled("set/train/a.png", "set/train/a.txt")
    put("set/data.yaml", "train: trian\nnames: [cat, dog]")
    with pytest.raises(UserError, match=r"Did you mean .*train"):
        open_dataset("set/data.yaml")


@pytest.mark.parametrize(
    "files",
    [
        {"obj.data": "train=data/train.txt", "train.txt": "data/obj/a.jpg", "obj/a.txt": yolo(), **NAMES},
        {"data.yaml": "train: images/train\nnames: [cat, dog]", "labels/train/a.txt": yolo()},
        {"data.yaml": "train: ../train/images\nnames: [cat, dog]", "train/labels/a.txt": yolo()},
        {"labels/a.txt": yolo(), **NAMES},
        {"Annotations/a.xml": voc(image="a.jpg")},
        {"a.json": labelme()},
        {"walk/gt/gt.txt": "1,1,60,40,20,20,1,1,1"},
        {"labels.json": coco({"a.jpg": [BOX]})},
    ],
)
def test_labels_without_images(files):
    for name, text in files.items():
        put(f"set/{name}", text)
    with pytest.raises(UserError, match="images are missing"):
        open_dataset("set")
    (split,) = open_dataset("set", labels_only=True).splits.values()
    assert (len(split), split.objects.usable.tolist()) == (1, [True])


def test_fractions_are_not_scored_without_their_images():
    labelled("set/images/a.png", "set/labels/a.txt")
    assert open_split("set", labels_only=True)[0].objects.xywh.round(3).tolist() == [list(BOX[1:])]
    shutil.rmtree("set/images")
    with pytest.raises(UserError, match="images are missing"):
        open_split("set", labels_only=True)
