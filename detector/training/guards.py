"""What keeps a step that overflows from doing harm. torch's GradScaler would read each outcome on the host."""

import torch
from torch import Tensor, nn

from detector.training.flat import Flat


class LossScaler:
    """Only float16 needs its loss scaled: the scale halves on an overflow, and doubles in 1,000 good steps."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.needed = dtype == torch.float16
        self.scale = torch.full((), 1024.0 if self.needed else 1.0, device=device)

    def unscale_and_clip(self, gradient: Tensor, clip: float) -> Tensor:
        """In place. Returns whether the gradient was finite, and sets it to 0 if not."""
        norm = torch.dot(gradient, gradient).sqrt() / self.scale
        finite = norm.isfinite()  # the same on every rank, as the gradient is
        shortening = (clip / (norm + 1e-6)).clamp(max=1)
        gradient.mul_(shortening / self.scale).masked_fill_(~finite, 0)
        if self.needed:
            self.scale.mul_(torch.where(finite, 2 ** (1 / 1000), 0.5)).clamp_(1, 2**16)
        return finite


class RunningStatistics(Flat):
    """BatchNorm's means and variances. The forward pass changes them before anyone knows that the step is good."""

    def __init__(self, model: nn.Module, momentum: float, device: torch.device) -> None:
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = momentum
                if layer.weight is not None and not layer.weight.requires_grad:  # a frozen node keeps its statistics
                    layer.eval()
        changing: dict[str, Tensor] = {}
        for prefix, layer in model.named_modules():
            if layer.training:
                buffers = layer.named_buffers(prefix, recurse=False)
                changing |= {name: buffer for name, buffer in buffers if ".running_" in name}
        super().__init__(changing, device)

    def roll_back(self, before: Tensor, unless: Tensor) -> None:
        torch.where(unless & self.values.isfinite().all(), self.values, before, out=self.values)


class BufferSnapshot:
    """The buffers of a loss that has state, such as a running mean, as they were before a step."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.before = {name: buffer.detach().clone() for name, buffer in module.named_buffers()}

    def roll_back(self, unless: Tensor) -> None:
        # By name, as a module may assign a new tensor to a buffer.
        for name, buffer in self.module.named_buffers():
            if name in self.before:
                buffer.copy_(torch.where(unless, buffer, self.before[name]))
