"""Muon for the hidden weights and Adam for the rest, on flat tensors, with a step that the device can skip.

`torch.optim.Muon` takes no convolutions, works one matrix at a time, and uses bf16 even where that is emulated.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.config.recipe import Recipe
from detector.training.flat import Layout

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # from "Muon: An optimizer for hidden layers" (Jordan, 2024)
_BETAS = 0.9, 0.99


class _Bucket(NamedTuple):
    """Neighbouring weights of one shape, which are orthogonalised together."""

    span: slice
    members: int
    rows: int
    columns: int

    def of(self, flat: Tensor) -> Tensor:
        return flat[self.span].view(self.members, -1)[:, : self.rows * self.columns].unflatten(1, (self.rows, -1))


def orthogonalise(matrices: Tensor, iterations: int, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of [count, rows, columns] near to 1."""
    a, b, c = _NEWTON_SCHULZ
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    if dtype == torch.float32 and x.shape[2] > 2 * x.shape[1]:
        # The same iteration on the small Gram matrix, at half the arithmetic. bf16 is too coarse for it.
        gram, product = x @ x.mT, None
        for remaining in reversed(range(iterations)):
            factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            factor.diagonal(dim1=1, dim2=2).add_(a)
            product = factor if product is None else factor @ product
            if remaining:
                gram = factor @ gram @ factor
        x = x if product is None else product @ x
    else:
        for _ in range(iterations):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def _matrix_shape(name: str, weight: Tensor) -> tuple[int, int] | None:
    """None for what Adam trains: vectors, depthwise and very thin kernels, and the head's output layers."""
    output = name.startswith(("many.", "one.")) and not name.endswith("conv.weight")
    if weight.ndim not in (2, 4) or output or min(weight.shape[:2]) < 3:
        return None
    return weight.shape[0], weight[0].numel()


class Optimizer:
    """Takes over the model's trainable parameters. `shares` scales the rate of those that it names."""

    def __init__(self, model: nn.Module, recipe: Recipe, shares: Mapping[str, float], dtype: torch.dtype) -> None:
        self.recipe, self.dtype = recipe, torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        shapes = {name: _matrix_shape(name, weight) for name, weight in named.items()}
        self.names = sorted(named, key=lambda name: shapes[name] or (2**31, 0))
        self.parameters: list[Tensor] = [named[name] for name in self.names]
        self.layout = Layout(self.parameters)
        self.weights = self.layout.adopt(self.parameters, self.parameters[0].device)
        self.gradient = torch.zeros_like(self.weights)
        self._gradients = self.layout.views(self.gradient)

        self.buckets, position = [], 0
        for shape, group in itertools.groupby(self.names, shapes.get):
            if shape:
                count = len(list(group))
                span = slice(self.layout.starts[position], self.layout.starts[position + count])
                self.buckets.append(_Bucket(span, count, *shape))
                position += count
        self.hidden, self.rest = slice(self.layout.starts[position]), slice(self.layout.starts[position], None)

        self.rates = torch.zeros_like(self.weights)
        for name, rates in zip(self.names, self.layout.views(self.rates), strict=True):
            rates.fill_((recipe.lr if shapes[name] else recipe.adam_lr) * shares.get(name, 1.0))
        self.momentum = torch.zeros_like(self.weights)
        self.variance = torch.zeros_like(self.weights)
        self.count = self.weights.new_zeros(())  # of the steps that were taken

    def collect(self) -> Tensor:
        """Move the parameters' gradients into the flat one, and return that."""
        gradients = [p.grad if p.grad is not None else torch.zeros_like(p) for p in self.parameters]
        torch._foreach_copy_(self._gradients, gradients)
        for parameter in self.parameters:
            parameter.grad = None
        return self.gradient

    def step(self, rate: float, taken: Tensor) -> None:
        """Use up the flat gradient, which must be finite. Where `taken` is 0 and not 1, nothing changes."""
        recipe, update = self.recipe, self.gradient
        self.count += taken

        gradient, momentum = update[self.hidden], self.momentum[self.hidden]
        momentum.lerp_(gradient, (1 - recipe.momentum) * taken)
        gradient.lerp_(momentum, recipe.momentum)  # Nesterov's look ahead
        for bucket in self.buckets:
            matrices = bucket.of(update)
            matrices.copy_(orthogonalise(matrices, recipe.iterations, self.dtype))
            if bucket.rows > bucket.columns:
                matrices *= (bucket.rows / bucket.columns) ** 0.5
        gradient.add_(self.weights[self.hidden], alpha=recipe.weight_decay)

        gradient, mean, variance = update[self.rest], self.momentum[self.rest], self.variance[self.rest]
        mean.lerp_(gradient, (1 - _BETAS[0]) * taken)
        variance.lerp_(gradient.square(), (1 - _BETAS[1]) * taken)
        mean_bias, variance_bias = (1 - beta ** self.count.clamp(min=1) for beta in _BETAS)
        torch.div(mean / mean_bias, (variance / variance_bias).sqrt() + 1e-8, out=gradient)

        self.weights.addcmul_(update.mul_(taken), self.rates, value=-rate)
