"""Keep many tensors as views of one, so that a single operation updates them all."""

from collections.abc import Sequence

import torch
from torch import Tensor

_ALIGN = 16  # elements; GPU kernels are fastest on aligned addresses


class Layout:
    """Where each tensor lies in a flat one. Convolution weights lie channels-last."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.shapes = [tensor.shape for tensor in tensors]
        self.starts = [0]
        for shape in self.shapes:
            self.starts.append(self.starts[-1] + -(-shape.numel() // _ALIGN) * _ALIGN)

    def views(self, flat: Tensor) -> list[Tensor]:
        views = []
        for start, shape in zip(self.starts, self.shapes, strict=False):
            part = flat[start : start + shape.numel()]
            views.append(
                part.view(shape[0], *shape[2:], shape[1]).movedim(3, 1) if len(shape) == 4 else part.view(shape)
            )
        return views

    def adopt(self, tensors: Sequence[Tensor], device: torch.device) -> Tensor:
        """Move the tensors into a new flat one. They keep their identity, so their modules see every update."""
        flat = torch.zeros(self.starts[-1], device=device)
        for tensor, view in zip(tensors, self.views(flat), strict=True):
            tensor.data = view.copy_(tensor.detach())
        return flat
