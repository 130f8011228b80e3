"""Scores on several sources, on classes that some do not label, and on classes that are renamed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.config.data_source import DataSource
from detector.data.dataset import open_split
from detector.data.demo import generate
from detector.evaluation.resampling import weighted_class_ap
from detector.evaluation.results import read_results
from tests.evaluation.test_errors import write_results
from tests.support import ANNOTATIONS, MINI, QUICK, coco_figures, edit_json

pytestmark = pytest.mark.usefixtures("no_plots")

LISTED = {"first": {1, 2}, "second": {2, 3}, "empty": {1, 2, 3}}  # the ids of each source's classes


def write_sources(whole, seed):
    """Deal the images out to the sources. Return each image's source, and the labels that are left in all."""
    coco = json.loads((whole / ANNOTATIONS).read_text())
    dealt = np.random.default_rng(seed).permutation(["first", "first", "second", "second", "second", "empty"] * 2)
    source_of = {image["id"]: str(name) for image, name in zip(coco["images"], dealt, strict=True)}
    left = coco | {"annotations": []}
    for name, listed in LISTED.items():
        images = [image for image in coco["images"] if source_of[image["id"]] == name]
        boxes = [box for box in coco["annotations"] if source_of[box["image_id"]] == name and name != "empty"]
        boxes = [box for box in boxes if box["category_id"] in listed]
        categories = [category for category in coco["categories"] if category["id"] in listed]
        left["annotations"] += boxes
        folder = Path(name, "valid")
        folder.mkdir(parents=True)
        for image in images:
            shutil.copy(whole / image["file_name"], folder)
        (folder / ANNOTATIONS).write_text(
            json.dumps({"images": images, "categories": categories, "annotations": boxes})
        )
    Path("left.json").write_text(json.dumps(left))
    return source_of


@pytest.mark.parametrize("seed", range(3))
def test_an_unknown_class_is_scored_as_if_it_had_no_detection_there(few, seed):
    source_of = write_sources(few / "train", seed)
    write_results(few / "train" / ANNOTATIONS, seed)
    found = json.loads(Path("found.json").read_text())
    known = [row for row in found if row["category_id"] in LISTED[source_of[row["image_id"]]]]
    Path("known.json").write_text(json.dumps(known))
    assert len(known) < len(found)

    ours = detector.validate(data=list(LISTED), predictions="found.json", out="ours")
    figures, precision = coco_figures("left.json", "known.json")
    np.testing.assert_allclose(list(ours.figures().values()), figures, atol=1e-9)

    plain = detector.validate(data="left.json", predictions="known.json", out="plain")
    assert ours.per_class == plain.per_class
    assert (ours.conf, ours.precision, ours.false_alarms) == (plain.conf, plain.precision, plain.false_alarms)
    for file, keys in {"scores.json": ["confusion"], "errors.json": ["totals", "counts", "costs"]}.items():
        first, second = (json.loads(Path(folder, file).read_text()) for folder in ("ours", "plain"))
        assert [first[key] for key in keys] == [second[key] for key in keys]
    assert 'id="unknown"' in Path("ours/errors.html").read_text()
    assert 'id="unknown"' not in Path("plain/errors.html").read_text()
    suspects = json.loads(Path("ours/errors.json").read_text())["suspects"]
    ids = {row.name: row.id for row in ours.per_class}
    assert all(ids[own["predicted"]] in LISTED[source_of[own["image_id"]]] for own in suspects)

    split, classes = open_split(DataSource(list(LISTED)))
    (resampled,) = weighted_class_ap(split, 3, read_results(Path("found.json"), split, classes), np.ones((1, 12)), 100)
    np.testing.assert_allclose(resampled.mean(1), precision[..., 0, 2].mean((0, 1)), atol=1e-9)


