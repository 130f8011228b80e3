from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import detector
from detector.config.card import Postprocess
from detector.ops.boxes import iou
from detector.postprocess.arrays import best_rows
from detector.postprocess.candidates import candidate_count
from detector.postprocess.nms import nms_scores
from detector.postprocess.tensors import all_anchors, detections
from detector.postprocess.voting import voted_boxes
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.support import QUICK


def greedy_nms(anchors, postprocess):
    scores = anchors[:, 4:]
    pairs = [(a, c) for a in range(len(scores)) for c in range(3) if postprocess.multi_label or c == scores[a].argmax()]
    kept = []
    for anchor, label in sorted(pairs, key=lambda pair: -scores[pair])[: candidate_count(postprocess)]:
        rivals = np.array([row[:4] for row in kept if row[5] == label]).reshape(-1, 4)
        if not (iou(anchors[None, anchor, :4], rivals) > postprocess.iou).any():
            kept.append([*anchors[anchor, :4], scores[anchor, label], label])
    return np.array(kept[: postprocess.max_det])


@pytest.mark.parametrize(
    ("seed", "max_det", "multi_label"), [(0, 300, True), (1, 300, False), (2, 7, True), (3, 40, True)]
)
def test_nms_is_the_greedy_class_wise_one(seed, max_det, multi_label):
    torch.manual_seed(seed)
    corners = 30 * torch.rand(2, 2, 150) - 10
    boxes, logits = torch.cat([corners, corners + 20 + 10 * torch.rand(2, 2, 150)], 1), torch.randn(2, 3, 150)
    postprocess = Postprocess(nms=True, iou=0.5, multi_label=multi_label, max_det=max_det)
    for rows, anchors in zip(
        detections(boxes, logits, postprocess).numpy(), all_anchors(boxes, logits).numpy(), strict=True
    ):
        wanted = greedy_nms(anchors, postprocess)
        for found in (rows, best_rows(anchors, postprocess)):
            assert found.shape == (max_det, 6)
            np.testing.assert_allclose(found[found[:, 4] > 0], wanted, rtol=1e-5)


def plain_voting(anchors, postprocess):
    kept, everyone = (greedy_nms(anchors, own) for own in (postprocess, Postprocess(nms=True, iou=1.0, max_det=500)))
    for row in kept:
        near = everyone[iou(row[None, :4], everyone[:, :4])[0] > postprocess.iou]
        voters = np.array([own for own in near if own[5] == row[5] and row[4] / 4 <= own[4] <= row[4]])
        if len(voters):
            row[:4] = np.average(voters[:, :4], axis=0, weights=voters[:, 4])
    return kept


@pytest.mark.parametrize(("seed", "max_det", "conf"), [(0, 300, 0), (1, 300, 0.7), (2, 7, 0), (3, 300, 1)])
def test_box_voting_is_the_weighted_mean_whatever_the_threshold_and_cap(seed, max_det, conf):
    torch.manual_seed(seed)
    corners = 50 * torch.rand(1, 2, 200) - 10
    boxes, logits = torch.cat([corners, corners + 20 + 10 * torch.rand(1, 2, 200)], 1), 2 * torch.randn(1, 3, 200)
    postprocess, anchors = (
        Postprocess(nms=True, iou=0.5, max_det=max_det, voters=500),
        all_anchors(boxes, logits)[0].numpy(),
    )
    wanted = plain_voting(anchors, postprocess)
    assert np.abs(wanted - greedy_nms(anchors, postprocess)).max() > 1
    in_torch = detections(boxes, logits, postprocess, nms=partial(nms_scores, conf=conf))[0].numpy()
    for found in (in_torch, best_rows(anchors, postprocess, conf)):
        np.testing.assert_allclose(found[found[:, 4] > 0], wanted[wanted[:, 4] >= conf], atol=1e-3)


def test_a_box_with_crossed_sides_neither_votes_nor_moves():
    rows = np.array([[10, 10, 20, 20, 0.9, 0], [90, 10, 50, 60, 0.8, 0]])
    np.testing.assert_allclose(voted_boxes(rows, rows, 0.6), rows[:, :4])


@pytest.mark.parametrize("rect", [True, False])
def test_new_weights_vote_alike_in_pytorch_and_onnx(learnt, few, rect):
    def boxes(weights):
        found = detector.load(weights, rect=rect).predict(few / "valid", conf=0.5)
        return np.concatenate([own.boxes for own in found])

    stored = load_checkpoint(learnt.weights)
    save_checkpoint(Path("plain.safetensors"), replace(stored, card=stored.card.with_options(voters=0)))
    np.testing.assert_allclose(boxes(learnt.onnx), boxes(learnt.weights), atol=0.02)
    assert 0.2 < np.abs(boxes(learnt.weights) - boxes("plain.safetensors")).max() < 10


def test_the_weights_store_the_choice_and_flags_override_it(cli, learnt, few):
    def found(weights, **options):
        return detector.load(weights, **options).predict(few / "valid/0001.png", conf=0)[0].detections

    assert found(learnt.weights) == found(learnt.weights, nms=True) != found(learnt.weights, nms=False)
    assert len(found(learnt.weights, nms=False, max_det=500)) == 500 and len(found(learnt.onnx, max_det=2)) == 2
    stored = detector.train(data=few, nms=False, max_det=7, **QUICK).last
    assert found(stored) == found(stored, nms=False) and len(found(stored)) == 7
    assert detector.validate(data=few, weights=stored).max_det == 7
    assert cli("val", "--data", few, "--weights", learnt.onnx, "--nms", "false").refused("Export it again")
