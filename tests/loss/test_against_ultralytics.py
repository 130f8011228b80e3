"""The same predictions and boxes go to our assigner and loss, and to Ultralytics'."""

import pytest
import torch
from torchvision.ops import complete_box_iou_loss

from detector.config.recipe import Losses
from detector.loss.assigner import assign, candidate_iou
from detector.loss.candidates import Targets, find_candidates
from detector.loss.criterion import Criterion
from detector.loss.iou import ciou
from detector.ops.anchors import Predictions, decode, make_anchors

SIZE, LEVELS, BATCH, CLASSES = (96, 160), (8, 16, 32), 3, 5
ANCHORS = make_anchors(SIZE, LEVELS, torch.device("cpu"))
COUNT = ANCHORS.points.shape[1]


@pytest.fixture(scope="module")
def ultralytics_loss():
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo26n.yaml", nc=CLASSES, verbose=False)
    model.args = get_cfg()
    criterion = model.init_criterion()
    # Ultralytics fills an object's spare places with arbitrary anchors whose metric is 0. We claim none.
    for head in (criterion.one2many, criterion.one2one):
        pick = head.assigner.select_topk_candidates
        head.assigner.select_topk_candidates = lambda metric, pick=pick, **rest: pick(metric, **rest) * (metric > 0)
    return criterion


def scene(seed, count):
    """Crowded, with boxes from under one cell to most of the image. Image 1 has none."""
    torch.manual_seed(seed)
    limit = torch.tensor(SIZE[::-1]).float()
    centres, sides = torch.rand(count, 2) * limit, 3 + 90 * torch.rand(count, 2) ** 2
    boxes = torch.cat([(centres - sides / 2).clamp(min=0), (centres + sides / 2).minimum(limit)], 1)
    targets = Targets(boxes, torch.randint(CLASSES, (count,)), 2 * torch.randint(2, (count,)).sort().values)
    distances = torch.rand(BATCH, COUNT, 4) * 3 - 0.1
    logits = torch.randn(BATCH, COUNT, CLASSES) * 2 - 2
    return Predictions(distances.requires_grad_(), logits.requires_grad_()), targets


def their_loss(criterion, predictions, targets):
    boxes = targets.boxes / torch.tensor(SIZE[::-1] * 2)
    centred = torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)
    maps = [torch.zeros(BATCH, 1, SIZE[0] // stride, SIZE[1] // stride) for stride in LEVELS]
    given = {"boxes": predictions.distances.mT, "scores": predictions.logits.mT, "feats": maps}
    batch = {"batch_idx": targets.batch_idx.float(), "cls": targets.labels[:, None].float(), "bboxes": centred}
    return criterion.loss(given, batch)[0] / BATCH


@pytest.mark.parametrize(("seed", "count"), [(0, 0), (1, 1), (2, 5), (3, 20), (4, 40), (5, 80), (6, 80), (7, 200)])
@pytest.mark.parametrize("head", [0, 1])
@pytest.mark.parametrize("gains", [Losses(), Losses(class_gain=0.5, tal_beta=6)], ids=["ours", "theirs"])
def test_targets_losses_and_gradients_agree(ultralytics_loss, gains, head, seed, count):
    predictions, targets = scene(seed, count)
    criterion, seen = (ultralytics_loss.one2many, ultralytics_loss.one2one)[head], []
    criterion.hyp.cls, criterion.assigner.beta = gains.class_gain, gains.tal_beta
    with criterion.assigner.register_forward_hook(lambda *call: seen.append(call[2][2].clone())):
        theirs = their_loss(criterion, predictions, targets)
    losses = Criterion(gains, LEVELS)([predictions] * 2, targets, SIZE)
    ours = torch.stack([losses[f"{('many', 'one')[head]}_{name}"].value for name in ("box", "class", "l1")])

    candidates = find_candidates(targets, ANCHORS)
    boxes = decode(predictions.distances.mT, ANCHORS.points, ANCHORS.strides).transpose(0, 1).flatten(1)
    anchors, objects, soft = assign(
        candidate_iou(boxes, candidates),
        predictions.logits.flatten(0, 1),
        candidates,
        0.5,
        gains.tal_beta,
        (10, 7)[head],
        bool(head),
    )
    dense = torch.zeros(BATCH * COUNT, CLASSES).index_put((anchors, targets.labels[objects]), soft, True)
    torch.testing.assert_close(dense.view_as(seen[0]), seen[0].float(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)
    gradients = (torch.autograd.grad(loss.sum(), predictions[:2], materialize_grads=True) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_candidates_are_the_centres_inside_each_box(seed):
    _, targets = scene(seed, 30)
    targets = targets._replace(boxes=targets.boxes.round())  # puts edges exactly on cell centres
    middle = (targets.boxes[:, :2] + targets.boxes[:, 2:]) / 2
    reach = (targets.boxes[:, 2:] - targets.boxes[:, :2]).clamp(min=16) / 2
    objects, anchors = ((ANCHORS.points.T - middle[:, None]).abs() < reach[:, None]).all(2).nonzero().T
    found = find_candidates(targets, ANCHORS)
    assert torch.equal(found.objects, objects)
    assert torch.equal(found.anchors, anchors + targets.batch_idx[objects] * COUNT)


def test_ciou_agrees_with_torchvision():
    first, second = scene(0, 100)[1].boxes, scene(1, 100)[1].boxes
    torch.testing.assert_close(1 - ciou(first.T, second.T), complete_box_iou_loss(first, second))
