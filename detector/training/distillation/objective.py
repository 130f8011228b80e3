"""The detection losses, and a loss that draws the network's maps towards a teacher's."""

from typing import Any

import torch
from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.data.sampling.loader import Batch
from detector.loss.criterion import Loss
from detector.model.detector import Detector
from detector.training.distillation.features import COMPONENTS, Features
from detector.training.distillation.targets import warp_targets
from detector.training.objective import Objective

_BACKBONE = "p4", "p5"  # taught beside the maps that the head reads


class Distillation(Objective):
    def __init__(self, model: Detector, recipe: Recipe, features: Features, labelled: int, seed: int) -> None:
        """The first `labelled` images of a batch have labels, and the rest only the teacher."""
        super().__init__(model, recipe)
        self.gain, self.features, self.labelled = recipe.teacher_gain, features, labelled
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for name, node in model.named_nodes.items():
                if name in (*_BACKBONE, *model.architecture.spec.head):
                    self.auxiliary[name] = nn.Conv2d(node.block.channels, COMPONENTS, 1)

    def forward(self, images: Tensor) -> Any:
        maps = self.model.maps(images, self.clips)
        branches = self.model.head([maps[name][: self.labelled] for name in self.model.architecture.spec.head])
        return branches, [projector(maps[name]) for name, projector in self.auxiliary.items()]

    def losses(self, outputs: Any, batch: Batch) -> dict[str, Loss]:
        branches, projections = outputs
        size = batch.images.shape[1], batch.images.shape[2]
        stride = size[0] // max(x.shape[2] for x in projections)
        targets, weights = warp_targets(self.features, batch.tiles, size, stride, projections[0].device)
        distance = torch.stack([_cosine_distance(x.float(), targets, weights) for x in projections]).mean()
        return super().losses(branches, batch) | {"teacher": Loss(distance, self.gain)}


def _cosine_distance(found: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    targets, weights = (
        nn.functional.adaptive_avg_pool2d(x, (found.shape[2], found.shape[3])) for x in (targets, weights)
    )
    distances = 1 - nn.functional.cosine_similarity(found, targets, dim=1)
    return (distances * weights[:, 0]).sum() / weights.sum().clamp(min=1)
