"""Ordinary data sets open as they come, and other formats are named."""

import json
from pathlib import Path

import pytest

from detector import UserError
from detector.data.dataset import open_dataset
from detector.data.formats import readers
from detector.data.formats.shapes import Annotation, Shape, shape_reader
from detector.data.splitting.hold_out import open_for_training
from tests.data.writers import BOX, boxes_of, coco, counts, labelled, labelme, picture, put, voc, yolo

BOTH = {"train": {"a": [BOX]}, "val": {"b": [BOX]}}
CLASSES = "cat\r\ndog\r\n\r\n"
LISTS = {"train.txt": "data/obj/a.png\n", "valid.txt": "data\\obj\\b.png\r\n"}


def two_splits(images, labels, others):
    for split, stem in (("train", "a"), ("valid", "b")):
        labelled(f"set/{images.format(split)}/{stem}.png", f"set/{labels.format(split, stem)}")
    for name, text in others.items():
        put(f"set/{name}", text)


@pytest.mark.parametrize(
    ("images", "labels", "others"),
    [
        ("{}", "{}/{}.xml", {"README.roboflow.txt": "Exported."}),
        ("images/{}", "annotations/{}/{}.xml", {"config.json": "{}"}),
        ("{}_images", "{}_labels/{}.XML", {}),
        (
            "VOCdevkit/VOC2007/JPEGImages",
            "VOCdevkit/VOC2007/Annotations/{1}.xml",
            {
                f"VOCdevkit/VOC2007/ImageSets/{name}.txt": text
                for name, text in [
                    *[("Main/train", "a"), ("Main/val", "b"), ("Main/trainval", "a\nb")],
                    *[("Main/dog_train", "b -1"), ("Segmentation/train", "b")],
                ]
            },
        ),
        (
            "images",
            "xml/{1}.xml",
            {"trainval.txt": "./images/a.png ./xml/a.xml", "valid.txt": "images/b.png xml/b.xml"},
        ),
        ("{}", "{}/{}.json", {}),
        ("{}/img", "{}/ann/{}.json", {}),
        ("{}", "{}/{}.txt", {"train/_darknet.labels": CLASSES, "valid/_darknet.labels": CLASSES}),
        ("obj_{}_data", "obj_{}_data/{}.txt", {"obj.names": CLASSES}),
        ("images/{}", "labels/{}/{}.txt", {"classes.txt": CLASSES, "notes.json": '{"categories": []}'}),
        ("obj", "obj/{1}.txt", LISTS | {"obj.names": CLASSES}),
        (
            "obj",
            "obj/{1}.txt",
            LISTS
            | {
                "my.names": CLASSES,
                "my.data": "classes = 2\ntrain=data/train.txt\nvalid = data/valid.txt\nnames=data/my.names",
            },
        ),
        (
            "JPEGImages",
            "labels/{1}.txt",
            {
                "train.txt": "/home/x/VOC/JPEGImages/a.png",
                "2007_val.txt": "C:\\VOC\\JPEGImages\\B.PNG",
                "voc.names": CLASSES,
            },
        ),
    ],
)
def test_a_label_file_for_each_image(images, labels, others):
    two_splits(images, labels, others)
    assert boxes_of("set") == BOTH
    assert counts("set") == {}


@pytest.mark.parametrize(
    ("spec", "others"),
    [
        ("train: images/train\nvalidation: images/valid", {}),
        ("Training: images/train\nval: images/valid\nvalid: images/valid", {}),
        ("train: /content/drive/My Drive/pets/images/train\nval: D:\\pets\\Images\\valid\\", {}),
        ("train: ../custom_dataset/images/train\nval: ./data/images/valid", {}),
        ("path: /gone/pets/images\ntrain: train\nval: valid", {}),
        ("train: ./coco/t.txt\nval: v.txt", {"t.txt": "./images/train/a.png", "v.txt": "/mnt/x/images/valid/b.png"}),
        ("train: l/train.txt\nval: l/valid.txt", {"l/train.txt": "images/train/a.png", "l/valid.txt": "b.png"}),
        ("nc: '2'", {}),
    ],
)
def test_yaml_from_elsewhere(spec, others):
    two_splits("images/{}", "labels/{}/{}.txt", others | {"pets.yaml": f"{spec}\nnames: [cat, dog]"})
    assert boxes_of("set") == boxes_of("set/pets.yaml") == BOTH
    assert counts("set") == {}


