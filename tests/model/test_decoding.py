import numpy as np
import pytest
import torch

import detector
from detector.model.postprocess import all_anchors, detections
from detector.ops.boxes import iou
from detector.ops.decoding import Decoding, best_rows
from tests.support import QUICK


def greedy_nms(anchors, decoding):
    scores = anchors[:, 4:]
    pairs = [(a, c) for a in range(len(scores)) for c in range(3) if decoding.multi_label or c == scores[a].argmax()]
    kept = []
    for anchor, label in sorted(pairs, key=lambda pair: -scores[pair])[: decoding.candidates]:
        rivals = np.array([row[:4] for row in kept if row[5] == label]).reshape(-1, 4)
        if not (iou(anchors[None, anchor, :4], rivals) > decoding.iou).any():
            kept.append([*anchors[anchor, :4], scores[anchor, label], label])
    return np.array(kept[: decoding.max_det])


@pytest.mark.parametrize(
    ("seed", "max_det", "multi_label"), [(0, 300, True), (1, 300, False), (2, 7, True), (3, 40, True)]
)
def test_nms_is_the_greedy_class_wise_one(seed, max_det, multi_label):
    torch.manual_seed(seed)
    corners = 30 * torch.rand(2, 2, 150) - 10
    boxes, logits = torch.cat([corners, corners + 20 + 10 * torch.rand(2, 2, 150)], 1), torch.randn(2, 3, 150)
    decoding = Decoding(True, 0.5, multi_label, max_det)
    for rows, anchors in zip(
        detections(boxes, logits, decoding).numpy(), all_anchors(boxes, logits).numpy(), strict=True
    ):
        wanted = greedy_nms(anchors, decoding)
        for found in (rows, best_rows(anchors, decoding)):
            assert found.shape == (max_det, 6)
            np.testing.assert_allclose(found[found[:, 4] > 0], wanted, rtol=1e-5)


def test_the_weights_store_the_choice_and_flags_override_it(cli, learnt, few):
    def found(weights, **options):
        return detector.load(weights, **options).predict(few / "valid/0001.png", conf=0)[0].detections

    assert found(learnt.weights) == found(learnt.weights, nms=True) != found(learnt.weights, nms=False)
    assert len(found(learnt.weights, nms=False, max_det=500)) == 500 and len(found(learnt.onnx, max_det=2)) == 2
    stored = detector.train(data=few, nms=False, max_det=7, **QUICK).last
    assert found(stored) == found(stored, nms=False) and len(found(stored)) == 7
    assert detector.validate(data=few, weights=stored).max_det == 7
    assert cli("val", "--data", few, "--weights", learnt.onnx, "--nms", "false").refused("Export it again")
