"""Keep many tensors as views of one, so that a single operation updates them all."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

_ALIGN = 16  # elements; GPU kernels are fastest on aligned addresses


class Flat:
    """Moves the tensors into `values`. They keep their identity, so their modules see every update."""

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self.tensors = tensors
        self.channels_last = not all(tensor.is_contiguous() for tensor in tensors.values())
        self.starts = [0]
        for tensor in tensors.values():
            self.starts.append(self.starts[-1] + math.ceil(tensor.numel() / _ALIGN) * _ALIGN)
        self.values = torch.zeros(self.starts[-1], device=device)
        for name, view in self.views(self.values).items():
            tensors[name].data = view.copy_(tensors[name].detach())

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each tensor's part of anything that is laid out like `values`. Each keeps the layout that it had."""
        views = {}
        for start, (name, tensor) in zip(self.starts, self.tensors.items(), strict=False):
            part = flat[start : start + tensor.numel()]
            if tensor.ndim == 4 and self.channels_last:
                outputs, inputs, height, width = tensor.shape
                views[name] = part.view(outputs, height, width, inputs).movedim(3, 1)
            else:
                views[name] = part.view(tensor.shape)
        return views