def test_each_source_has_the_scores_that_it_has_alone(cli, few):
    source_of = write_sources(few / "train", 0)
    write_results(few / "train" / ANNOTATIONS, 0)
    found = json.loads(Path("found.json").read_text())
    val = ["val", "--data", *LISTED, "--predictions", "found.json", "--conf", 0.3]
    whole = cli(*val, "--json").json
    assert sum(row["false_alarms"] for row in whole["per_source"]) == whole["false_alarms"]
    for row, (name, listed) in zip(whole["per_source"], LISTED.items(), strict=True):
        own = [result for result in found if source_of[result["image_id"]] == name and result["category_id"] in listed]
        Path("own.json").write_text(json.dumps(own))
        alone = detector.validate(data=name, predictions="own.json", conf=0.3)
        assert row["name"] == name
        assert (row["images"], row["ap"], row["recall"]) == (alone.images, alone.ap, alone.recall)
        assert row["false_alarms"] == alone.false_alarms > 0
    assert "those differ between the sources" in cli(*val).out


def test_a_run_on_several_sources_is_scored_again_with_no_flags(cli):
    for seed, name in enumerate(("first", "second")):
        generate(Path(name), {"train": 4, "valid": 3}, seed=seed)
    for split in ("train", "valid"):
        edit_json(Path("second", split, ANNOTATIONS), lambda coco: coco["categories"][1].update(name="block"))
    settings = QUICK | {"model": MINI, "epochs": 1, "val_every": 1, "export": False}
    trained = detector.train(data=["first", "second"], rename={"block": "square"}, **settings)
    again = detector.validate(weights=trained.best)
    assert [row.name for row in again.per_class] == ["circle", "square", "triangle"]
    assert [row.name for row in again.per_source] == ["first", "second"]
    assert again.per_class == trained.scores.per_class
    shutil.rmtree("second")
    assert cli("val", "--weights", trained.best).refused("second", "no longer there")


def test_a_model_with_the_old_classes_is_scored_on_the_new_ones(learnt):
    def validate(**flags):
        return detector.validate(weights=learnt.onnx, data=learnt.data, **flags)

    plain = validate(save_predictions="all.json")
    renamed = validate(rename={"circle": "ring"})
    assert [row.ap for row in renamed.per_class] == [row.ap for row in plain.per_class]
    assert renamed.per_class[0].conf == plain.per_class[0].conf
    # Were a box of each class left on an object, all but one would be false alarms.
    single = validate(single_class=True, conf=0.01)
    assert single.recall == 1
    assert (
        single.false_alarms
        < detector.validate(data=learnt.data, predictions="all.json", single_class=True, conf=0.01).false_alarms
    )
    saved = detector.validate(data=learnt.data, predictions="all.json", classes=["square"])
    assert saved.ap == validate(classes=["square"]).ap == pytest.approx(plain.per_class[1].ap)


def test_classes_that_match_nothing_come_with_the_rename_to_type(cli, learnt, data):
    def name_classes(*names):
        for split in ("train", "valid"):
            categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
            edit_json(data / split / ANNOTATIONS, lambda coco, own=categories: coco.update(categories=own))

    val = ["val", "--weights", learnt.onnx, "--data", data, "--json"]
    plain = cli(*val).json["ap"]
    name_classes("Circle", "block", "TRI-ANGLE")
    assert "--rename block=square" in cli(*val).err
    assert cli(*val, "--rename", "block=square").json["ap"] == plain
    name_classes("circles", "squares", "triangles")
    assert cli(*val).refused("circle, square, triangle", "--rename circles=circle squares=square triangles=triangle")


def test_json_lines_follow_spellings_and_renames(few):
    coco = json.loads((few / "valid" / ANNOTATIONS).read_text())
    names = {1: "CIRCLE", 2: "square", 3: "triangle"}
    lines = {image["id"]: {"file": image["file_name"], "detections": []} for image in coco["images"]}
    for box in coco["annotations"]:
        x, y, width, height = box["bbox"]
        detection = {"box": [x, y, x + width, y + height], "score": 0.01, "name": names[box["category_id"]]}
        lines[box["image_id"]]["detections"].append(detection)
    Path("found.jsonl").write_text("\n".join(map(json.dumps, lines.values())))
    scores = detector.validate(data=few, predictions="found.jsonl", rename={"square": "triangle"})
    assert [row.name for row in scores.per_class] == ["circle", "triangle"]
    assert scores.ap == pytest.approx(1)
