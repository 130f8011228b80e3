"""Rotations, flags and MOTChallenge's classes mean the same in every format."""

import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest

from detector.data.dataset import open_dataset
from tests.data.writers import BOX, boxes_of, coco, counts, labelme, picture, put, voc

ROD = ("dog", 18, 35, 60, 10)
UPRIGHT = ("dog", 43, 10, 10, 60)


def coco_with(keys, box=ROD):
    content = json.loads(coco({"a.png": [box]}))
    content["annotations"][0] |= keys
    return "labels.json", json.dumps(content)


def labelme_with(keys, box=ROD):
    content = json.loads(labelme([box]))
    content["shapes"][0] |= keys
    return "a.json", json.dumps(content)


def voc_with(extra):
    return "a.xml", voc([ROD], extra=extra)


def voc_object(body):
    return "a.xml", f"<annotation><object><name>dog</name>{body}</object></annotation>"


def cvat_attribute(name, value):
    return f"<attributes><attribute><name>{name}</name><value>{value}</value></attribute></attributes>"


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


CORNERS = tags(x1=43, y1=10, x2=53, y2=10, x3=53, y3=70, x4=43, y4=70)


@pytest.mark.parametrize(
    ("file", "box", "counted"),
    [
        (coco_with({"attributes": {"occluded": False, "rotation": 90.0}, "segmentation": []}), UPRIGHT, True),
        (coco_with({"rotation": "-270"}), UPRIGHT, True),
        (coco_with({"attributes": {"rotation": 180}}), ROD, False),
        (coco_with({"attributes": {"rotation": "left"}}), ROD, False),
        (coco_with({"rotation": 90, "segmentation": [[18, 35, 78, 35, 78, 45]]}), ROD, False),
        (voc_with(cvat_attribute("rotation", "90.0")), UPRIGHT, True),
        (voc_object(tags(robndbox=tags(cx=48, cy=40, w=60, h=10, angle=math.pi / 2))), UPRIGHT, True),
        (voc_object(tags(bndbox=CORNERS)), UPRIGHT, False),
        (voc_object(tags(polygon=CORNERS)), UPRIGHT, False),
        (labelme_with({"attributes": {"rotation": 90}}), UPRIGHT, True),
        (labelme_with({"shape_type": "rotation", "points": [[43, 10], [53, 10], [53, 70], [43, 70]]}), UPRIGHT, False),
    ],
)
def test_a_rotated_box_becomes_the_box_around_it(file, box, counted):
    picture("set/a.png")
    put(f"set/{file[0]}", file[1])
    assert boxes_of("set") == {"all": {"a": [box]}}
    assert counts("set") == ({"rotated_box": 1} if counted else {})


def test_any_rotation_agrees_with_opencv_whatever_else_is_left_out():
    random = np.random.default_rng(0)
    boxes = {name: [("dog", *random.uniform(10, 40, 4).tolist()) for _ in range(20)] for name in ("gone.png", "a.png")}
    content = json.loads(coco(boxes))
    random.shuffle(content["annotations"])
    expected = []
    for record in content["annotations"]:
        record["attributes"] = {"rotation": random.uniform(-360, 360)}
        x, y, width, height = record["bbox"]
        corners = cv2.boxPoints(((x + width / 2, y + height / 2), (width, height), record["attributes"]["rotation"]))
        if record["image_id"] == 1:
            expected.append([*corners.min(0), *np.ptp(corners, axis=0)])
    picture("set/a.png")
    put("set/labels.json", json.dumps(content))
    np.testing.assert_allclose(open_dataset("set").splits["all"].objects.xywh, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "ignored"),
    [
        (coco_with({"ignore": 1}), True),
        (coco_with({"ignore": 0, "attributes": {"difficult": True}}), True),
        (coco_with({"ignore": 0, "difficult": "0", "attributes": {"occluded": True, "ignored": False}}), False),
        (voc_with("<Difficult>1</Difficult>"), True),
        (voc_with("<difficult>0</difficult>" + cvat_attribute("ignored", "True")), True),
        (voc_with("<difficult>Unspecified</difficult><truncated>1</truncated>"), False),
        (labelme_with({"difficult": True, "flags": {"difficult": False}}), True),
        (labelme_with({"flags": {"iscrowd": True}}), True),
        (labelme_with({"difficult": False, "flags": {"occluded": True}}), False),
    ],
)
def test_flags_that_ask_for_a_box_to_be_ignored(file, ignored):
    picture("set/a.png")
    put(f"set/{file[0]}", file[1])
    objects = open_dataset("set").splits["all"].objects
    assert (objects.crowd.tolist(), objects.usable.tolist()) == ([ignored], [not ignored])
    assert sum(counts("set").values()) == ignored