@pytest.mark.parametrize(
    ("names", "wanted"), [("nc: 2", "class_1"), ("names:\nnc: 2.0", "class_1"), ("names: my.txt", "dog")]
)
def test_names_or_their_number_is_enough(names, wanted):
    two_splits("images/{}", "labels/{}/{}.txt", {"data.yaml": f"train: images/train\n{names}", "my.txt": CLASSES})
    assert boxes_of("set") == {"train": {"a": [(wanted, *BOX[1:])]}}


def test_a_new_format_is_one_entry_in_the_table(monkeypatch):
    def read(path):
        name, *corners = path.read_text().split()
        return Annotation(shapes=[Shape(name, tuple(map(float, corners)))], left_out=[])

    reader = shape_reader("box", lambda file: file.suffix == ".box", read)
    monkeypatch.setattr(readers, "READERS", (*readers.READERS, reader))
    for split, stem in (("train", "a"), ("valid", "b")):
        picture(f"set/images/{split}/{stem}.png")
        put(f"set/labels/{split}/{stem}.box", "dog 60 40 80 60")
    assert boxes_of("set") == BOTH


def test_labels_with_no_names_at_all():
    labelled("set/images/a.png", "set/labels/a.txt")
    assert boxes_of("set") == {"all": {"a": [("class_1", *BOX[1:])]}}
    assert counts("set") == {"unnamed_class": 2}


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/{}.json", "{}2017"),  # YOLOX
        ("annotations/custom_{}.json", "images/{}"),
        ("annotations/{}.json", "images"),  # mmdetection
        ("{}/annotation_coco.json", "{}"),
        ("{}.json", "{}/images"),
        ("coco/annotations/instances_{}2017.json", "coco/{}2017"),  # detectron2
        ("datasets/pets/Annotations/{}.json", "datasets/pets/JPEGImages"),
        ("labels/{}.json", "images/{}"),
    ],
)
def test_coco_as_training_code_lays_it_out(annotations, images):
    for split, folder, stem in (("train", "train", "a"), ("valid", "val", "b")):
        picture(f"set/{images.format(folder)}/{stem}.png")
        file = put(
            f"set/{annotations.format(split if '{}/' not in annotations else folder)}", coco({f"{stem}.png": [BOX]})
        )
        put(file.with_name("via_region_data.json"), "{}")
    assert boxes_of("set") == BOTH
    assert counts("set") == {}


def test_trainval_trains_and_other_annotation_files_are_reported():
    for name, stem in (("trainval", "a"), ("test", "b"), ("annotations_all", "a")):
        picture(f"set/images/{stem}.png")
        put(f"set/annotations/{name}.json", coco({f"{stem}.png": [BOX]}))
    put("set/data.yml.yaml", "train: images")
    assert boxes_of("set") == {"train": {"a": [BOX]}, "test": {"b": [BOX]}}
    assert counts("set") == {"unused_label_file": 2}


def test_an_absent_split_stops_only_what_needs_it(cli):
    spec = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat, dog]"
    two_splits("{}/images", "{}/labels/{}.txt", {"data.yaml": spec})
    labelled("set/images/c.png", "set/labels/c.txt")  # is not the test split, though its path ends the same way
    found = cli("check", "--data", "set", "--json").json
    assert [split["name"] for split in found["splits"]] == ["train", "val"]
    assert [problem["split"] for problem in found["problems"] if problem["kind"] == "absent_split"] == ["test"]
    assert not open_for_training("set").problems
    put("set/data.yaml", spec.replace("valid", "vlid/val"))
    with pytest.raises(UserError, match="does not exist"):
        open_for_training("set")


def test_keys_that_are_not_used_are_reported():
    spec = "train: images/train\nvall: images/valid\ndownload: exit 1\ntest:\nnames: [cat, dog]"
    two_splits("images/{}", "labels/{}/{}.txt", {"data.yaml": spec})
    assert [(p.kind, p.examples) for p in open_dataset("set").problems] == [("unused_key", ["vall", "download"])]


def test_voc_details():
    picture("set/a.png")
    put("set/a.xml", voc(image="b.png", extra="<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"))
    picture("set/b.png")
    put("set/b.xml", voc([("cat", 1.5, 2, 3, 4)], extra="<difficult>1</difficult>"))
    picture("set/c.png")
    put("set/renamed.xml", voc(image="C:\\photos\\c.png"))
    put("set/gone.xml", voc(image="a.png"))
    assert boxes_of("set") == {"all": {"a": [BOX], "b": [("cat", 1.5, 2, 3, 4)], "c": [BOX]}}
    assert open_dataset("set").splits["all"].objects.crowd.tolist() == [False, True, False]
    assert counts("set") == {"part_box": 1, "difficult_box": 1, "orphan_label": 1}


