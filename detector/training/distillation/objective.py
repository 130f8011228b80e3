"""The detection losses, and a loss that draws the network's maps towards a teacher's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.data.records import Split
from detector.data.sampling.loader import Batch
from detector.loss.criterion import Loss
from detector.model.detector import Detector
from detector.training.distillation.features import COMPONENTS, Features
from detector.training.distillation.targets import warp_targets
from detector.training.objective import Objective, Outputs

_BACKBONE = "p4", "p5"  # taught beside the maps that the head reads


class Distillation(Objective):
    def __init__(
        self,
        model: Detector,
        recipe: Recipe,
        kept_classes: Sequence[int],
        split: Split,
        features: Features,
        labelled: int,
    ) -> None:
        """The first `labelled` images of a batch have labels, and the rest only the teacher."""
        super().__init__(model, recipe, kept_classes, split)
        self.gain = recipe.teacher_gain
        self.features = features
        self.labelled = labelled
        for name, node in model.named_nodes.items():
            if name in (*_BACKBONE, *model.architecture.spec.head):
                self.auxiliary[name] = nn.Conv2d(node.block.channels, COMPONENTS, 1)

    def forward(self, images: Tensor) -> Outputs:
        maps = self.model.maps(images, self.clips)
        labelled_maps = [maps[name][: self.labelled] for name in self.model.architecture.spec.head]
        return Outputs(
            branches=self.model.head(labelled_maps),
            pretrained=self.predict_pretrained(images[: self.labelled]),
            projections=[projector(maps[name]) for name, projector in self.auxiliary.items()],
        )

    def losses(self, outputs: Outputs, batch: Batch) -> dict[str, Loss]:
        assert batch.placements is not None
        projections = outputs.projections
        finest_stride = batch.size[0] // max(x.shape[2] for x in projections)
        device = projections[0].device
        targets, on_image = warp_targets(self.features, batch.placements, batch.size, finest_stride, device)
        distance = torch.stack([_cosine_distance(x.float(), targets, on_image) for x in projections]).mean()
        return super().losses(outputs, batch) | {"teacher": Loss(distance, self.gain)}


def _cosine_distance(projection: Tensor, targets: Tensor, on_image: Tensor) -> Tensor:
    grid = projection.shape[2], projection.shape[3]
    targets = nn.functional.adaptive_avg_pool2d(targets, grid)
    weights = nn.functional.adaptive_avg_pool2d(on_image, grid)
    distances = 1 - nn.functional.cosine_similarity(projection, targets, dim=1)
    return (distances * weights[:, 0]).sum() / weights.sum().clamp(min=1)
