"""Step as if the inputs of each pretrained convolution were white: uncorrelated, and of one variance.

Pretrained features are strongly correlated, across channels and between neighbouring pixels. So a plain step changes a
layer's output mostly along a few directions of its input, and learns slowly in all the others. With C the second
moments of what a kernel's row reads and P = C^(-1/2), a gradient G becomes the update optimiser(G P) P. C is measured
once, before the first step.
"""

import copy
import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from detector.model.layers import Conv
from detector.training.muon import Matrix, stacked

IMAGES = 32  # that the moments are measured on
DAMPING = 0.1  # of the mean eigenvalue, added to each so that a direction with no signal gets no huge step
_POSITIONS = 2000  # of a batch's map, that a 1x1 kernel's moments need
_WINDOWS = 12  # along each side of a map, that a depthwise kernel's need


def whitenable_layers(model: nn.Module) -> dict[str, Conv]:
    """The 1x1 and depthwise ones, by the name of their kernel. The C of a dense 3x3 would be 81 times as large."""
    layers = {f"{name}.conv.weight": layer for name, layer in model.named_modules() if isinstance(layer, Conv)}
    return {name: layer for name, layer in layers.items() if _is_pointwise(layer.conv) or _is_depthwise(layer.conv)}


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return conv.kernel_size == (1, 1) and conv.groups == 1


def _is_depthwise(conv: nn.Conv2d) -> bool:
    return conv.kernel_size != (1, 1) and conv.groups == conv.in_channels


def _positions(x: Tensor) -> Tensor:
    """[samples, channels]"""
    positions = x.movedim(1, -1).flatten(0, 2)
    return positions[:: max(len(positions) // _POSITIONS, 1)]


def _windows(conv: Any, x: Tensor) -> Tensor:
    """[samples, pixels of the kernel]. Every channel counts alike, whatever its scale."""
    root_mean_squares = x.square().mean((0, 2, 3), keepdim=True).sqrt()
    planes = (x / (root_mean_squares + 1e-3)).flatten(0, 1).unsqueeze(1)
    strides = [max(side // _WINDOWS, 1) for side in x.shape[2:]]
    windows = nn.functional.unfold(planes, conv.kernel_size, conv.dilation, conv.padding, (strides[0], strides[1]))
    return windows.mT.flatten(0, 1)


@torch.no_grad()
def second_moments(model: nn.Module, kernels: Iterable[str], inputs: Iterable[Tensor]) -> dict[str, Tensor]:
    """The C of each of those whitenable kernels, up to a factor. The model stays as it is."""
    moments: dict[str, Tensor] = {}

    def add(name: str, layer: Conv, inputs: tuple[Tensor, ...]) -> None:
        sample = _positions(inputs[0]) if _is_pointwise(layer.conv) else _windows(layer.conv, inputs[0])
        moments[name] = moments.get(name, 0) + sample.T @ sample / len(sample)

    measured = copy.deepcopy(model).eval()
    layers = whitenable_layers(measured)
    for name in kernels:
        layers[name].register_forward_pre_hook(partial(add, name))
    for images in inputs:
        measured(images)
    return moments


def inverse_root(moments: Tensor) -> Tensor:
    """Damped, and scaled to a determinant of 1, so that the learning rate keeps its meaning."""
    moments = moments.cpu()  # MPS has no eigendecomposition
    if not (moments.isfinite().all() and moments.trace() > 0):
        return torch.eye(len(moments))
    eigenvalues, eigenvectors = torch.linalg.eigh(moments / moments.diagonal().mean())
    gains = (eigenvalues + DAMPING).rsqrt()
    geometric_mean = gains.log().mean().exp()
    return (eigenvectors * (gains / geometric_mean)) @ eigenvectors.T


class Whitening:
    """The P of some of a flat tensor's matrices. Each starts as the identity."""

    def __init__(self, matrices: Mapping[str, Matrix], device: torch.device) -> None:
        """Neighbours of one shape must lie evenly spaced, as they are multiplied together."""
        self.factors: dict[str, Tensor] = {}  # views of the stacks, by the kernel's name
        self._stacks: list[tuple[list[Matrix], Tensor]] = []
        for (_, columns), group in itertools.groupby(matrices, lambda name: matrices[name].shape):
            names = list(group)
            stack = torch.eye(columns, device=device).repeat(len(names), 1, 1)
            self.factors |= zip(names, stack, strict=True)
            self._stacks.append(([matrices[name] for name in names], stack))

    def apply(self, flat: Tensor, dtype: torch.dtype = torch.float32) -> None:
        """Multiply each matrix by its P, in place."""
        for members, stack in self._stacks:
            matrices = stacked(flat, members)
            matrices.copy_(matrices.to(dtype) @ stack.to(dtype))
