"""Keep the classes that pretrained weights know, and that the new data has no boxes of.

Their objects may well be in the images, unlabelled, so they are among the `UnknownClasses`. Leaving them out of the
loss is not enough, as the features under them move and no image trains them. So they learn from a frozen copy of the
pretrained weights, as in Learning without Forgetting (Li and Hoiem, 2016).
"""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.loss.criterion import Loss
from detector.model.detector import Detector
from detector.model.memory import Memory
from detector.ops.anchors import Predictions


class Retention(nn.Module):
    classes: Tensor

    def __init__(self, model: Detector, classes: Sequence[int], recipe: Recipe) -> None:
        super().__init__()
        self.start = copy.deepcopy(model).requires_grad_(False)  # resume files have this name in their keys
        self.register_buffer("classes", torch.tensor(classes), persistent=False)
        self.recipe = recipe

    def train(self, mode: bool = True) -> Self:
        """The copy keeps its BatchNorm statistics."""
        return super().train(False)

    def forward(self, images: Tensor, memory: Memory) -> list[Predictions]:
        return self.start(images, memory)

    def loss(self, branches: Sequence[Predictions], pretrained: Sequence[Predictions], unknown: Tensor) -> Loss:
        """Scaled as the detection losses are: by their gains, and by the sum of the target scores.

        Where a kept class is not `unknown`, the image is a background, whatever the pretrained weights see in it.
        """
        may_be_there = unknown.index_select(2, self.classes)
        recipe = self.recipe
        branch_weights = 1 - recipe.one2one_weight, recipe.one2one_weight
        terms = []
        for weight, branch, target in zip(branch_weights, branches, pretrained, strict=False):
            logits = branch.logits.index_select(2, self.classes).float()
            target_scores = target.logits.index_select(2, self.classes).float().sigmoid() * may_be_there
            class_loss = nn.functional.binary_cross_entropy_with_logits(logits, target_scores, reduction="sum")
            # As a fraction of the box's size, this is near to 1 - IoU.
            box_errors = (branch.distances - target.distances).abs().sum(2) / target.distances.sum(2).clamp(min=1)
            box_loss = (box_errors * target_scores.amax(2)).sum()
            total = recipe.class_gain * class_loss + recipe.box_gain * box_loss
            terms.append(weight * total / target_scores.sum().clamp(min=1))
        return Loss(torch.stack(terms).sum(), 1.0)
