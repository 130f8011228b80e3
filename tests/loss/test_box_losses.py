"""Each box loss against its paper's formula, one pair of boxes at a time."""

import math

import pytest
import torch

import detector
from detector.config.recipe import Losses
from detector.loss.criterion import Criterion
from detector.loss.iou import BOX_LOSSES, make_box_loss
from tests.loss.test_against_ultralytics import LEVELS, SIZE, scene


def formulas(predicted, target, mean_loss):
    x0, y0, x1, y1 = predicted
    u0, v0, u1, v1 = target
    w, h, tw, th = x1 - x0, y1 - y0, u1 - u0, v1 - v0
    shared = max(min(x1, u1) - max(x0, u0), 0) * max(min(y1, v1) - max(y0, v0), 0)
    union = w * h + tw * th - shared
    loss = 1 - shared / union
    cw, ch = max(x1, u1) - min(x0, u0), max(y1, v1) - min(y0, v0)
    dx, dy = (x0 + x1 - u0 - u1) / 2, (y0 + y1 - v0 - v1) / 2
    distance = (dx**2 + dy**2) / (cw**2 + ch**2)
    aspect = 4 / math.pi**2 * (math.atan(tw / th) - math.atan(w / h)) ** 2
    angle = 1 - 2 * math.sin(math.asin(abs(dy) / math.hypot(dx, dy)) - math.pi / 4) ** 2
    siou_distance = sum(1 - math.exp(-(2 - angle) * share**2) for share in (dx / cw, dy / ch))
    siou_shape = sum((1 - math.exp(-abs(a - b) / max(a, b))) ** 4 for a, b in ((w, tw), (h, th)))
    beta = loss / mean_loss
    return {
        "iou": loss,
        "giou": loss + (cw * ch - union) / (cw * ch),
        "diou": loss + distance,
        "ciou": loss + distance + aspect**2 / (loss + aspect),
        "eiou": loss + distance + (w - tw) ** 2 / cw**2 + (h - th) ** 2 / ch**2,
        "siou": loss + (siou_distance + siou_shape) / 2,
        "wiou": beta / (3 * 1.9 ** (beta - 3)) * math.exp(distance) * loss,
        "nwd": 1 - math.exp(-math.hypot(dx, dy, (w - tw) / 2, (h - th) / 2) / 12.8),
    }


@pytest.mark.parametrize("name", list(BOX_LOSSES))
def test_a_loss_is_its_formula(name):
    corners = 30 * torch.rand(2, 200, 2).double()
    predicted, target = torch.cat([corners, corners + 2 + 40 * torch.rand_like(corners)], 2)
    pairs = list(zip(predicted.tolist(), target.tolist(), strict=True))
    running_mean = 0.99 + 0.01 * sum(formulas(*pair, 1)["iou"] for pair in pairs) / len(pairs)
    expected = [formulas(*pair, running_mean)[name] for pair in pairs]
    assert make_box_loss(name)(predicted.float(), target.float()).tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", list(BOX_LOSSES))
def test_a_loss_has_a_finite_gradient_on_crossed_boxes_equal_boxes_and_none(name):
    for count in (0, 40):
        predictions, targets = scene(count, count)
        loss = Criterion(Losses(box_loss=name), LEVELS)([predictions] * 2, targets, SIZE)["many_box"].value
        (gradient,) = torch.autograd.grad(loss, predictions.distances)
        assert gradient.isfinite().all()
        assert bool(gradient.any()) == bool(count)
    exact = targets.boxes.clone().requires_grad_()
    assert torch.autograd.grad(make_box_loss(name)(exact, targets.boxes).sum(), exact)[0].isfinite().all()


def test_a_module_sees_only_matched_boxes_and_each_run_gets_its_own(monkeypatch):
    class Recording(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("worst", torch.zeros(()))

        def forward(self, predicted, target):
            self.worst.copy_(make_box_loss("iou")(predicted, target).max().detach())
            return make_box_loss("ciou")(predicted, target)

    monkeypatch.setitem(BOX_LOSSES, "recording", Recording)
    predictions, targets = scene(4, 40)
    criterion = Criterion(Losses(box_loss="recording"), LEVELS)
    losses = criterion([predictions] * 2, targets, SIZE)
    torch.testing.assert_close(losses, Criterion(Losses(), LEVELS)([predictions] * 2, targets, SIZE))
    assert 0 < criterion.state_dict()["box_loss.worst"] < 1
    assert Criterion(Losses(box_loss="recording"), LEVELS).state_dict()["box_loss.worst"] == 0
    with pytest.raises(detector.UserError, match="Register its class"):
        detector.register_box_loss("shared")(Recording())
