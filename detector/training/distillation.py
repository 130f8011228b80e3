"""The detection losses, and a loss that draws the network's maps towards a teacher's."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.data.loader import Batch
from detector.distillation.features import COMPONENTS, Features
from detector.distillation.targets import warp_targets
from detector.loss.criterion import Loss
from detector.model.detector import Detector
from detector.training.objective import Objective

E = os.environ.get


class Distillation(Objective):
    def __init__(self, model: Detector, recipe: Recipe, features: Features, labelled: int, seed: int) -> None:
        """The first `labelled` images of a batch have labels, and the rest only the teacher."""
        super().__init__(model, recipe)
        self.recipe, self.features, self.labelled = recipe, features, labelled
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for name in E("NODES", "p4,p5,out3,out4,out5").split(","):
                c = model.named_nodes[name].block.channels
                h = int(E("HID", 0))
                self.auxiliary[name] = (
                    nn.Sequential(nn.Conv2d(c, h, 1), nn.SiLU(), nn.Conv2d(h, COMPONENTS, 1))
                    if h
                    else nn.Conv2d(c, COMPONENTS, 1)
                )

    def forward(self, images: Tensor) -> Any:
        maps = self.model.maps(images, self.clips)
        branches = self.model.head([maps[name][: self.labelled] for name in self.model.architecture.spec.head])
        return branches, [projector(maps[name]) for name, projector in self.auxiliary.items()]

    def losses(self, outputs: Any, batch: Batch, progress: float) -> dict[str, Loss]:
        branches, projections = outputs
        size = batch.images.shape[1], batch.images.shape[2]
        stride = size[0] // max(x.shape[2] for x in projections)
        targets, weights = warp_targets(self.features, batch.tiles, size, stride, projections[0].device)
        if fg := float(E("FG", 0)):
            cy, cx = ((torch.arange(s // stride) + 0.5) * stride for s in size)
            b, m = batch.boxes, 4
            inside = ((cy > b[:, 1:2] - m) & (cy < b[:, 3:4] + m))[:, :, None] * (
                (cx > b[:, 0:1] - m) & (cx < b[:, 2:3] + m)
            )[:, None]
            mask = (
                torch.zeros(len(weights), len(cy), len(cx))
                .index_add_(0, batch.batch_idx, inside.float())
                .clamp(max=1)[:, None]
            )
            weights = weights * (1 + fg * mask)
            targets = targets * (1 + fg * mask)
        distance = torch.stack([_cosine_distance(x.float(), targets, weights) for x in projections]).mean()
        gain = self.recipe.teacher_gain * (1 - progress * (1 - float(E("END", 1))))
        return super().losses(branches, batch, progress) | {"teacher": Loss(distance, gain)}


def _cosine_distance(found: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    targets, weights = (
        nn.functional.adaptive_avg_pool2d(x, (found.shape[2], found.shape[3])) for x in (targets, weights)
    )
    distances = 1 - nn.functional.cosine_similarity(found, targets, dim=1)
    return (distances * weights[:, 0]).sum() / weights.sum().clamp(min=1)
