"""Several sources make one data set."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detector import UserError
from detector.config.data_source import DataSource
from detector.data.dataset import open_dataset
from detector.data.splitting.hold_out import open_for_training
from detector.data.splitting.leaks import open_for_scoring
from detector.data.splitting.lineage import remember
from tests.data.writers import BOX, FORMATS, batch, boxes_of, counts, labelled, picture, put, unknown_of, zipped

CAT = ("cat", 10, 10, 20, 20)
COW = ("cow", 30, 50, 10, 10)


def both(*locations):
    return DataSource(list(locations))


def scattered(prefix, count, names=("cat", "dog")):
    """Each image has boxes of its own."""
    random = np.random.default_rng(list(prefix.encode()))
    return {f"{prefix}{n}": [(name, *random.integers(5, 40, 4).tolist()) for name in names] for n in range(count)}


def stems(split):
    return {Path(file).stem for file in split.images.files}


@pytest.mark.parametrize("seed", range(8))
def test_a_set_cut_into_sources_gives_its_boxes_and_so_does_what_convert_writes(cli, seed):
    random = np.random.default_rng(seed)
    spellings = {"red car": ["red car", "Red-Car", "red_car", "REDCAR"], "dog": ["dog", "Dog", "hound"], "7": ["7"]}
    whole = {}
    for number in range(16):
        names = random.choice(list(spellings), random.integers(4)).tolist() if number else list(spellings)
        whole[f"p{number}"] = [(name, *random.integers(1, 40, 4).tolist()) for name in names]
    cuts = np.split(np.array(list(whole)), np.sort(random.choice(range(1, 16), 3, replace=False)))
    locations = []
    for number, cut in enumerate(cuts):
        spelt = {name: str(random.choice(others)) if number else name for name, others in spellings.items()}
        repeated = ["p0"] if random.random() < 0.3 else []
        boxes = {stem: [(spelt[name], *xywh) for name, *xywh in whole[stem]] for stem in [*cut, *repeated]}
        names = random.permutation(list(spelt.values())).tolist()
        folder = batch(f"s{number}", boxes, random.choice(FORMATS) if any(boxes.values()) else "none", names)
        locations.append(zipped(folder) if random.random() < 0.3 else folder)
    put("all.yaml", json.dumps({random.choice(["sources", "train"]): locations, "rename": {"hound": "dog"}}))

    def read(data):
        return {stem: sorted(boxes) for stem, boxes in boxes_of(data)["train"].items()}

    expected = {stem: sorted(boxes) for stem, boxes in whole.items()}
    assert read("all.yaml") == expected
    assert len(open_dataset("all.yaml").splits["train"]) == len(whole)
    for form in ("coco", "yolo"):
        assert cli("convert", "--data", "all.yaml", "--format", form, "--out", "out").status == 0
        assert read("out") == expected


def test_check_counts_by_source(cli):
    batch("week1", {"a": [CAT, BOX], "b": [BOX]}, "yolo")
    batch("week2", {"c": [("Cat", *CAT[1:]), ("hound", *BOX[1:])]}, "voc")
    batch("yard", {"d": [], "e": []}, "none")
    found = cli("check", "--data", "week1", "week2", "--data", "yard", "--rename", "hound=dog", "--json").json
    (split,) = found["splits"]
    rows = [(row["name"], row["images"], row["boxes"], row["backgrounds"]) for row in split["per_source"]]
    assert rows == [("week1", 2, 3, 0), ("week2", 1, 2, 0), ("yard", 2, 0, 2)]
    assert [(row["name"], row["boxes"]) for row in split["per_class"]] == [("cat", 2), ("dog", 3)]
    assert found["problems"] == []
    shown = cli("check", "--data", "week1", "week2", "yard").out
    assert "unknown" in shown
    assert "`--rename hound=dog`" in shown


def test_a_problem_names_its_source():
    batch("week1", {"a": [BOX]}, "voc")
    batch("week2", {"b": [BOX, BOX]}, "voc")
    (problem,) = open_dataset(both("week1", "week2")).problems
    assert str(problem).startswith("week2, all: duplicate boxes")


def test_a_class_that_a_source_does_not_list_is_unknown_there():
    batch("voc", {"a": [CAT], "b": []}, "voc")
    batch("coco", {"c": [BOX]}, "coco", ["dog", "cow"])
    batch("yolo", {"d": []}, "yolo", ["cat", "dog", "cow"])
    batch("yard", {"e": []}, "none")
    batch("empty", {"f": []}, "voc")
    expected = {"a": ["dog", "cow"], "b": ["dog", "cow"], "c": ["cat"], "d": [], "e": [], "f": []}
    assert unknown_of(both("voc", "coco", "yolo", "yard", "empty")) == expected
    assert open_dataset(both("yolo", "yard")).splits["train"].images.unknown_classes is None


def test_the_fingerprint_follows_what_is_unknown():
    batch("first", {"a": [CAT, BOX]}, "voc")
    batch("second", {"b": [CAT]}, "coco", ["cat"])
    before = open_dataset(both("first", "second")).fingerprint()
    batch("second", {"b": [CAT]}, "coco", ["cat", "dog"])
    assert open_dataset(both("first", "second")).fingerprint() != before


def test_an_image_in_two_sources_gets_the_classes_of_both():
    batch("cats", {"a": [CAT], "b": [CAT]}, "voc")
    batch("dogs", {"c": [BOX], "a": [BOX]}, "coco", ["dog"])
    data = both("cats", "dogs")
    assert boxes_of(data) == {"train": {"a": [CAT, BOX], "b": [CAT], "c": [BOX]}}
    assert unknown_of(data) == {"a": [], "b": ["dog"], "c": ["cat"]}
    assert counts(data) == {"repeated_image": 1, "unknown_class": 2}


@pytest.mark.parametrize(
    ("form", "later", "expected", "overruled"),
    [
        ("yolo", [CAT], [CAT], None),
        ("yolo", [("dog", *CAT[1:])], [("dog", *CAT[1:])], 1),
        ("coco", [("cat", 40, 40, 20, 20)], [("cat", 40, 40, 20, 20)], 1),
        ("yolo", [], [CAT], 1),
        ("none", [], [CAT], 1),
    ],
)
def test_the_last_source_with_boxes_corrects_an_image(form, later, expected, overruled):
    batch("first", {"a": [CAT]}, "coco")
    batch("second", {"a": later}, form)
    assert boxes_of(both("first", "second")) == {"train": {"a": expected}}
    assert counts(both("first", "second")).get("overruled_labels") == overruled


def test_an_image_that_one_source_scores_is_not_trained_on_from_another():
    for split, stem in (("train", "a"), ("val", "b"), ("test", "c")):
        batch(f"own/{split}", {stem: [CAT, BOX]}, "coco")
    batch("pool", {"a": [CAT, BOX], "b": [CAT, BOX], "c": [CAT, BOX], "d": [CAT]}, "voc")
    dataset = open_for_training(both("pool", "own"))
    assert stems(dataset.splits["train"]) == {"a", "d"}
    assert stems(dataset.splits["val"]) == {"b"}
    assert [len(split) for split in open_dataset(both("pool", "own")).splits.values()] == [2, 1, 1]


def test_each_source_keeps_its_splits_or_gives_its_own_hold_out():
    batch("own/train", scattered("t", 6), "coco")
    batch("own/valid", scattered("v", 2), "coco")
    batch("week1", scattered("a", 20), "yolo")
    batch("week2", scattered("b", 10), "voc")
    batch("yard", scattered("c", 10, names=()), "none")
    batch("single", scattered("d", 1), "labelme")
    data = both("own", "week1", "week2", "yard", "single")
    train, val = open_for_training(data).splits.values()
    held = {name: int(mask.sum()) for name, mask in val.source_masks().items()}
    assert held.keys() == {"own", "week1", "week2", "yard"}
    assert held["week2"] == held["yard"] == 2
    assert {stem for stem in stems(val) if stem[0] in "tv"} == {"v0", "v1"}
    assert {stem for stem in stems(val) if stem[0] == "a"} == stems(open_for_training("week1").splits["val"])

    scored = open_for_scoring(data, trained_on=remember("", train.images))
    assert stems(scored.split) == stems(val)
    assert scored.left_out == len(train) - 6
    assert scored.leak_share == 0


@pytest.mark.parametrize("first_has_splits", [False, True])
def test_near_copies_in_two_sources_stay_on_one_side(first_has_splits):
    originals = scattered("a", 20)
    for number, (stem, boxes) in enumerate(originals.items()):
        batch(f"first/{'val' if number < 4 else 'train'}" if first_has_splits else "first", {stem: boxes}, "voc")
    batch("second", originals | scattered("b", 20), "voc")
    for file in [*Path("first").rglob("*.png"), *Path("second").glob("a*.png")]:
        with Image.open(file) as image:
            smooth = image.resize((5, 4), Image.Resampling.NEAREST).resize(image.size, Image.Resampling.BICUBIC)
        smooth.point(lambda value, file=file: value + 3 * (file.parts[0] == "second")).save(file)
    train, val = open_for_training(both("first", "second")).splits.values()
    assert len(train) + len(val) == 60
    assert stems(val) & originals.keys()
    assert not stems(val) & stems(train)


@pytest.mark.parametrize("form", ["coco", "voc"])
def test_splits_that_are_given_one_by_one_are_kept(form):
    batch("set/train", scattered("t", 8), form)
    batch("set/valid", scattered("v", 2), form)
    dataset = open_for_training(both("set/train", "set/valid"))
    assert [len(split) for split in dataset.splits.values()] == [8, 2]


def test_a_data_yaml_lists_sources_under_its_splits():
    batch("set/week1", {"a": [BOX]}, "yolo", ["dog", "cat"])
    batch("set/week2", {"b": [("Cat", *CAT[1:]), ("hound", *BOX[1:])]}, "voc")
    labelled("set/plain/images/c.png", "set/plain/labels/c.txt", [CAT])
    batch("set/yard", {"d": []}, "none")
    zipped(batch("set/scored", {"e": [CAT]}, "coco"))
    entries = "train: [week1, week2, plain/images, yard]\nval: scored.zip\n"
    put("set/data.yaml", entries + "names: [cat, dog]\nrename: {hound: dog}")
    assert boxes_of("set") == {"train": {"a": [BOX], "b": [CAT, BOX], "c": [CAT], "d": []}, "val": {"e": [CAT]}}
    assert counts("set") == {}
    dataset = open_for_training("set")
    assert [category.name for category in dataset.classes] == ["cat", "dog"]
    assert dataset.held_out is None
    assert dataset.mapping.rename == {"hound": "dog"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sources: [data.yaml]", "lists itself"),
        ("sources: week1", "must list paths"),
        ("sources: [week1]\ntrain: week1", "both 'sources' and 'train'"),
        ("sources: [week1, week9]", "week9 does not exist"),
        ("sources: [week1]\nrename: [cat]", "OLD=NEW"),
    ],
)
def test_a_wrong_list_is_refused(cli, text, words):
    batch("week1", {"a": [BOX]}, "voc")
    put("data.yaml", text)
    assert cli("check", "--data", "data.yaml").refused(words)


@pytest.mark.parametrize(
    ("images", "labels"), [("b/images", "b/labels/0.txt"), ("images/b", "Annotations/b/0.xml"), ("b", "b/0.csv")]
)
def test_images_whose_labels_lie_elsewhere_are_no_backgrounds(images, labels):
    batch("a", {"a": [BOX]}, "voc")
    labelled(f"{images}/0.png", labels.replace(".csv", ".txt"))
    Path(labels.replace(".csv", ".txt")).rename(labels)
    with pytest.raises(UserError, match=Path(labels).name):
        open_dataset(both("a", images))


def test_backgrounds_may_have_the_names_of_labelled_images():
    batch("a", {"0": [BOX]}, "voc")
    picture("yard/0.png")
    put("yard/README.txt", "Taken on Sunday.")
    assert len(open_dataset(both("a", "yard")).splits["train"]) == 2


def test_ids_and_videos_of_two_sources_stay_apart(clips):
    shutil.copytree(clips, "other")
    for file in Path("other").rglob("*.[jp][pn]g"):
        with Image.open(file) as image:
            image.point(lambda value: 255 - value).save(file)
    alone = open_dataset(clips).splits["train"].images
    joined = open_dataset(both(clips, "other")).splits["train"].images
    assert len(set(joined.ids)) == 2 * len(alone.ids)
    assert len(set(joined.videos.tolist())) == 2 * len(set(alone.videos.tolist()))
