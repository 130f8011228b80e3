"""A clean data set, rewritten as tools write it, gives the same labels."""

import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detector.data.dataset import open_dataset
from detector.data.splitting.hold_out import open_for_training
from detector.media.images import read_image
from tests.support import ANNOTATIONS, SHARED, edit_json, needs_shared


def content(data):
    """What training and scoring see, free of ids and order."""
    dataset = open_dataset(data)
    found = {"classes": sorted(category.name for category in dataset.classes)}
    for name, split in dataset.splits.items():
        found[name] = {}
        for position, file in enumerate(split.images.files):
            own = split.objects.of(position)
            names = [dataset.classes[label].name for label in own.labels]
            rows = zip(names, own.xywh.round(3).tolist(), own.areas.round(1), own.crowd, own.usable, strict=True)
            found[name][hash(read_image(file, split.images.apply_exif[position]).tobytes())] = sorted(rows)
    return found


def new_ids(coco, random, folder):
    for section, key in (("images", "image_id"), ("categories", "category_id")):
        style = random.choice([int, lambda n: 7 * n, lambda n: 2**70 + n, str, lambda n: f"id-{n}"])
        table = {
            record["id"]: style(n)
            for record, n in zip(coco[section], random.permutation(len(coco[section])).tolist(), strict=True)
        }
        for record in coco[section]:
            record["id"] = table[record["id"]]
        as_text = random.random() < 0.3
        for record in coco["annotations"]:
            record[key] = str(table[record[key]]) if as_text else table[record[key]]


def shuffled(coco, random, folder):
    for section in ("images", "categories", "annotations"):
        random.shuffle(coco[section])


def repeated_ids(coco, random, folder):
    for record in coco["annotations"]:
        record["id"] = 0


def repeated_categories(coco, random, folder):
    first = coco["categories"][0]
    coco["categories"] += [dict(first), first | {"id": 999}]
    for record in coco["annotations"][::2]:
        if str(record["category_id"]) == str(first["id"]):
            record["category_id"] = 999


def roboflow_parent(coco, random, folder):
    parent = random.choice(["shapes", "circle"])
    coco["categories"] = [record | {"supercategory": parent} for record in coco["categories"]]
    coco["categories"].insert(0, {"id": -5, "name": parent, "supercategory": "none"})


def boolean_crowds(coco, random, folder):
    for record in coco["annotations"]:
        record["iscrowd"] = False


def bare(coco, random, folder):
    coco.pop("info")
    for record in coco["annotations"]:
        del record["id"], record["area"], record["iscrowd"]
    for record in coco["images"]:
        del record["width"], record["height"]


def wrong_areas(coco, random, folder):
    for record in coco["annotations"]:
        record["area"] = random.choice([0, 160 * 160, None])


def polygons(coco, random, folder):
    for record in coco["annotations"]:
        x, y, w, h = record.pop("bbox")
        record["segmentation"] = [[x, y, x + w, y, x + 1, y + 1], [x, y + h, x + 1, y + 1, x + 2, y + 2]]


def odd_names(coco, random, folder):
    (folder / "my photos").mkdir()
    for record in coco["images"]:
        name = f"my photos/é 写真 {record['file_name'][:-4]}"
        (folder / record["file_name"]).rename(folder / f"{unicodedata.normalize('NFD', name)}.PNG")
        record["file_name"] = name.replace("/", "\\") + random.choice([".PNG", ".png"])


REWRITES = [
    new_ids,
    shuffled,
    repeated_ids,
    repeated_categories,
    roboflow_parent,
    boolean_crowds,
    bare,
    wrong_areas,
    polygons,
    odd_names,
]


@pytest.mark.parametrize("typed", [" café au lait ", "cafe\u0301 au lait", "café\xa0au\tlait\r\n"])
def test_names_that_look_alike_are_one_class(few, data, typed):
    for split, name in (("train", "café au lait"), ("valid", typed)):
        edit_json(data / split / ANNOTATIONS, lambda coco, name=name: coco["categories"][0].update(name=name))
    dataset, clean = open_for_training(str(data)), open_for_training(str(few))
    assert [category.name for category in dataset.classes] == ["café au lait", *(c.name for c in clean.classes[1:])]
    assert dataset.splits["val"].objects.labels.tolist() == clean.splits["val"].objects.labels.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_rewritten_annotations(few, data, seed):
    random = np.random.default_rng(seed)
    for split in ("train", "valid"):
        coco = json.loads((data / split / ANNOTATIONS).read_text())
        for rewrite in [REWRITES[seed]] if seed < len(REWRITES) else [r for r in REWRITES if random.random() < 0.5]:
            rewrite(coco, random, data / split)
        (data / split / ANNOTATIONS).write_text(json.dumps(coco, ensure_ascii=False), ("utf-8", "utf-8-sig")[seed % 2])
    assert content(data) == content(few)


