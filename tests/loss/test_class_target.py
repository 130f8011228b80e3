"""The class loss against PyTorch's binary cross-entropy."""

import pytest
import torch

from detector.config.recipe import Losses
from detector.loss.candidates import Targets
from detector.loss.criterion import Criterion
from detector.ops.anchors import Predictions


@pytest.mark.parametrize("power", [1, 1.5])
def test_the_target_is_the_iou_to_a_power(power):
    """One anchor predicts a box of 16 px in the middle of an object of 32 px, so its IoU is a quarter."""
    criterion = Criterion(Losses(class_gain=1, target_power=power), levels=(32,))
    predicted = Predictions(distances=torch.full((1, 1, 4), 0.25), logits=torch.tensor([[[0.3, -1.2]]]))
    targets = Targets(torch.tensor([[0.0, 0, 32, 32]]), torch.tensor([1]), torch.tensor([0]))
    found = criterion([predicted], targets, (32, 32))["many_class"].value
    scores = torch.tensor([0, 0.25**power])
    wanted = torch.nn.functional.binary_cross_entropy_with_logits(predicted.logits.flatten(), scores, reduction="sum")
    torch.testing.assert_close(found, wanted)
