"""A frame memory trains on single frames first, and then on clips."""

from collections.abc import Container

from torch import nn

from detector.config.recipe import Recipe
from detector.model.attention.temporal import Temporal
from detector.model.memory import Clips, Stills
from detector.training.objective import Objective


class ClipSchedule:
    """A batch of clips shows too few scenes for BatchNorm, so it then keeps any statistics that it has learnt.

    Those of the temporal layers go on changing, as only clips show them motion.
    """

    def __init__(self, objective: Objective, recipe: Recipe, pretrained: Container[str]) -> None:
        self.objective = objective
        self.length = recipe.clip_frames
        self.still_steps = recipe.still_epochs * recipe.steps_per_epoch
        self.frozen: list[nn.Module] = []
        if temporal := objective.model.parameters_of(Temporal):
            for name, layer in objective.model.named_modules():
                weight = f"{name}.weight"
                has_learnt = recipe.still_epochs > 0 or weight in pretrained
                if isinstance(layer, nn.BatchNorm2d) and has_learnt and weight not in temporal:
                    self.frozen.append(layer)

    def begin_step(self, number: int) -> None:
        if number < self.still_steps:
            self.objective.clips = Stills(self.length)
            return
        self.objective.clips = Clips(self.length)
        for norm in self.frozen:
            norm.eval()
