import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import detector
from detector.config.card import Postprocess
from detector.inference.onnx_engine import OnnxEngine
from detector.inference.torch_engine import TorchEngine
from detector.media.images import read_image
from detector.ops.boxes import iou
from detector.postprocess import voting
from detector.postprocess.arrays import best_rows
from detector.postprocess.tensors import all_anchors, detections
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.support import NMS_FREE, QUICK


def plain_candidates(anchors, postprocess, labels=None):
    rows = []
    for *box, first, second, third in anchors:
        scores = [first, second, third]
        for label in range(3) if labels is None else labels:
            if postprocess.multi_label or label == np.argmax(scores):
                rows.append([*box, scores[label], label])
    return np.array(sorted(rows, key=lambda row: -row[4]))


def rivals(row, rows, postprocess):
    overlapping = iou(row[None, :4], rows[:, :4])[0] > postprocess.iou
    return rows[overlapping & (postprocess.agnostic | (rows[:, 5] == row[5]))]


def plain_nms(candidates, postprocess):
    kept = candidates[:0]
    for row in candidates[: max(10 * postprocess.max_det, postprocess.voters)]:
        if not len(rivals(row, kept, postprocess)):
            kept = np.vstack([kept, row])
    return kept[: postprocess.max_det]


def plain_voting(kept, candidates, postprocess):
    voted = kept.copy()
    for row in voted[: math.ceil(postprocess.voters / 8)]:
        near = rivals(row, candidates[: postprocess.voters], postprocess)
        voters = near[(row[4] / 4 <= near[:, 4]) & (near[:, 4] <= row[4])]
        if len(voters):
            row[:4] = np.average(voters[:, :4], axis=0, weights=voters[:, 4])
    return voted


def random_anchors(seed, images, count, spread):
    torch.manual_seed(seed)
    corners = spread * torch.rand(images, 2, count) - 10
    boxes = torch.cat([corners, corners + 20 + 10 * torch.rand(images, 2, count)], 1)
    return boxes, 2 * torch.randn(images, 3, count)


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, None),
        ({"multi_label": False}, None),
        ({"max_det": 7}, None),
        ({"max_det": 40}, None),
        ({"agnostic": True}, None),
        ({"max_det": 7}, [2]),
        ({"max_det": 7, "multi_label": False}, [0, 2]),
    ],
)
def test_nms_is_the_greedy_one_and_the_cap_follows_the_choice_of_classes(options, labels):
    boxes, logits = random_anchors(len(str(options)), images=2, count=150, spread=30)
    postprocess = Postprocess(**{"iou": 0.5, "voters": 0} | options)
    in_torch = detections(boxes, logits, postprocess, labels=labels).numpy()
    for torch_rows, anchors in zip(in_torch, all_anchors(boxes, logits).numpy(), strict=True):
        expected = plain_nms(plain_candidates(anchors, postprocess, labels), postprocess)
        for rows in (torch_rows, best_rows(anchors, postprocess, labels=labels)):
            assert rows.shape == (postprocess.max_det, 6)
            np.testing.assert_allclose(rows[rows[:, 4] > 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "conf"),
    [
        ({}, 0),
        ({}, 0.7),
        ({}, 1),
        ({"max_det": 7}, 0),
        ({"voters": 60}, 0),
        ({"agnostic": True, "multi_label": False}, 0),
    ],
)
def test_box_voting_is_the_weighted_mean_whatever_the_threshold_and_cap(monkeypatch, options, conf):
    monkeypatch.setattr(voting, "_BLOCK", 32)
    boxes, logits = random_anchors(len(str(options)), images=1, count=200, spread=50)
    postprocess = Postprocess(**{"nms": True, "iou": 0.5, "voters": 500} | options)
    (anchors,) = all_anchors(boxes, logits).numpy()
    candidates = plain_candidates(anchors, postprocess)
    kept = plain_nms(candidates, postprocess)
    expected = plain_voting(kept, candidates, postprocess)
    assert np.abs(expected - kept).max() > 1
    for rows in (detections(boxes, logits, postprocess, conf)[0].numpy(), best_rows(anchors, postprocess, conf)):
        np.testing.assert_allclose(rows[rows[:, 4] > 0], expected[expected[:, 4] >= conf], atol=1e-3)