@pytest.mark.parametrize(
    ("annotations", "images", "prefix"),
    [
        ("annotations/instances_{}2017.json", "{}2017", ""),
        ("annotations/instances_{}2017.json", "images/{}2017", ""),
        ("annotations/instances_{}.json", "images/{}", ""),
        ("{}/annotations/instances_default.json", "{}/images", ""),
        ("{}/annotations/instances_default.json", "{}/images/default", ""),
        ("{}/result.json", "{}/images", "images/"),
        ("{}/result.json", "{}/images", "/home/user/label-studio/media/upload/3/"),
        ("{}/labels.json", "{}/data", ""),
        ("{}/labels.json", "{}/data", "C:\\Users\\me\\"),
    ],
)
def test_folder_layouts(few, annotations, images, prefix):
    for old, new in (("train", "train"), ("valid", "val")):
        shutil.copytree(few / old, Path("set", images.format(new)), ignore=shutil.ignore_patterns("*.json"))
        file = Path("set", annotations.format(new))
        file.parent.mkdir(exist_ok=True)
        shutil.copy(few / old / ANNOTATIONS, file)
        edit_json(file, lambda coco: [i.update(file_name=prefix + i["file_name"]) for i in coco["images"]])
    assert content("set") == content(few)


def as_text_labels(few, images, labels):
    for split in ("train", "valid"):
        coco = json.loads((few / split / ANNOTATIONS).read_text())
        shutil.copytree(few / split, Path("set", images.format(split)))
        Path("set", labels.format(split)).mkdir(parents=True)
        for box in coco["annotations"]:
            x, y, w, h = np.array(box["bbox"]) / 160
            numbers = (x + w / 2, y + h / 2, w, h) if box["id"] % 2 else (x, y, x + w, y, x + w, y + h)
            with Path("set", labels.format(split), f"{box['image_id']:04}.txt").open("a", encoding="utf-8-sig") as file:
                print(box["category_id"] - 1, *numbers, file=file, end="\r\n")


@pytest.mark.parametrize(
    ("images", "labels", "spec"),
    [
        ("images/{}", "labels/{}", "path: ../gone\ntrain: images/train\nval: images/valid\ndownload: exit 1\ntest:"),
        ("{}/images", "{}/labels", "train: ../train/images\nval: [../valid/images]\nnc: 3"),
    ],
)
def test_ultralytics_text_labels(cli, few, images, labels, spec):
    as_text_labels(few, images, labels)
    Path("set/data.yaml").write_text(f"{spec}\nnames: [circle, square, triangle]")
    assert content("set/data.yaml") == content("set") == content(few)
    Path("set", labels.format("train"), "0001.txt").write_text("0 0.5 0.5 0.1 0.1\n3 0.5 0.5 0.1 0.1")
    assert cli("check", "--data", "set").refused("0001.txt, line 2", "class 3")


@pytest.mark.parametrize(
    ("box_format", "rewrite"),
    [
        ("xyxy", lambda x, y, w, h: [x, y, x + w, y + h]),
        ("cxcywh", lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]),
        ("xywh_fraction", lambda x, y, w, h: [x / 160, y / 160, w / 160, h / 160]),
        ("xyxy_fraction", lambda x, y, w, h: [x / 160, y / 160, (x + w) / 160, (y + h) / 160]),
    ],
)
def test_other_box_formats_are_refused_until_stated(cli, few, data, box_format, rewrite):
    for split in ("train", "valid"):
        edit_json(
            data / split / ANNOTATIONS, lambda coco: [a.update(bbox=rewrite(*a["bbox"])) for a in coco["annotations"]]
        )
    assert cli("check", "--data", data).refused(f"box_format: {box_format}`")
    splits = f"train: {{annotations: train/{ANNOTATIONS}, images: train}}\nval: {{annotations: valid/{ANNOTATIONS}}}"
    (data / "data.yaml").write_text(f"box_format: {box_format}\n{splits}")
    assert content(data / "data.yaml") == content(data) == content(few)


