"""What a run takes from its starting weights and from its data, unless a flag says otherwise."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import detector
from detector.config.card import ModelCard
from detector.config.recipe import Augmentation
from detector.config.settings import TrainSettings
from detector.data.advice import training_warnings
from detector.data.dataset import open_dataset
from detector.data.demo import generate
from detector.data.splitting.lineage import seen
from detector.ops.categories import Category
from detector.stored.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from detector.training import batches
from detector.training.batches import make_sampler
from detector.training.prepare import ALONE, prepare
from tests.support import ANNOTATIONS, MINI, QUICK, edit_json, flags, interrupt, network

PLAIN = Augmentation(mosaic=0, zoom=0, shift=0, hue=0, saturation=0, brightness=0, flip=0)


def write_set(names=("a", "b"), boxes=2, side=64, box_side=16, levels=None):
    """`levels` are the darkest and the brightest value of 16-bit images."""
    random = np.random.default_rng(0)
    for split in ("train", "valid"):
        Path("set", split).mkdir(parents=True, exist_ok=True)
        coarse = random.permutation(64).reshape(8, 8) / 63
        pixels = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_NEAREST)
        pixels = np.interp(pixels, (0, 1), levels or (0, 255)).astype(np.uint16 if levels else np.uint8)
        cv2.imwrite(f"set/{split}/0.png", pixels)
        objects = [
            {"image_id": 1, "category_id": number % len(names), "bbox": [*corner, box_side, box_side]}
            for number, corner in enumerate(random.uniform(0, side - box_side, (boxes, 2)).tolist())
        ]
        categories = [{"id": number, "name": name} for number, name in enumerate(names)]
        coco = {"images": [{"id": 1, "file_name": "0.png"}], "annotations": objects, "categories": categories}
        Path("set", split, ANNOTATIONS).write_text(json.dumps(coco))


def weights(**options):
    model = network(MINI, classes=2)
    card = ModelCard(classes=[Category(0, "a"), Category(1, "b")], imgsz=(64, 64))
    card = card.with_options(**options)
    save_checkpoint(Path("w.safetensors"), Checkpoint(model.architecture, card, model.state_dict()))
    return "w.safetensors"


def prepared(**given):
    start = {} if "weights" in given else {"model": MINI, "imgsz": 64}
    setup = prepare(TrainSettings(**{"data": "set"} | start | given))
    assert prepare(setup.settings).record.digest() == setup.record.digest()  # as a study's worker relies on
    return setup


def test_fine_tuning_inherits_all_that_the_weights_state():
    write_set(levels=(500, 3500))
    stated = {"tile": 32, "pixel_range": (0.0, 4096.0), "rect": False, "reduce_jpeg": False}
    stated |= {"max_det": 50, "nms": False, "iou": 0.45, "agnostic": True, "voters": 0, "multi_label": False}
    setup = prepared(weights=weights(**stated))
    assert setup.card.options == stated and len(setup.training) == 9 and not setup.record.recipe.rect
    assert setup.training.images.pixel_range == (0, 4096)

    flagged = {"tile": 0, "pixel_range": "image", "max_det": 300, "nms": True, "rect": True}
    setup = prepared(weights=weights(**stated), **flagged)
    assert setup.card.options == stated | flagged and len(setup.training) == 1


def test_the_pixel_range_flag_reaches_the_samples():
    write_set(levels=(1000, 3000))
    for pixel_range, greys in ((None, (0, 255)), ((0, 4000), (64, 191))):
        image = make_sampler(prepared(pixel_range=pixel_range)).sample(0, 0, 64, PLAIN).image
        assert (image.min(), image.max()) == greys


@pytest.mark.parametrize("stated", [None, (20_000.0, 30_000.0)])
def test_a_pixel_range_that_would_flatten_the_images_is_not_inherited(stated):
    write_set(levels=(1000, 3000))
    assert prepared(weights=weights(pixel_range=stated)).card.preprocess.pixel_range == pytest.approx(
        (1000, 3000), 0.05
    )


@pytest.mark.parametrize(
    ("boxes", "given", "expected"),
    [(50, {}, (300, 500)), (200, {}, (300, 2000)), (576, {}, (900, 4000)), (576, {"max_det": 100}, (100, 1000))],
)
def test_the_cap_and_the_voters_follow_the_data(boxes, given, expected):
    write_set(boxes=boxes)
    postprocess = prepared(**given).card.postprocess
    assert (postprocess.max_det, postprocess.voters) == expected


def test_an_inherited_cap_rises_only_where_it_would_cut_objects_off():
    write_set(boxes=40)
    assert [prepared(weights=weights(max_det=cap)).card.postprocess.max_det for cap in (40, 39)] == [40, 100]


@pytest.mark.parametrize(
    ("side", "box_side", "given", "expected"),
    [
        (512, 8, {}, (512, 0)),
        (2048, 8, {}, (64, 64)),
        (2048, 8, {"tile": 0}, (64, 0)),
        (512, 8, {"imgsz": 64}, (64, 0)),
        (512, 0.5, {}, (64, 0)),
        (512, 40, {}, (64, 0)),
    ],
)
def test_boxes_too_small_to_learn_get_a_larger_input_or_tiles(side, box_side, given, expected):
    write_set(side=side, box_side=box_side)
    card = prepared(weights=weights(), **given).card
    assert (card.imgsz[0], card.preprocess.tile) == expected


def test_the_cache_grows_for_tiles(monkeypatch, caplog):
    write_set(side=256)
    monkeypatch.setattr(batches, "USUAL_CACHE", 1000)
    monkeypatch.setattr(batches.psutil, "virtual_memory", lambda: SimpleNamespace(available=2**30))
    assert make_sampler(prepared(tile=64)).cache.capacity == 25 and "miss the cache" not in caplog.text
    assert make_sampler(prepared()).cache.capacity == 0
    assert make_sampler(prepared(tile=64, cache=0)).cache.capacity == 0 and "miss the cache" in caplog.text


def test_a_head_with_one_branch_needs_nms(cli):
    write_set()
    Path("one.yaml").write_text(MINI.read_text().replace("class_tower: dense", "class_tower: dense, one2one: false"))
    assert cli("train", *flags(data="set", model="one.yaml", nms="false")).refused("--nms false", "one2one")
    assert prepared(weights=weights(nms=False), model="one.yaml").card.postprocess.nms


def test_a_class_with_no_training_boxes_is_named():
    write_set(("common", "rare"))
    edit_json(Path("set/train", ANNOTATIONS), lambda coco: coco["annotations"].pop())
    (problem,) = training_warnings(open_dataset("set"), 64)
    assert (problem.kind, problem.examples) == ("untrained_class", ["rare"])


def without_squares(data):
    def remove(coco):
        (square,) = (category["id"] for category in coco["categories"] if category["name"] == "square")
        coco["annotations"] = [box for box in coco["annotations"] if box["category_id"] != square]

    edit_json(data / "train" / ANNOTATIONS, remove)
    return data


def test_a_known_class_with_no_boxes_keeps_its_ap(learnt, data):
    def squares(weights):
        scores = detector.validate(weights=weights, data=learnt.data, conf=0.5)
        return next(row for row in scores.per_class if row.name == "square")

    settings = {"data": without_squares(data), "weights": learnt.weights, "epochs": 6, "val_every": 0, "device": "cpu"}
    before = squares(learnt.weights)
    kept = squares(detector.train(**settings).last)
    forgotten = squares(detector.train(**settings, keep_classes=False).last)
    assert kept.ap > before.ap - 0.04 and kept.recall > 0.8 > 0.3 > forgotten.recall


def test_labels_do_not_reach_a_kept_class_and_its_run_resumes_without_the_start(data, monkeypatch):
    settings = QUICK | {"data": data, "model": MINI}
    start = detector.train(**settings | {"epochs": 1}, out="start").last
    settings |= {"data": without_squares(data), "weights": start}
    unknown = prepare(TrainSettings(**settings)).objective(ALONE).unknown_classes
    assert unknown == ([1], None, None)

    whole = detector.train(**settings)
    interrupt(monkeypatch, 4)
    with pytest.raises(KeyboardInterrupt):
        detector.train(**settings, out="broken")
    shutil.rmtree("start")
    assert detector.train(out="broken", resume=True).last.read_bytes() == whole.last.read_bytes()


def test_weights_remember_what_their_ancestors_and_teachers_trained_on():
    for seed, name in enumerate(("first", "taught", "second", "unlabelled")):
        generate(Path(name), {"train": 4, "valid": 2}, seed=10 + seed)
    settings = QUICK | {"model": MINI, "epochs": 1}
    first = detector.train(data="first", **settings).last
    teacher = detector.train(data="taught", **settings).last
    second = detector.train(data="second", weights=first, teacher=teacher, unlabelled="unlabelled/train", **settings)
    lineage = load_checkpoint(second.last).card.trained_on
    for name in ("first", "taught", "second", "unlabelled"):
        assert [seen(split.images, [lineage]).mean() for split in open_dataset(name).splits.values()] == [1, 0]


def test_a_hold_out_has_nothing_that_the_start_trained_on():
    generate(Path("all"), {"train": 20})
    shutil.copytree("all", "fewer")

    def keep_ten(coco):
        coco["images"] = coco["images"][10:]
        coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] > 10]

    edit_json(Path("fewer/train", ANNOTATIONS), keep_ten)
    first = prepare(TrainSettings(data="fewer", model=MINI, imgsz=64))
    save_checkpoint(Path("w.safetensors"), Checkpoint(first.model.architecture, first.card, first.model.state_dict()))
    second = prepare(TrainSettings(data="all", weights="w.safetensors"))
    assert not np.isin(second.dataset.splits["val"].images.digests, first.training.images.digests).any()
