"""The thresholds that training chooses travel with the weights, and every way to predict uses them."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import detector
from detector.config.card import Thresholds
from detector.inference.onnx_engine import OnnxEngine
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.support import ANNOTATIONS, ROOT, edit_json, flags, run


def test_training_stores_its_best_threshold_and_predict_uses_it(cli, learnt):
    scores = json.loads((learnt.out / "scores.json").read_text())
    thresholds = load_checkpoint(learnt.weights).card.thresholds
    at_threshold = detector.validate(weights=learnt.weights, conf=thresholds.overall)
    assert at_threshold.f1 == scores["best_f1"] and thresholds.overall != 0.25
    assert detector.load(learnt.onnx).thresholds == detector.load(learnt.weights).thresholds
    done = cli("predict", *flags(weights=learnt.onnx, source=learnt.data / "valid/0001.png", draw=False), "--json")
    (predicted,) = detector.load(learnt.onnx).predict(str(learnt.data / "valid/0001.png"))
    assert done.out.strip() == predicted.to_json() and "store a threshold" in done.err


def test_each_class_has_its_threshold_until_a_call_or_another_branch_sets_it_aside(learnt):
    start = load_checkpoint(learnt.weights)
    thresholds = Thresholds(overall=0.02, by_class={"square": 0.999, "circle": 0.3})
    save_checkpoint(
        Path("w.safetensors"), replace(start, card=start.card.model_copy(update={"thresholds": thresholds}))
    )
    model = detector.load("w.safetensors")
    lowest = {"circle": 0.3, "square": 0.999, "triangle": 0.02}
    images = sorted((learnt.data / "valid").glob("*.png"))[:8]
    everything = [box for result in model.predict(images, conf=0.02) for box in result.detections]
    kept = [box for result in model.predict(images) for box in result.detections]
    assert model.thresholds == lowest and {box.name for box in everything} == set(lowest)
    assert kept == [box for box in everything if box.score >= lowest[box.name]]
    assert set(detector.load("w.safetensors", nms=False).thresholds.values()) == {0.25}


def test_older_files_keep_a_quarter():
    for name in ("1/model.onnx", "2/run/last.safetensors"):
        assert set(detector.load(ROOT / "tests/stored" / name).thresholds.values()) == {0.25}


def test_conf_may_be_given_by_class(learnt):
    model = detector.load(learnt.onnx)
    images = sorted((learnt.data / "valid").glob("*.png"))[:4]
    usual = model.predict(images)
    assert model.predict(images, conf=model.thresholds) == usual
    assert [result.detections for result in model.stream(images, conf=model.thresholds)] == [
        result.detections for result in usual
    ]
    without_circles = model.predict(images, conf={"circle": 1})
    assert without_circles == [result.filter(["square", "triangle"]) for result in usual]
    assert without_circles != usual


@pytest.mark.parametrize(
    ("conf", "words"), [({"cirlce": 0.5}, "'circle'"), ({"circle": 50}, "0 to 1"), ([0.1, 0.2], "dict"), (2, "0 to 1")]
)
def test_a_wrong_conf_is_refused(learnt, conf, words):
    with pytest.raises(detector.UserError, match=words):
        detector.load(learnt.onnx).predict(np.zeros((32, 32, 3), np.uint8), conf=conf)


def test_export_reports_and_stores_what_the_example_gets_and_names_a_faster_shape(cli, learnt):
    shutil.copytree(learnt.data / "valid", "wide/valid")
    for file in Path("wide/valid").glob("*.png"):
        image = cv2.imread(str(file))
        cv2.imwrite(str(file), cv2.copyMakeBorder(image, 0, 0, 0, image.shape[1], cv2.BORDER_REPLICATE))
    edit_json(Path("wide/valid", ANNOTATIONS), lambda coco: [i.update(width=2 * i["width"]) for i in coco["images"]])
    done = detector.export(weights=learnt.weights, data="wide", out="m.onnx")
    assert done.faster_imgsz == (64, 128) and done.conf != load_checkpoint(learnt.weights).card.thresholds.overall
    header = OnnxEngine(Path("m.onnx"))._header
    assert (header.thresholds.overall, header.scores["ap"]) == (done.conf, done.ap_after)

    script = [sys.executable, ROOT / "benchmarks/plain_client.py", "m.onnx", "wide/valid"]
    client = json.loads(run(script).stdout)
    assert client["ap"] == pytest.approx(done.ap_after, abs=0.002) and client["conf"] == pytest.approx(
        done.conf, abs=1e-3
    )


def test_val_finds_the_data_of_a_run(cli, learnt):
    assert cli("val", "--weights", learnt.onnx, "--json").json["images"] == 32
    assert cli("val", "--weights", shutil.copy(learnt.onnx, ".")).refused("--data is required")
    Path("run.json").write_text(json.dumps({"settings": {"data": "gone"}}))
    assert cli("val", "--weights", "best.onnx").refused("gone", "no longer there")


def test_threads(learnt):
    assert (
        detector.load(learnt.onnx, threads=3)._pipeline.engine._session.get_session_options().intra_op_num_threads == 3
    )
    model, seen = detector.load(learnt.weights, threads=2), []
    model.module.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    model.predict(np.zeros((32, 32, 3), np.uint8))
    assert seen == [2] and torch.get_num_threads() == 1
