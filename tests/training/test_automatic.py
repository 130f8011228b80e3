"""With no flags, the data decides the input and the length of a run. A budget may then bound them."""

import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml

import detector
from detector.ablation.plan import used_settings
from detector.api import settle
from detector.config.settings import TrainSettings
from detector.runtime.timing import Timing
from detector.training import duration
from detector.training.batches import make_sampler, requests
from detector.training.duration import Seconds
from detector.training.planning import budgets, data_rules
from detector.training.prepare import prepare
from tests.support import ANNOTATIONS, MINI, flags, network, planned, save, study

FIRST_LAYER = "nodes.stem.block.layer.conv.weight"


def write_set(sizes=((480, 640),), boxes=((1, 44),), images=8):
    """`boxes` are each image's, as (class, side)."""
    random = np.random.default_rng(0)
    for split, count in (("train", images), ("valid", 2)):
        Path("set", split).mkdir(parents=True, exist_ok=True)
        coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]}
        for number in range(count):
            height, width = sizes[number % len(sizes)]
            pixels = cv2.resize(random.integers(256, size=(4, 4, 3), dtype=np.uint8), (width, height))
            cv2.imwrite(f"set/{split}/{number}.jpg", pixels)
            coco["images"].append({"id": number, "file_name": f"{number}.jpg"})
            for label, side in boxes:
                corner = random.uniform(0, min(height, width) - side, 2).tolist()
                coco["annotations"].append({"image_id": number, "category_id": label, "bbox": [*corner, side, side]})
        Path("set", split, ANNOTATIONS).write_text(json.dumps(coco))


def prepared(**given):
    return prepare(settle(TrainSettings, {"data": "set", "model": MINI, "flip": 0.5, "device": "cpu"} | given))


@pytest.mark.parametrize(
    ("side", "boxes", "imgsz"),
    [
        (1280, [(1, 88)], 320),
        (1280, [(1, 30)], 640),
        (1280, [(1, 20)], 704),  # only tiny objects are worth more than 640 px
        (1280, [(1, 12)], 800),
        (512, [(1, 16)], 512),
        (512, [(1, 6)], 640),  # or more than the image has
        (1280, [(1, 500)], 256),
        (1280, [(1, 500)] * 20 + [(2, 55)], 512),  # a rare class counts as much as a common one
        (200, [(1, 10)], 256),  # small images are not blown up
    ],
)
def test_the_input_size_follows_the_objects_and_the_images(side, boxes, imgsz):
    write_set([(side, side)], boxes, images=2)
    assert prepared().card.imgsz == (imgsz, imgsz)


def test_a_users_weights_keep_their_size():
    write_set([(640, 640)])
    assert prepared(weights=save(network(MINI), Path("w.safetensors"), imgsz=96)).card.imgsz == (96, 96)


@pytest.mark.parametrize(
    ("sizes", "given", "shape"),
    [
        ([(480, 640)], {}, (256, 320)),
        ([(640, 320)], {}, (320, 160)),
        ([(320, 640), (480, 640)], {}, (256, 320)),
        ([(480, 640), (640, 480)], {}, (320, 320)),
        ([(480, 640)], {"imgsz": 320}, (320, 320)),
        ([(480, 640)], {"rotate90": 0.5}, (320, 320)),
    ],
)
def test_a_shape_that_the_images_share_is_the_inputs(sizes, given, shape):
    write_set(sizes)
    setup = prepared(progressive=False, **given)
    first = next(requests(setup.record.recipe, 0))
    assert setup.card.imgsz == shape
    assert make_sampler(setup).samples(*first)[0].image.shape[:2] == shape


def test_a_wide_run_exports_its_shape_and_its_config_repeats_it():
    write_set([(128, 256)])
    run = detector.train(data="set", model=MINI, epochs=1, device="cpu")
    again = detector.train(config=run.out / "config.yaml", export=False)
    assert detector.load(run.onnx).imgsz == (128, 256)
    assert again.last.read_bytes() == run.last.read_bytes()


