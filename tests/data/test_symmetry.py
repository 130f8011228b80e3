"""Whether a flip or a turn changes classes is measured on the pictures."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from detector.config.settings import TrainSettings
from detector.data.advice import training_warnings
from detector.data.dataset import open_dataset
from detector.data.demo import generate
from detector.data.records import Images, texts
from detector.data.sampling.tiled import cut_split
from detector.data.symmetry import crops
from detector.data.symmetry.cues import Transform
from detector.data.symmetry.probe import SymmetryProbe
from detector.training.prepare import prepare
from tests.support import ANNOTATIONS, MINI, SHARED

SIDE = 128
# Lines through points of a unit square
SHAPES = {
    "o": [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)],
    "x": [(0, 0), (1, 1), (0.5, 0.5), (1, 0), (0, 1)],
    "+": [(0.5, 0), (0.5, 1), (0.5, 0.5), (0, 0.5), (1, 0.5)],
    "<": [(1, 0), (0, 0.5), (1, 1)],
    ">": [(0, 0), (1, 0.5), (0, 1)],
    "^": [(0, 1), (0.5, 0), (1, 1)],
    "v": [(0, 0), (0.5, 1), (1, 0)],
    "L": [(0.25, 0), (0.25, 1), (0.75, 1)],
    "J": [(0.75, 0), (0.75, 1), (0.25, 1)],
    "2": [(0, 0), (1, 0), (1, 0.5), (0, 0.5), (0, 1), (1, 1)],
    "5": [(1, 0), (0, 0), (0, 0.5), (1, 0.5), (1, 1), (0, 1)],
    "7": [(0, 0), (1, 0), (1, 1)],
}


def backdrop(random):
    return cv2.resize(random.integers(0, 110, (6, 6), np.uint8), (SIDE, SIDE))


def draw(image, shape, x, y, size=22, angle=0.0, grey=255):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = ((np.array(SHAPES[shape]) - 0.5) @ turn * size + (x, y)).round().astype(np.int32)
    cv2.polylines(image, [points], False, grey, 3)
    left, top, width, height = cv2.boundingRect(points)
    return [left - 2, top - 2, width + 4, height + 4]


def scattered(shapes, count=30, any_angle=False, seed=0):
    """Each picture is its pixels, and its boxes as (class, xywh)."""
    random = np.random.default_rng(seed)
    pictures = []
    for _ in range(count):
        image = backdrop(random)
        boxes = []
        for cell in random.permutation(9)[:4]:
            shape = str(random.choice(list(shapes)))
            x, y = np.array(divmod(cell, 3)) * 40 + random.integers(20, 28, 2)
            angle = random.uniform(0, 2 * np.pi) * any_angle
            boxes.append((shape, draw(image, shape, x, y, random.integers(18, 27), angle)))
        pictures.append((image, boxes))
    return pictures


def sided(shapes="oo", greys=(255, 255), together=False):
    """One class is left of the other: in the image, or `together` anywhere."""
    random = np.random.default_rng(0)
    pictures = []
    for _ in range(30):
        image = backdrop(random)
        xs = random.integers(15, 85) + np.array([0, 28]) if together else random.integers([15, 79], [50, 114])
        ys = random.integers(15, 113, 2)
        boxes = [draw(image, shape, x, y, grey=grey) for shape, x, y, grey in zip(shapes, xs, ys, greys, strict=True)]
        pictures.append((image, list(zip("ab", boxes, strict=True))))
    return pictures


def flipped(picture):
    image, boxes = picture
    return image[:, ::-1], [(name, [SIDE - x - width, y, width, height]) for name, (x, y, width, height) in boxes]


def written(pictures, files=None, folder="set/train"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = sorted({name for _, boxes in pictures for name, _ in boxes})
    coco = {"images": [], "annotations": [], "categories": [{"id": n, "name": name} for n, name in enumerate(names)]}
    for number, (image, boxes) in enumerate(pictures):
        file = files[number] if files else f"{number}.png"
        cv2.imwrite(f"{folder}/{file}", image)
        coco["images"].append({"id": number, "file_name": file})
        coco["annotations"] += [{"image_id": number, "category_id": names.index(c), "bbox": box} for c, box in boxes]
    Path(folder, ANNOTATIONS).write_text(json.dumps(coco))
    return open_dataset("set")


def changes(dataset, transform=Transform.FLIP, split=None):
    verdict = SymmetryProbe(split or dataset.splits["train"], dataset.classes).verdict(transform)
    return ["".join(pair) for pair in verdict.pairs], verdict.unpaired


KEPT = [], []


@pytest.mark.parametrize(
    ("shapes", "transform", "expected"),
    [
        ("ox+^v", Transform.FLIP, KEPT),
        ("<>", Transform.FLIP, (["<>"], [])),
        ("ox+^v<>", Transform.FLIP, (["<>"], [])),
        ("o257", Transform.FLIP, (["25"], ["7"])),
        ("ox7", Transform.FLIP, ([], ["7"])),
        ("ox<>", Transform.FLIPUD, KEPT),
        ("o^v", Transform.FLIPUD, (["^v"], [])),
        ("ox+", Transform.ROTATE90, KEPT),
        ("o<>", Transform.ROTATE90, ([], ["<", ">"])),
    ],
)
def test_classes_that_change_by_their_look(shapes, transform, expected):
    assert changes(written(scattered(shapes)), transform) == expected


def test_mirrored_parts_that_lie_at_any_angle():
    dataset = written(scattered("LJ", any_angle=True))
    assert changes(dataset) == (["JL"], [])
    assert changes(dataset, Transform.ROTATE90) == KEPT


@pytest.mark.parametrize("together", [False, True])
def test_classes_that_differ_by_their_side_alone(together):
    dataset = written(sided(together=together))
    assert changes(dataset) == (["ab"], [])
    assert changes(dataset, Transform.FLIPUD) == KEPT


@pytest.mark.parametrize("difference", [{"shapes": "ox"}, {"greys": (255, 150)}])
def test_a_side_does_not_matter_where_something_else_tells_classes_apart(difference):
    assert changes(written(sided(**difference))) == KEPT


def test_tiles_and_16_bits():
    dataset = written([(image.astype(np.uint16) * 8 + 20_000, boxes) for image, boxes in scattered("o<>")])
    assert changes(dataset) == (["<>"], [])
    assert changes(dataset, split=cut_split(dataset.splits["train"], 96)) == (["<>"], [])


@pytest.mark.parametrize(("size", "offset"), [(4, 1), (14, 1), (30, 2)])
def test_boxes_that_all_sit_to_one_side(size, offset):
    random = np.random.default_rng(0)
    pictures = []
    for x, y in random.integers(4, 90, (40, 2)).tolist():
        image = np.zeros((SIDE, SIDE), np.uint8)
        image[y : y + size, x : x + size] = 255
        pictures.append((image, [("square", [x - offset, y, size, size])]))
    assert changes(written(pictures)) == KEPT


def test_an_object_that_stands_still_counts_once():
    frames = []
    for number in range(30):
        image = backdrop(np.random.default_rng(0)) + np.uint8(number)
        frames.append((image, [("7", draw(image, "7", 40 + number % 3, 60))]))
    assert changes(written(frames)) == KEPT


def test_copies_do_not_make_ordinary_objects_look_one_way():
    random = np.random.default_rng(0)
    originals = [(backdrop(random), [("blob", [*random.integers(88, size=2).tolist(), 40, 40])]) for _ in range(12)]
    copies = [(image + np.uint8(step), boxes) for image, boxes in originals for step in range(4)]
    assert changes(written(copies)) == KEPT


def test_copies_do_not_hide_a_pair():
    copies = [(image // 2 + np.uint8(step), boxes) for image, boxes in scattered("<>", 10) for step in range(6)]
    assert changes(written(copies)) == (["<>"], [])


@pytest.mark.parametrize(("shapes", "expected"), [("<>", (["<>"], [])), ("o^", KEPT)])
def test_roboflows_flipped_copies_are_left_out(shapes, expected):
    pictures = []
    files = []
    for number, picture in enumerate(scattered(shapes, 40)):
        copies = [flipped(picture), picture] if number % 2 else [picture, (picture[0] // 2, picture[1])]
        pictures += copies
        files += [f"photo{number}_png.rf.{copy}0a1b2c.png" for copy in range(2)]
    assert changes(written(pictures, files)) == expected


def test_the_sample_is_bounded_and_reaches_rare_classes(monkeypatch):
    dataset = written(scattered("ox", 20) + scattered("<>", 5))
    train = dataset.splits["train"]
    sources = np.r_[np.arange(100_000) % 20, 20:25]
    rows = (sources[:, None] * 4 + np.arange(4)).ravel()
    objects = replace(train.objects.take(rows), images=np.repeat(np.arange(len(sources)), 4))
    images = replace(train.images.take(sources), files=texts([f"{source}/{n}" for n, source in enumerate(sources)]))
    read = []

    def read_file(_, position, min_side=0, original=Images.read_file):
        read.append(position)
        return original(train.images, sources[position])

    monkeypatch.setattr(Images, "read_file", read_file)
    pairs, unpaired = changes(dataset, split=replace(train, images=images, objects=objects))
    assert sorted("".join(pairs + unpaired)) == ["<", ">"]
    assert len(read) <= 2 * crops.BOXES_PER_CLASS + 5

    read.clear()
    large = replace(images, sizes=np.full_like(images.sizes, 4000))
    crops.sample_crops(replace(train, images=large, objects=objects))
    assert 0 < len(read) * 4000**2 <= crops.MAX_DECODING


@pytest.mark.parametrize("count", [0, 4])
def test_too_little_to_compare_keeps_flips(count):
    dataset = written(scattered("<>", 2))
    train = dataset.splits["train"]
    objects = train.objects.take(slice(count))
    verdict = SymmetryProbe(replace(train, objects=objects), dataset.classes).verdict()
    assert verdict.keeps_classes
    assert "too few" in verdict.reason


@pytest.mark.parametrize("name", ["demo", "demo-context", "demo-context-near", "demo-video"])
def test_the_demos_keep_their_flips(name):
    generate(Path("set"), {"train": 8 if name == "demo-video" else 30}, name=name)
    assert changes(open_dataset("set")) == KEPT


@pytest.mark.parametrize("name", ["teeth", "aquarium", "thermal"])
def test_real_data(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"needs {name}")
    dataset = open_dataset(SHARED / name, choose=lambda _: ["train"])
    pairs, unpaired = changes(dataset)
    if name == "teeth":
        mirrored = {f"{left}{tooth}{left + 1}{tooth}" for left in (1, 3) for tooth in range(1, 9)}
        assert set(pairs) <= mirrored
        assert len(pairs) >= 14
    else:
        assert (pairs, unpaired) == KEPT


def recipe(**given):
    return prepare(TrainSettings(data="set", model=MINI, imgsz=64, **given)).record.recipe


def test_train_and_check_follow_the_pictures_and_not_the_names(cli, caplog):
    written(scattered("o<>", seed=1)[:4], folder="set/valid")
    written(scattered("o<>"))
    assert recipe().flip == 0
    assert recipe(flip=0.3).flip == 0.3
    assert "that a left-right flip changes" in caplog.text
    problems = cli("check", "--data", "set", "--json").json["problems"]
    assert [problem["examples"] for problem in problems if problem["kind"] == "mirrored_classes"] == [["< / >"]]

    names = {"^": "turn_left", "v": "turn_right"}
    pictures = [(image, [(names[shape], box) for shape, box in boxes]) for image, boxes in scattered("^v", 34)]
    written(pictures[30:], folder="set/valid")
    written(pictures[:30])
    assert recipe().flip == 0.5
    assert "Leave --flipud out" not in caplog.text
    assert recipe(flipud=0.5).flipud == 0.5
    assert "Leave --flipud out" in caplog.text


def test_each_class_that_is_too_small_is_named_with_what_it_needs():
    sides = {"panel": 200, "pinhole": 4, "speck": 8}
    boxes = [(name, [300 * n, 10, sides[name], sides[name]]) for n, name in enumerate(["panel"] * 2 + [*sides])]
    dataset = written([(np.zeros((1600, 1600), np.uint8), boxes)])
    (problem,) = training_warnings(dataset, 640)
    assert problem.examples == ["pinhole", "speck"]
    assert "'pinhole' has a median of 1.6 px: use --imgsz 3200 or --tile 320" in problem.advice
    assert "'speck' has a median of 3.2 px: use --imgsz 1600 or --tile 640" in problem.advice
    assert not training_warnings(dataset, 3200)
    assert not training_warnings(dataset.with_train(cut_split(dataset.splits["train"], 320)), 640)
