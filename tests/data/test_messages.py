"""A file that is not read is named for what it is, and an ordinary export draws no warning."""

import json

import pytest

from tests.data.writers import BOX, boxes_of, coco, counts, labelled, picture, put, voc

MIT = (
    "<annotation><filename>a.png</filename><object><name>dog</name><deleted>0</deleted><polygon>"
    "<pt><x>1</x><y>2</y></pt><pt><x>9</x><y>8</y></pt></polygon></object></annotation>"
)
REGION = {"type": "RECTANGLE", "tags": ["dog"], "points": [{"x": 1, "y": 2}]}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "60 40 80 60 1\n5 5 20 20 0\n", "`x0 y0 x1 y1 class` in pixels"),
        ("a.txt", "0.5 4.5 80.5 60.5 1", "`x0 y0 x1 y1 class` in pixels"),
        ("a.txt", "1 60 40 80 60", "`class x0 y0 x1 y1` in pixels"),
        ("a.txt", "60,40,80,60,1\r\n", "`x0,y0,x1,y1,class`"),
        ("a.txt", "60 40 80 60 dog", "`x0 y0 x1 y1 name`"),
        ("a.txt", "traffic light 60 40 80 60", "class name before each box"),
        ("a.xml", MIT, "MIT LabelMe"),
        ("0af3-asset.json", json.dumps({"asset": {"name": "a.png"}, "regions": [REGION]}), "VoTT"),
        ("pets-export.json", json.dumps({"assets": {"0af3": {"asset": {}, "regions": [REGION]}}}), "VoTT"),
        ("pets.json", json.dumps({"frames": {"a.png": [{"x1": 1}]}, "inputTags": "dog"}), "VoTT"),
    ],
)
@pytest.mark.parametrize("others", [{}, {"classes.txt": "cat\ndog"}])
def test_other_formats_are_named_beside_those_that_are_read(cli, name, text, words, others):
    picture("set/a.png")
    for file, content in (others | {name: text}).items():
        put(f"set/{file}", content)
    assert cli("check", "--data", "set").refused(name, words, "COCO JSON, YOLO text")


@pytest.mark.parametrize(
    ("key", "written"),
    [
        ("annotations", "annotation"),
        ("annotations", "Annotations"),
        ("annotations", "objects"),
        ("images", "image"),
        ("categories", "category"),
        ("file_name", "filename"),
        ("bbox", "box"),
        ("image_id", "imageId"),
        ("category_id", "categoryId"),
    ],
)
def test_a_misspelt_coco_key_is_named(cli, key, written):
    picture("set/a.png")
    put("set/_annotations.coco.json", coco({"a.png": [BOX]}).replace(f'"{key}"', f'"{written}"'))
    assert cli("check", "--data", "set").refused(f"key '{written}'", f"to '{key}'")


def test_boxes_inside_coco_images_are_named_and_a_file_without_boxes_is_read(cli):
    picture("set/a.png")
    content = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "dog"}], "licenses": [{}]}
    put("set/labels.json", json.dumps(content))
    assert boxes_of("set") == {"all": {"a": []}}
    content["images"][0]["objects"] = [{"bbox": [1, 2, 3, 4]}]
    put("set/labels.json", json.dumps(content))
    assert cli("check", "--data", "set").refused("inside each image", "'objects'")


@pytest.mark.parametrize(("tag", "written"), [("bndbox", "bbox"), ("bndbox", "BndBox"), ("object", "objects")])
def test_a_misspelt_voc_tag_is_named(cli, tag, written):
    labelled("set/a.png", "set/a.xml")
    picture("set/b.png")
    put("set/b.xml", voc().replace(tag, written))
    assert cli("check", "--data", "set").refused("b.xml", f"<{written}>")


@pytest.mark.parametrize(("key", "written"), [("train", "trian"), ("names", "name")])
def test_a_misspelt_yaml_key_is_named(cli, key, written):
    labelled("set/a/a.png", "set/a/a.txt")
    labelled("set/b/b.png", "set/b/b.txt")
    put("set/data.yaml", "train: a\nval: b\nnames: [cat, dog]".replace(key, written))
    assert cli("check", "--data", "set").refused(f"key '{written}'", f"to '{key}'")


def test_a_data_yaml_below_the_folder_is_followed():
    labelled("set/export/one/a.png", "set/export/one/a.txt")
    labelled("set/export/two/b.png", "set/export/two/b.txt")
    put("set/export/data.yaml", "train: one\nval: two\nnames: [cat, dog]")
    put("set/README.md", "Pets")
    assert boxes_of("set") == {"train": {"a": [BOX]}, "val": {"b": [BOX]}}
    assert counts("set") == {}


@pytest.mark.parametrize("file", ["one/data.yaml", "config/pets.yaml"])
def test_a_data_yaml_that_covers_only_some_labels_names_the_classes(cli, file):
    labelled("set/one/a.png", "set/one/a.txt")
    labelled("set/two/b.png", "set/two/b.txt")
    put(f"set/{file}", "train: .\nnames: [cat, dog]")
    assert boxes_of("set") == {"all": {"a": [BOX], "b": [BOX]}}
    put("set/two/data.yaml", "train: .\nnames: [dog, cat]")
    assert cli("check", "--data", "set").refused("number the classes differently")


def test_an_untouched_roboflow_export_draws_no_warning():
    for split in ("train", "valid", "test"):
        labelled(f"set/{split}/images/{split}.png", f"set/{split}/labels/{split}.txt")
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    put("set/data.yaml", f"{paths}\nnc: 2\nnames: ['cat', 'dog']\n\nroboflow:\n  workspace: a\n  version: 2")
    put("set/README.roboflow.txt", "Pets - v2 2024-01-01 10:00am")
    assert counts("set") == {}
