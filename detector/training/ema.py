"""The exponential moving average (EMA) of the weights and BatchNorm statistics. It is what is validated and saved."""

import copy
from collections.abc import Sequence

from torch import Tensor

from detector.model.detector import Detector
from detector.training.flat import Flat


class EMA:
    def __init__(self, model: Detector, tracked: Sequence[Flat], span: float) -> None:
        self.live = model
        self.ema_model = copy.deepcopy(model)
        self.span = span
        self.averages = {flat: flat.values.clone() for flat in tracked}

    def update(self, steps: Tensor, taken: Tensor) -> None:
        """`taken` is 1, or 0 after a skipped step. The span starts short, so the first weights are soon forgotten."""
        weight = taken / (1 + steps / 4).clamp(max=self.span)
        for flat, average in self.averages.items():
            average.lerp_(flat.values, weight)

    def state(self) -> dict[str, Tensor]:
        views: dict[str, Tensor] = {}
        for flat, average in self.averages.items():
            views |= flat.views(average)
        return views

    def model(self) -> Detector:
        averages = self.state()  # which may hold auxiliary layers too
        tensors = {name: averages.get(name, live) for name, live in self.live.state_dict().items()}
        self.ema_model.load_state_dict(tensors)
        self.ema_model.head.share_boxes()
        return self.ema_model