def mot(video, endings):
    """One frame, with a box for each `flag,class,visibility`."""
    picture(f"set/{video}/img1/000001.jpg")
    lines = [f"1,{number},{10 * number},20,8,40,{ending}\n" for number, ending in enumerate(endings)]
    put(f"set/{video}/gt/gt.txt", "".join(lines))


@pytest.mark.parametrize(
    ("video", "endings", "classes", "problems"),
    [
        ("walk", ["1,1,1", "0,2,1", "0,7,1", "1,8,1", "0,12,1"], ["pedestrian"], {"distractor": 4}),
        ("walk", ["1,1,0.1", "0,3,1", "0,6,1", "0,9,1"], ["pedestrian"], {"unscored_class": 3}),
        ("MOT20-01", ["1,1,1", "0,6,1", "1,3,1"], ["pedestrian"], {"distractor": 1, "unscored_class": 1}),
        ("walk", ["1,1,1", "1,1,0", "0,1,1"], ["pedestrian"], {"invisible_box": 1, "difficult_box": 1}),
        ("walk", ["1,1,0", "1,1,0"], ["pedestrian"], {}),
        ("walk", ["1,7,0,0", "1,-1,-1,-1"], ["pedestrian"], {}),
        ("farm", ["1,1,1", "1,2,1", "1,7,1"], ["class_2", "class_7", "pedestrian"], {}),
    ],
)
def test_mot_is_read_by_its_own_rules(video, endings, classes, problems):
    mot(video, endings)
    dataset = open_dataset("set")
    objects = dataset.splits["all"].objects
    assert [category.name for category in dataset.classes] == classes
    assert counts("set") == problems
    assert objects.usable.sum() == len(endings) - sum(problems.values())
    assert objects.distractor.sum() == problems.get("distractor", 0) + problems.get("invisible_box", 0)


def test_mot_with_class_names_keeps_every_class():
    mot("walk", ["1,1,1", "0,2,1"])
    put("set/walk/gt/labels.txt", "cow\nsheep\n")
    assert [name for name, *_ in boxes_of("set/walk/gt/gt.txt")["all"]["000001"]] == ["cow", "sheep"]


@pytest.mark.parametrize(("found", "ap"), [("static person", 1), ("car", 0.5)])
def test_finding_a_distractor_is_no_error(cli, found, ap):
    mot("walk", ["1,1,1", "0,7,1", "0,3,1"])
    extra = {"static person": [10, 20, 18, 60], "car": [20, 20, 28, 60]}[found]
    detections = [
        {"box": extra, "score": 0.9, "name": "pedestrian"},
        {"box": [0, 20, 8, 60], "score": 0.01, "name": "pedestrian"},
    ]
    Path("found.jsonl").write_text(json.dumps({"file": "000001.jpg", "detections": detections}))
    assert cli("val", "--data", "set", "--predictions", "found.jsonl", "--json").json["ap"] == pytest.approx(ap)


@pytest.mark.parametrize(
    ("names", "similar"),
    [(["Rod", "rod", "rods"], ["Rod / rod"]), (["red car", "red_car"], ["red car / red_car"]), (["1-1", "11"], None)],
)
def test_names_that_differ_by_capitals_or_separators_are_reported(names, similar):
    picture("set/a.png")
    put("set/a.json", labelme([(name, *BOX[1:]) for name in names]))
    dataset = open_dataset("set")
    assert len(dataset.classes) == len(names)
    assert {problem.kind: problem.examples for problem in dataset.problems}.get("similar_classes") == similar
