"""Classes are renamed, merged and dropped as the data is read."""

import pytest

from detector import UserError
from detector.config.card import ModelCard
from detector.config.settings import CheckSettings
from detector.data.dataset import open_dataset
from detector.ops.categories import match_names, rename_to_type
from tests.data.writers import batch, boxes_of, counts, put, unknown_of


def source(folder, *names):
    return batch(folder, {folder: [(name, 5 * number, 5, 9, 9) for number, name in enumerate(names)]}, "coco", names)


def data(*locations, stored=None, **flags):
    cards = [] if stored is None else [ModelCard(classes=[], imgsz=(64, 64), mapping=stored)]
    return CheckSettings(data=locations, **flags).data_source(locations, *cards)


def names_of(given):
    """Of each image's boxes."""
    (split,) = boxes_of(given).values()
    return [[name for name, *_ in boxes] for boxes in split.values()]


@pytest.mark.parametrize(
    ("names", "others", "matches"),
    [
        (["Person", "No Helmet", "zone_3"], ["no-helmet", "person", "Zone3"], {0: 1, 1: 0, 2: 2}),
        (["a", "A"], ["a"], {0: 0}),
        (["A"], ["a", "A"], {0: 1}),
        (["RED CAR"], ["red car", "red_car"], {}),
        (["1-1", "-2", "B-"], ["11", "2", "B"], {}),
    ],
)
def test_names_match_across_spellings(names, others, matches):
    assert match_names(names, others) == matches


@pytest.mark.parametrize(
    ("names", "others", "typed"),
    [
        (["block"], ["square"], "block=square"),
        (["vest", "Red cars"], ["helmet", "red-car"], "'Red cars=red-car'"),
        (["No Vest", "vest"], ["helmet", "no-helmet"], "OLD=NEW"),
    ],
)
def test_only_a_likely_rename_is_suggested(names, others, typed):
    assert rename_to_type(names, others) == f"--rename {typed}"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [["car", "van"], ["van", "bus"]]),
        ({"rename": ["van=car"]}, [["car", "car"], ["car", "bus"]]),
        ({"rename": ["car=van", "van=car"]}, [["van", "car"], ["car", "bus"]]),
        ({"rename": {"bus": "Car"}}, [["car", "van"], ["van", "car"]]),
        ({"classes": ["VAN", "bus"]}, [["van"], ["van", "bus"]]),
        ({"rename": ["van=lorry"], "classes": "lorry"}, [["lorry"], ["lorry"]]),
        ({"rename": ["van=lorry"], "classes": "van"}, [["lorry"], ["lorry"]]),
        ({"classes": ["car", "bus"], "single_class": True}, [["object"], ["object"]]),
    ],
)
def test_the_flags_rename_merge_and_drop(flags, expected):
    assert names_of(data(source("a", "car", "van"), source("b", "Van", "bus"), **flags)) == expected


def test_two_spellings_in_one_source_stay_two_classes():
    locations = source("first", "A"), source("second", "a", "A")
    assert names_of(data(*locations)) == [["A"], ["a", "A"]]
    assert names_of(data(*locations, rename=["a=small"])) == [["A"], ["small", "A"]]
    assert names_of(data("first", source("third", "a"), rename=["a=small", "A=capital"])) == [["capital"], ["small"]]


def test_an_image_whose_boxes_are_dropped_is_background_only_where_the_kept_classes_are_labelled():
    batch("full", {"a": [("car", 5, 5, 9, 9)], "b": [("bus", 5, 5, 9, 9)]}, "voc")
    given = data("full", source("buses", "bus"), classes="car")
    assert unknown_of(given) == {"a": [], "b": []}
    assert counts(given) == {"unlabelled_image": 1}


def test_a_box_with_two_classes_that_are_merged_counts_once():
    batch("set", {"a": [("car", 5, 5, 9, 9), ("red", 5, 5, 9, 9)]}, "voc")
    assert names_of(data("set", single_class=True)) == [["object"]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--rename", "vam=car"], ["vam", "car, van", "Did you mean 'van'?"]),
        (["--classes", "car", "bus"], ["bus", "car, van"]),
        (["--classes", "cars"], ["car, van", "--rename car=cars"]),
        (["--rename", "van"], ["OLD=NEW"]),
        (["--rename", "van=car", "--rename", "van=bus"], ["named twice"]),
    ],
)
def test_a_name_that_matches_nothing_is_refused(cli, flags, words):
    assert cli("check", "--data", source("set", "car", "van"), *flags).refused(*words)


@pytest.mark.parametrize(
    "flags",
    [
        {"rename": ["car=van", "van=car"]},
        {"rename": ["car=van", "van=bus"], "classes": "van"},
        {"single_class": True},
    ],
)
@pytest.mark.parametrize("in_yaml", ["{}", "{van: bus, bus: van}", "{Truck: van}"])
def test_the_stored_mapping_reads_the_data_as_the_flags_did(flags, in_yaml):
    source("a", "car", "van", "bus", "truck")
    put("all.yaml", f"sources: [a]\nrename: {in_yaml}")
    expected = names_of(data("all.yaml", **flags))
    stored = open_dataset(data("all.yaml", **flags)).mapping
    assert names_of(data("all.yaml", stored=stored)) == expected
    assert names_of(data("all.yaml", stored=stored, **flags)) == expected


def test_flags_are_laid_over_the_stored_mapping():
    stored = {"rename": {"van": "car", "gone": "car"}, "classes": ["car"]}
    source("set", "car", "van", "taxi", "bus")
    assert names_of(data("set", stored=stored, rename=["taxi=car"])) == [["car"] * 3]
    assert names_of(data("set", stored=stored, rename=["car=auto"])) == [["auto"] * 2]
    assert names_of(data("set", stored=stored, rename=["van=van"], classes=["van", "bus"])) == [["van", "bus"]]
    with pytest.raises(UserError, match="--rename auto=car"):
        open_dataset(data(source("other", "auto"), stored=stored))
