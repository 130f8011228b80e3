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
        self.objective, self.length = objective, recipe.clip_frames
        self.still_steps = recipe.still_epochs * recipe.steps_per_epoch
        temporal = objective.model.parameters_of(Temporal)
        norms = {f"{name}.weight": x for name, x in objective.model.named_modules() if isinstance(x, nn.BatchNorm2d)}
        learnt = (name for name in norms if recipe.still_epochs or name in pretrained)
        self.held = [norms[name] for name in learnt if temporal and name not in temporal]

    def begin_step(self, number: int) -> None:
        if number < self.still_steps:
            self.objective.clips = Stills(self.length)
            return
        self.objective.clips = Clips(self.length)
        for norm in self.held:
            norm.eval()