def test_image_modes():
    rgb = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    grey = np.repeat(rgb[..., :1], 3, axis=2)
    cases = {
        "grey.png": (Image.fromarray(rgb[..., 0]), grey),
        "deep.png": (Image.fromarray(rgb[..., 0].astype(np.uint16) * 257), grey),
        "deep.tif": (Image.fromarray(rgb[..., 0].astype(np.uint16) * 257), grey),
        "cmyk.tif": (Image.fromarray(rgb).convert("CMYK"), rgb),
        "cmyk.jpg": (Image.fromarray(rgb).convert("CMYK"), rgb),
        "alpha.png": (Image.fromarray(rgb).convert("RGBA"), rgb),
    }
    for name, (image, wanted) in cases.items():
        image.save(name, quality=100)
        np.testing.assert_allclose(read_image(name).astype(int), wanted, atol=2 * name.endswith("jpg"), err_msg=name)


@pytest.mark.parametrize(
    ("orientation", "stated", "turns", "ambiguous"),
    [
        (6, (30, 20), -1, False),
        (8, (30, 20), 1, False),
        (6, (20, 30), 0, False),
        (6, None, -1, True),
        (3, (20, 30), 2, True),
    ],
)
def test_exif_rotation_follows_the_stated_size(orientation, stated, turns, ambiguous):
    pixels, exif = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8), Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save("a.png", exif=exif)
    image = {"id": 1, "file_name": "a.png"} | ({"height": stated[0], "width": stated[1]} if stated else {})
    Path("labels.json").write_text(json.dumps({"images": [image], "categories": [{"id": 1, "name": "a"}]}))
    dataset = open_dataset("labels.json")
    images = dataset.splits["all"].images
    assert np.array_equal(read_image("a.png", images.apply_exif[0]), np.rot90(pixels, turns))
    assert tuple(images.sizes[0]) == np.rot90(pixels, turns).shape[:2]
    assert [problem.kind for problem in dataset.problems] == ["ambiguous_rotation"] * ambiguous


def test_one_split_is_parted_the_same_way_every_time(few):
    first, second = (open_for_training(few / "train" / ANNOTATIONS) for _ in range(2))
    train, val = (set(split.images.ids) for split in first.splits.values())
    assert 0 < len(val) <= len(train) and len(train) + len(val) == len(train | val) == 12
    assert first.fingerprint() == second.fingerprint()


@needs_shared
@pytest.mark.parametrize(
    ("name", "images", "boxes", "classes", "box_format"),
    [
        ("cvat", 100, 273, 20, None),
        ("voc2coco", 100, 273, 20, None),
        ("label-studio", 11, 11, 8, None),
        ("roboflow", 29, 376, 13, None),
        ("datumaro", 1, 2, 3, None),
        ("sahi", 2, 249, 80, None),
        ("per-image-big-ids", 1, 4, 1, None),
        ("azure-ml", 10, 44, 4, "xywh_fraction"),
        ("azure-ml-xyxy", 10, 44, 4, "xyxy"),
    ],
)
def test_real_files(cli, name, images, boxes, classes, box_format):
    file = SHARED / "coco-dialects" / f"{name}.json"
    if box_format:
        cause = "corners" if box_format == "xyxy" else "fractions"
        assert cli("check", "--data", file, "--labels-only").refused(cause, f"box_format: {box_format}`")
        Path("data.yaml").write_text(json.dumps({"box_format": box_format, "train": {"annotations": str(file)}}))
        file = "data.yaml"
        first = open_dataset(file, labels_only=True).splits["train"].objects.xywh[0]
        np.testing.assert_allclose(first, [3583.919, 1717.160, 27.628, 19.892], atol=1e-3)
    found = cli("check", "--data", file, "--labels-only", "--json").json
    (split,) = found["splits"]
    assert (split["images"], split["boxes"] + split["crowds"], len(found["classes"])) == (images, boxes, classes)