def test_labelme_shapes():
    def shape(kind, points, group=None):
        return {"label": "dog", "shape_type": kind, "points": points, "group_id": group}

    picture("set/a.png")
    shapes = [
        shape("rectangle", [[80, 60], [60, 40]]),
        shape("circle", [[20, 20], [23, 24]]),
        shape("polygon", [[1, 1], [5, 1], [5, 5]], group=0),
        shape(None, [[7, 7], [9, 7], [9, 11]], group=0),
        shape("point", [[3, 3]]),
    ]
    put("set/a.json", labelme([], "..\\x\\a.png", shapes))
    assert boxes_of("set") == {"all": {"a": [BOX, ("dog", 15, 15, 10, 10), ("dog", 1, 1, 8, 10)]}}
    assert counts("set") == {"not_a_box": 1, "grouped_shape": 1}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.xml", voc()[:-20], "not valid XML"),
        ("a.xml", voc().replace("60", "sixty"), "xmin"),
        ("a.xml", voc().replace("100", "200"), "200x80"),
        ("a.json", labelme().replace("60", "null"), "pairs of numbers"),
        ("a.txt", yolo().strip() + " 0.9", "score"),
        ("a.txt", "1 60 40 20 20", "fractions"),
        ("annotations.xml", "<annotations><version>1.1</version></annotations>", "CVAT"),
        ("export.json", json.dumps([{"annotations": [{"result": [{"from_name": "label"}]}]}]), "Label Studio"),
        ("_annotations.createml.json", json.dumps([{"annotations": [{"coordinates": {}}]}]), "CreateML"),
        ("via.json", json.dumps({"a.png1": {"regions": [{"shape_attributes": {}}]}}), "VIA"),
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax", "CSV"),
        ("_annotations.txt", "a.png 60,40,80,60,1", "Keras"),
        ("pets.tfrecord", "\0\1", "TFRecord"),
        ("a.txt", "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59", "KITTI"),
        ("a.txt", "1 2 3 4 5 6 7 8 plane 0", "DOTA"),
        ("a.txt", "684,8,273,116,0,0,0,0", "VisDrone"),
        ("labels.json", json.dumps({"images": [], "categories": [], "annotations": [{}]}), "no box has a class"),
    ],
)
def test_what_is_not_read_is_named(cli, name, text, words):
    picture("set/a.png")
    put(Path("set", name), text)
    assert cli("check", "--data", "set").refused(name if "200" not in words else "a.png", words)


POSE = "1 0.7 0.625 0.2 0.25"


@pytest.mark.parametrize(
    ("kpt_shape", "line", "problems"),
    [
        ("[2, 2]", f"{POSE} 0.65 0.6 0.75 0.7", {}),
        ("[2, 3]", f"{POSE} 0.65 0.6 2 0 0 0", {}),
        ("", f"{POSE} 0.65 0.6 2 0 0 0", {"inferred_keypoints": 1}),
        ("", f"{POSE} 0.65 0.6 1", {"inferred_keypoints": 1}),
        ("", "1 0.6 0.5 0.8 0.5 0.8 0.75 0.6 0.75", {}),
        ("", "1 0.6 0.5 0.8 0.5 0.7 0.6 0.8 0.75 0.6 0.75", {"polygon_or_pose": 1}),
        ("[]", "1 0.6 0.5 0.8 0.5 0.7 0.6 0.8 0.75 0.6 0.75", {}),
    ],
)
def test_poses_and_polygons(kpt_shape, line, problems):
    picture("set/images/a.png")
    put("set/labels/a.txt", line)
    put("set/data.yaml", f"train: images\nnames: [cat, dog]\nkpt_shape: {kpt_shape}")
    assert boxes_of("set") == {"train": {"a": [BOX]}}
    assert counts("set") == problems


@pytest.mark.parametrize(("kpt_shape", "words"), [("", "kpt_shape: [2, 2]"), ("[3, 2]", "line 1"), ("17", "[17, 3]")])
def test_poses_that_are_in_doubt_are_refused(cli, kpt_shape, words):
    picture("set/images/a.png")
    put("set/labels/a.txt", f"{POSE} 0.65 0.6 0.75 0.7")
    put("set/data.yaml", f"train: images\nnames: [cat, dog]\nkpt_shape: {kpt_shape}")
    assert cli("check", "--data", "set").refused(words)
