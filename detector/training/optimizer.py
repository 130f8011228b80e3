"""Muon for the hidden weights and Adam for the rest, on flat tensors, with a step that the device can skip.

`torch.optim.Muon` takes no convolutions, works one matrix at a time, and uses bf16 even where that is emulated.
"""

from collections.abc import Mapping, Set

import torch
from torch import Tensor, dtype

from detector.config.recipe import Recipe
from detector.training.flat import Flat
from detector.training.muon import Matrix, make_buckets

LrScales = Mapping[str, float]  # a factor on the learning rate, by parameter


def _matrix_shape(weight: Tensor) -> tuple[int, int] | None:
    """None for what is no matrix to Muon: vectors, and depthwise or very thin kernels."""
    return (weight.shape[0], weight[0].numel()) if weight.ndim in (2, 4) and min(weight.shape[:2]) >= 3 else None


class Optimizer:
    """Takes over the trainable parameters. Adam trains `outputs`, the head's last layers."""

    def __init__(
        self, parameters: Mapping[str, Tensor], recipe: Recipe, lr_scales: LrScales, outputs: Set[str], dtype: dtype
    ) -> None:
        self.recipe, self.dtype = recipe, torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        named = {name: weight for name, weight in parameters.items() if weight.requires_grad}
        shapes = {name: shape for name in named if name not in outputs and (shape := _matrix_shape(named[name]))}
        muon_names, self.adam_names = sorted(shapes, key=shapes.__getitem__), [n for n in named if n not in shapes]
        device = next(iter(parameters.values())).device
        self.weights = Flat({name: named[name] for name in muon_names + self.adam_names}, device)
        self.gradient, self.rates, self.momentum, self.variance = map(torch.zeros_like, [self.weights.values] * 4)
        self.count = self.gradient.new_zeros(())  # of the steps that were taken
        self._gradients = list(self.weights.views(self.gradient).values())
        for name, rates in self.weights.views(self.rates).items():
            rates.fill_((recipe.lr if name in shapes else recipe.adam_lr) * lr_scales.get(name, 1.0))

        starts, position = self.weights.starts, len(muon_names)
        matrices = [Matrix(start, *shapes[name]) for start, name in zip(starts, muon_names, strict=False)]
        self.buckets = make_buckets(matrices, starts[position], device)
        self.muon, self.adam = slice(starts[position]), slice(starts[position], None)

    def state(self) -> dict[str, dict[str, Tensor]]:
        variance = self.weights.views(self.variance)
        return {"momentum": self.weights.views(self.momentum), "variance": {n: variance[n] for n in self.adam_names}}

    def collect(self) -> Tensor:
        """Move the parameters' gradients into the flat one, and return that."""
        parameters = self.weights.tensors.values()
        torch._foreach_copy_(self._gradients, [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters])
        for parameter in parameters:
            parameter.grad = None
        return self.gradient

    def step(self, lr_factor: float, taken: Tensor) -> None:
        """Use up the flat gradient, which must be finite. Where `taken` is 0 and not 1, nothing changes."""
        recipe, update, weights, betas = self.recipe, self.gradient, self.weights.values, self.recipe.adam_betas
        self.count += taken

        gradient, momentum = update[self.muon], self.momentum[self.muon]
        momentum.lerp_(gradient, (1 - recipe.momentum) * taken)
        gradient.lerp_(momentum, recipe.momentum)  # Nesterov's look ahead
        for bucket in self.buckets:
            bucket.orthogonalise(update, recipe.muon_iterations, self.dtype)
        gradient.add_(weights[self.muon], alpha=recipe.weight_decay)

        gradient, mean, variance = update[self.adam], self.momentum[self.adam], self.variance[self.adam]
        mean.lerp_(gradient, (1 - betas[0]) * taken)
        variance.lerp_(gradient.square(), (1 - betas[1]) * taken)
        mean_bias, variance_bias = (1 - beta ** self.count.clamp(min=1) for beta in betas)
        torch.div(mean / mean_bias, (variance / variance_bias).sqrt() + 1e-8, out=gradient)

        weights.addcmul_(update.mul_(taken), self.rates, value=-lr_factor)
