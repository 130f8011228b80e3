"""What a step minimises. Another way of training is another objective, with no change to the step or the loop."""

from typing import Any

from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.data.sampling.loader import Batch
from detector.loss.candidates import Targets
from detector.loss.criterion import Criterion, Loss
from detector.model.detector import Detector
from detector.model.memory import Clips


class Objective(nn.Module):
    """The detection losses. `forward` is what runs under autocast, DDP and torch.compile."""

    def __init__(self, model: Detector, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.criterion = model, Criterion(recipe, model.levels)
        self.clips = Clips(recipe.clip_frames)
        self.auxiliary = nn.ModuleDict()  # layers that train with the model, and are no part of its weights

    def forward(self, images: Tensor) -> Any:
        return self.model(images, self.clips)

    def losses(self, outputs: Any, batch: Batch) -> dict[str, Loss]:
        size = batch.images.shape[1], batch.images.shape[2]
        return self.criterion(outputs, Targets(batch.boxes, batch.labels, batch.batch_idx), size)

    def trained(self) -> dict[str, nn.Parameter]:
        """Every parameter, by the name that it has in a resume file."""
        return dict(self.model.named_parameters()) | dict(self.auxiliary.named_parameters("auxiliary"))