def test_more_images_get_fewer_epochs():
    weights = save(network(MINI), Path("w.safetensors"))
    epochs = []
    for images in (1, 8):
        write_set([(64, 64)], images=images)
        epochs.append(prepared(weights=weights).record.recipe.epochs)
    assert epochs[1] == math.ceil(epochs[0] / 2)
    assert prepared().record.recipe.epochs == pytest.approx(data_rules.FROM_SCRATCH * epochs[1], abs=5)


def test_a_large_set_freezes_nothing(monkeypatch):
    write_set([(64, 64)])
    weights = save(network(MINI), Path("w.safetensors"), pretrained=True)
    assert FIRST_LAYER in prepared(weights=weights).progress.frozen
    monkeypatch.setattr(data_rules, "ENOUGH_TO_THAW", 8)
    recipe = prepared(weights=weights).record.recipe
    assert not recipe.hold_statistics and not recipe.whiten


@pytest.mark.parametrize(("epochs", "is_frozen"), [(874, True), (875, False)])
def test_a_run_that_sees_7000_images_trains_the_first_layers(epochs, is_frozen):
    write_set([(64, 64)])
    setup = prepared(weights=save(network(MINI), Path("w.safetensors"), pretrained=True), epochs=epochs)
    assert (FIRST_LAYER in setup.progress.frozen) == is_frozen
    assert setup.record.recipe.hold_statistics


def test_a_studys_variants_and_folds_share_the_baselines_size_and_length():
    write_set(images=12)
    study(base={}, tuned={"settings": {"weights": str(save(network(MINI), Path("w.safetensors")))}})
    variants = planned(data="set", model=MINI, folds=3).values()
    jobs = [job for variant in variants for job in variant.jobs]
    assert len({(job.settings.imgsz, job.settings.aspect, job.settings.epochs) for job in jobs}) == 1
    assert used_settings(next(iter(variants)).setup)["aspect"] == 0.75


def seconds_of(setup):
    """A machine that takes a second an epoch at 256x320 px."""
    assert setup.record.recipe.imgsz_schedule[-1] == max(setup.card.imgsz)
    return setup.record.recipe.epochs * math.prod(setup.card.imgsz) / (256 * 320)


@pytest.fixture
def machine(monkeypatch):
    write_set()
    monkeypatch.setattr(budgets, "time_parts", lambda setup, _: Seconds(seconds_of(setup), 0, 0))
    monkeypatch.setattr(budgets.time, "monotonic", lambda: 0)
    monkeypatch.setattr("detector.deploy.network_file.network_file", lambda *_, **__: b"")
    monkeypatch.setattr(
        "detector.deploy.budget.time_files", lambda _, size, *rest: [Timing(*[1 + math.prod(size) / 8192] * 2)]
    )
    return budgets._STARTING_SECONDS + budgets._SCORING_SECONDS + budgets._EXPORT_SECONDS


@pytest.mark.parametrize("minutes", [0.35, 0.5, 1, 2.5, 30])
def test_minutes_are_filled(machine, minutes):
    setup = prepared(minutes=minutes)
    assert machine + seconds_of(setup) == pytest.approx(60 * minutes, rel=0.07)
    assert (max(setup.card.imgsz) == 320) == (minutes > 2)


def test_no_more_than_the_minutes_are_planned(machine):
    for seconds in (3.9, 7.8, 14.7, 29.5):
        assert seconds_of(prepared(minutes=(machine + seconds) / 60, imgsz=320)) <= seconds


@pytest.mark.parametrize(("fraction", "least_imgsz"), [(1 / 5, 320), (1 / 10, 288), (1 / 25, 224)])
def test_few_minutes_cost_epochs_before_they_cost_much_of_the_size(machine, fraction, least_imgsz):
    seconds = fraction * seconds_of(prepared())
    assert max(prepared(minutes=(machine + seconds) / 60).card.imgsz) >= least_imgsz


