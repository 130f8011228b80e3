"""What a step minimises. Another way of training is another objective, with no change to the step or the loop."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.data.records import Split
from detector.data.sampling.loader import Batch
from detector.loss.candidates import Targets
from detector.loss.criterion import Criterion, Loss
from detector.model.detector import Detector
from detector.model.memory import Clips
from detector.ops.anchors import Predictions
from detector.training.retention import Retention
from detector.training.unknown_classes import UnknownClasses


class Outputs(NamedTuple):
    branches: Sequence[Predictions]  # one2many, then any one2one
    pretrained: Sequence[Predictions] = ()  # the same from the pretrained weights, where they have classes to keep
    projections: Sequence[Tensor] = ()  # the maps that are compared with a teacher's


class Objective(nn.Module):
    """The detection losses. `forward` is what runs under autocast, DDP and torch.compile."""

    def __init__(
        self, model: Detector, recipe: Recipe, kept_classes: Sequence[int] = (), split: Split | None = None
    ) -> None:
        """`kept_classes` are those that the model knows, and that have no boxes to train on.

        `split` has the images that the batches are made of, and says which classes are unknown in each.
        """
        super().__init__()
        self.model = model
        self.criterion = Criterion(recipe, model.levels)
        self.clips = Clips(recipe.clip_frames)
        self.auxiliary = nn.ModuleDict()  # layers that train with the model, and are no part of its weights
        self.retention = Retention(model, kept_classes, recipe) if kept_classes else None
        self.unknown_classes = UnknownClasses.of(kept_classes, split)

    def forward(self, images: Tensor) -> Outputs:
        return Outputs(branches=self.model(images, self.clips), pretrained=self.predict_pretrained(images))

    def predict_pretrained(self, images: Tensor) -> Sequence[Predictions]:
        return self.retention(images, self.clips) if self.retention else ()

    def losses(self, outputs: Outputs, batch: Batch) -> dict[str, Loss]:
        targets = Targets(batch.boxes, batch.labels, batch.batch_idx)
        if self.unknown_classes is None:
            return self.criterion(outputs.branches, targets, batch.size)
        logits = outputs.branches[0].logits
        anchors = self.criterion.anchors(batch.size, logits.device)
        unknown = self.unknown_classes.among(logits, anchors, batch.placements)
        kept = {"kept": self.retention.loss(outputs.branches, outputs.pretrained, unknown)} if self.retention else {}
        return self.criterion(outputs.branches, targets, batch.size, unknown) | kept

    def trained(self) -> dict[str, nn.Parameter]:
        """Every parameter that may train, by the name that it has in a resume file."""
        return {
            **dict(self.model.named_parameters()),
            **dict(self.auxiliary.named_parameters("auxiliary")),
            **dict(self.criterion.named_parameters("criterion")),
        }

    def state(self) -> dict[str, dict[str, Tensor]]:
        """What a resumed run needs beside the model, by group."""
        return {
            "auxiliary": self.auxiliary.state_dict(),
            "criterion": self.criterion.state_dict(),
            "retention": self.retention.state_dict() if self.retention else {},
        }
