"""Keep many tensors as views of one, so that a single operation updates them all."""

from collections.abc import Mapping

import torch
from torch import Tensor

_ALIGN = 16  # elements; GPU kernels are fastest on aligned addresses


class Flat:
    """Moves the tensors into `values`. They keep their identity, so their modules see every update."""

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self.tensors, self.starts = tensors, [0]
        self.channels_last = not all(tensor.is_contiguous() for tensor in tensors.values())
        for tensor in tensors.values():
            self.starts.append(self.starts[-1] + -(-tensor.numel() // _ALIGN) * _ALIGN)
        self.values = torch.zeros(self.starts[-1], device=device)
        for name, view in self.views(self.values).items():
            tensors[name].data = view.copy_(tensors[name].detach())

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each tensor's part of anything that is laid out like `values`. Each keeps the layout that it had."""
        views = {}
        for start, (name, tensor) in zip(self.starts, self.tensors.items(), strict=False):
            part, s = flat[start : start + tensor.numel()], tensor.shape
            views[name] = (
                part.view(s[0], *s[2:], s[1]).movedim(3, 1) if len(s) == 4 and self.channels_last else part.view(s)
            )
        return views