def test_a_box_with_crossed_sides_neither_votes_nor_moves():
    rows = np.array([[10, 10, 20, 20, 0.9, 0], [90, 10, 50, 60, 0.8, 0]])
    np.testing.assert_allclose(voting.after_voting(rows, rows, Postprocess(**NMS_FREE)), rows)


@pytest.mark.parametrize("rect", [True, False])
def test_new_weights_vote_alike_in_pytorch_and_onnx(learnt, few, rect):
    def boxes(weights):
        predictions = detector.load(weights, rect=rect).predict(few / "valid", conf=0.5)
        return np.concatenate([prediction.boxes for prediction in predictions])

    stored = load_checkpoint(learnt.weights)
    save_checkpoint(Path("plain.safetensors"), replace(stored, card=stored.card.with_options(voters=0)))
    voted = boxes(learnt.weights)
    np.testing.assert_allclose(boxes(learnt.onnx), voted, atol=0.02)
    assert 0.2 < np.abs(voted - boxes("plain.safetensors")).max() < 10


@pytest.mark.parametrize(
    ("flags", "labels"), [({"iou": 0.9}, None), ({"agnostic": True}, None), ({"max_det": 900}, None), ({}, [1])]
)
def test_an_onnx_file_honours_what_its_own_tail_cannot(learnt, flags, labels):
    images = read_image(learnt.data / "valid/0002.png")[None, :128, :128]
    flags = flags | {"rect": False}
    (stored,), _ = OnnxEngine(learnt.onnx, rect=False)(images, 0)
    (rows,), _ = OnnxEngine(learnt.onnx, **flags)(images, 0, labels=labels)
    weights = TorchEngine(load_checkpoint(learnt.weights).with_flags(flags.items()), torch.device("cpu"))
    (expected,), _ = weights(images, 0, labels=labels)
    assert rows.shape != stored.shape or np.abs(rows[:20] - stored[:20]).max() > 1
    assert rows.shape == expected.shape
    np.testing.assert_allclose(rows[:20], expected[:20], atol=0.02)


def test_a_file_whose_tensors_were_renamed_runs_as_it_is_or_is_refused(cli, learnt, few):
    renamed = onnx.compose.add_prefix(onnx.load(learnt.onnx), "x", rename_inputs=False, rename_outputs=False)
    onnx.save(renamed, "renamed.onnx")
    image = few / "valid/0001.png"
    (prediction,) = detector.load("renamed.onnx").predict(image)
    assert prediction.detections == detector.load(learnt.onnx, rect=False).predict(image)[0].detections
    assert cli("predict", "--weights", "renamed.onnx", "--source", image, "--iou", 0.3).refused("Export it again")


def test_the_weights_store_the_choice_and_flags_override_it(cli, learnt, few):
    def detect(weights, **options):
        return detector.load(weights, **options).predict(few / "valid/0001.png", conf=0)[0].detections

    assert detect(learnt.weights) == detect(learnt.weights, nms=True) != detect(learnt.weights, nms=False)
    assert len(detect(learnt.weights, nms=False, max_det=500)) == 500 and len(detect(learnt.onnx, max_det=2)) == 2
    stored = detector.train(data=few, nms=False, max_det=7, **QUICK).last
    assert detect(stored) == detect(stored, nms=False) and len(detect(stored)) == 7
    assert cli("val", "--data", few, "--weights", learnt.onnx, "--nms", "false").refused("Export it again")
    assert detector.validate(data=few, weights=stored, max_det=7).max_det == 7
