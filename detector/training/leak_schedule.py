"""A ReLU network starts with leaky ReLUs, whose slope falls to 0. It learns sooner, and deploys as plain ReLU."""

import torch
from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.model.detector import Detector
from detector.model.layers import Conv, make_activation


class _ChangingLeakyReLU(nn.Module):
    """A compiler needs the slope as a tensor, or each new one is a new graph. Eager code is faster with a number."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.slope, self.slope_tensor = 0.0, torch.zeros((), device=device)

    def set_slope(self, slope: float) -> None:
        self.slope = slope
        self.slope_tensor.fill_(slope)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return torch.where(x > 0, x, x * self.slope_tensor)
        return nn.functional.leaky_relu(x, self.slope)


class LeakSchedule:
    def __init__(self, model: Detector, ema_model: Detector, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.ema_model, self.leaky = recipe, ema_model, _ChangingLeakyReLU(device)
        self.layers, self.ema_layers = _relu_layers(model), _relu_layers(ema_model)

    def begin_step(self, number: int) -> None:
        earlier, slope = self.leaky.slope, self.recipe.leak(number)
        if slope != earlier:
            self.leaky.set_slope(slope)
        if bool(slope) != bool(earlier):
            for layer in self.layers:
                layer.activation = self.leaky if slope else nn.ReLU()

    def end_epoch(self) -> None:
        """The EMA is validated and saved with the present slope, as its weights are of no use with another."""
        self.ema_model.architecture = self.ema_model.architecture.model_copy(update={"leak": self.leaky.slope})
        for layer in self.ema_layers:
            layer.activation = make_activation("relu", self.leaky.slope)


def _relu_layers(model: Detector) -> list[Conv]:
    return [layer for layer in model.modules() if isinstance(layer, Conv) and isinstance(layer.activation, nn.ReLU)]