def test_minutes_are_filled_where_part_of_a_step_does_not_depend_on_the_size(machine, monkeypatch):
    def time_parts(setup, _):
        return Seconds(0.6 * seconds_of(setup) + 0.4 * setup.record.recipe.epochs, 0, 0)

    monkeypatch.setattr(budgets, "time_parts", time_parts)
    for seconds in (4, 7, 15, 50):
        setup = prepared(minutes=(machine + seconds) / 60)
        assert sum(time_parts(setup, None)) == pytest.approx(seconds, rel=0.15)


@pytest.mark.parametrize(("minutes", "is_frozen"), [(0.3, True), (30, False)])
def test_the_run_that_minutes_choose_decides_what_is_frozen(machine, minutes, is_frozen):
    setup = prepared(weights=save(network(MINI), Path("w.safetensors"), pretrained=True), minutes=minutes)
    assert (FIRST_LAYER in setup.progress.frozen) == is_frozen
    assert setup.model.get_parameter(FIRST_LAYER).requires_grad != is_frozen


def test_minutes_count_the_saving_of_each_epoch_whatever_the_size(machine, monkeypatch):
    def time_parts(setup, _):
        return Seconds(training=seconds_of(setup), validation=0, saving=0.5 * setup.record.recipe.epochs)

    monkeypatch.setattr(budgets, "time_parts", time_parts)
    for minutes in (0.5, 5):
        setup = prepared(minutes=minutes)
        assert machine + sum(time_parts(setup, None)) == pytest.approx(60 * minutes, rel=0.07)


def test_one_reason_for_two_choices_is_printed_once(machine, caplog):
    with caplog.at_level("INFO", logger="detector"):
        setup = prepared(minutes=0.5)
    flags = f"--imgsz {max(setup.card.imgsz)} --epochs {setup.record.recipe.epochs}."
    assert [message.endswith(flags) for message in caplog.messages if "has time for" in message] == [True]


@pytest.mark.parametrize(("val_every", "validations"), [(0, 0), (1, 6), (4, 2), (6, 1)])
def test_the_expected_time_counts_each_validation_once(monkeypatch, val_every, validations):
    write_set()
    monkeypatch.setattr(duration, "_usual_seconds", lambda work: 1.0)
    setup = prepared(epochs=6, val_every=val_every)
    assert duration.time_parts(setup, torch.device("cpu")).validation == validations


def test_minutes_change_only_what_is_not_given(machine):
    assert prepared(minutes=0.5, imgsz=320).card.imgsz == (320, 320)
    setup = prepared(minutes=0.5, epochs=40)
    assert setup.record.recipe.epochs == 40
    assert machine + seconds_of(setup) < 32


def test_too_few_minutes_are_refused_with_a_least_that_works(machine, cli):
    refusal = cli("train", *flags(data="set", model=MINI, minutes=0.1, out="run"))
    assert refusal.refused("--minutes 0.1 cannot be met", "The least here is 0.3")
    assert not Path("run").exists()
    assert prepared(minutes=0.3)


@pytest.mark.parametrize(("budget", "shape"), [("50ms", (256, 320)), ("8ms", (192, 256)), ("3ms", (96, 128))])
def test_a_latency_budget_bounds_the_size(machine, budget, shape):
    assert prepared(budget=budget).card.imgsz == shape


def test_budgets_that_leave_nothing_to_choose_are_refused(machine, cli):
    command = ["train", *flags(data="set", model=MINI)]
    assert cli(*command, "--budget", "1ms").refused("The least here is 2.7ms")
    assert cli(*command, "--budget", "1.2").refused("such as 15ms")
    assert cli(*command, *flags(budget="9ms", imgsz=320)).refused("--budget", "--imgsz")
    assert cli(*command, *flags(minutes=5, imgsz=320, epochs=3)).refused("--minutes", "--imgsz", "--epochs")


def test_a_budgets_run_stores_its_choices_and_resumes_with_the_same_command(machine):
    command = {"data": "set", "model": MINI, "minutes": 0.14, "budget": "3ms", "export": False, "out": "run"}
    run = detector.train(**command, resume=True, device="cpu")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["imgsz"], config["epochs"]) == (128, run.epochs)
    assert "minutes" not in config
    assert detector.train(**command, resume=True).epochs == run.epochs
