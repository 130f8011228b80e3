"""The thresholds that training fits travel with the weights, and every way to predict uses them."""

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
from benchmarks.compare import CLASSES, make_world
from detector.config.card import Thresholds
from detector.evaluation.detections import Detections, join
from detector.evaluation.thresholds import fit_thresholds
from detector.inference.onnx_engine import OnnxEngine
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.support import ANNOTATIONS, ROOT, edit_json, flags, run


def test_training_stores_its_best_threshold_and_predict_uses_it(cli, learnt):
    scores = json.loads((learnt.out / "scores.json").read_text())
    thresholds = load_checkpoint(learnt.weights).card.thresholds
    at_threshold = detector.validate(weights=learnt.weights, conf=thresholds.overall)
    assert at_threshold.f1 == scores["best_f1"] and thresholds.overall != 0.25
    assert set(thresholds.by_class) == {row["name"] for row in scores["per_class"] if row["boxes"] >= 30}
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


def test_a_class_whose_scores_are_low_gets_a_lower_threshold():
    split, (detections, _) = make_world(0, 300)
    timid = detections._replace(scores=np.where(detections.labels == 1, detections.scores / 4, detections.scores))
    usual, fitted = (fit_thresholds(split, CLASSES, rows) for rows in (detections, timid))
    assert fitted.by_class["usual"] < 0.6 * usual.by_class["usual"]
    split, (detections, _) = make_world(0, 30)
    assert "rare" not in fit_thresholds(split, CLASSES, detections).by_class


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


def test_a_threshold_lies_in_the_gap_between_right_and_wrong_boxes_and_not_at_its_edge():
    split, (detections, _) = make_world(0, 50)
    right = Detections(
        split.objects.images, split.objects.xywh, np.full(len(detections.scores), 0.9), split.objects.labels
    )
    duplicates = right._replace(scores=right.scores / 9)
    thresholds = fit_thresholds(split, CLASSES, join([right, duplicates]))
    assert [thresholds.overall, *thresholds.by_class.values()] == pytest.approx([0.5] * 3)
