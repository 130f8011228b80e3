"""Muon for the hidden weights and Adam for the rest, on flat tensors, with a step that the device can skip.

`torch.optim.Muon` takes no convolutions, works one matrix at a time, and uses bf16 even where that is emulated.
"""

from collections.abc import Mapping, Set

import torch
from torch import Tensor, dtype

from detector.config.recipe import Recipe
from detector.training.flat import Flat
from detector.training.muon import Matrix, make_buckets
from detector.training.whitening import Whitening, inverse_root

LrScales = Mapping[str, float]  # a factor on the learning rate, by parameter


def _suits_muon(weight: Tensor) -> bool:
    """Vectors do not, nor do depthwise or very thin kernels."""
    return weight.ndim in (2, 4) and min(weight.shape[:2]) >= 3


def _matrix_shape(weight: Tensor) -> tuple[int, int]:
    return weight.shape[0], weight[0].numel()


class Optimizer:
    """Takes over the trainable parameters. Adam trains `outputs`, the head's last layers.

    The steps of the `whitened` kernels are as any other's until `whiten` is called.
    """

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        recipe: Recipe,
        lr_scales: LrScales,
        outputs: Set[str],
        dtype: dtype,
        whitened: Set[str] = frozenset(),
    ) -> None:
        self.recipe = recipe
        self.dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        device = next(iter(parameters.values())).device
        trainable = {name: weight for name, weight in parameters.items() if weight.requires_grad}
        hidden = {name: weight for name, weight in trainable.items() if name not in outputs}
        shapes = {name: _matrix_shape(weight) for name, weight in hidden.items() if _suits_muon(weight)}
        muon_names = sorted(shapes, key=lambda name: (shapes[name], name in whitened))
        # Whitened kernels of one shape lie side by side in both parts.
        others = [name for name in trainable if name not in shapes]
        self.adam_names = sorted(others, key=lambda name: tuple(trainable[name].shape) if name in whitened else ())

        self.weights = Flat({name: trainable[name] for name in muon_names + self.adam_names}, device)
        self.gradient = torch.zeros_like(self.weights.values)
        self.momentum = torch.zeros_like(self.gradient)
        self.variance = torch.zeros_like(self.gradient)
        self.count = self.gradient.new_zeros(())  # of the steps that were taken
        self._gradients = list(self.weights.views(self.gradient).values())
        self.lrs = torch.zeros_like(self.gradient)
        for name, lrs in self.weights.views(self.lrs).items():
            peak_lr = recipe.lr if name in shapes else recipe.adam_lr
            lrs.fill_(peak_lr * lr_scales.get(name, 1.0))

        starts = self.weights.starts
        adam_start = starts[len(muon_names)]
        matrices = {
            name: Matrix(start, *_matrix_shape(weight))
            for start, (name, weight) in zip(starts, self.weights.tensors.items(), strict=False)
            if name in shapes or name in whitened
        }
        self.buckets = make_buckets([matrices[name] for name in muon_names], device)
        self._muon_whitening, self._adam_whitening = (
            Whitening({name: matrices[name] for name in names if name in whitened}, device)
            for names in (muon_names, self.adam_names)
        )
        self.whitening_factors = self._muon_whitening.factors | self._adam_whitening.factors
        self.muon = slice(adam_start)
        self.adam = slice(adam_start, None)

    def state(self) -> dict[str, dict[str, Tensor]]:
        variances = self.weights.views(self.variance)
        return {
            "momentum": self.weights.views(self.momentum),
            "variance": {name: variances[name] for name in self.adam_names},
            "whitening": self.whitening_factors,
        }

    def whiten(self, moments: Mapping[str, Tensor]) -> None:
        for name in self.whitening_factors.keys() & moments.keys():
            self.whitening_factors[name].copy_(inverse_root(moments[name]))

    def collect(self) -> Tensor:
        """Move the parameters' gradients into the flat one, and return that."""
        parameters = self.weights.tensors.values()
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in parameters]
        torch._foreach_copy_(self._gradients, gradients)
        for parameter in parameters:
            parameter.grad = None
        return self.gradient

    def step(self, lr_factor: float, taken: Tensor) -> None:
        """Use up the flat gradient, which must be finite. Where `taken` is 0 and not 1, nothing changes."""
        self.count += taken
        self._muon_update(taken)
        self._adam_update(taken)
        update = self.gradient.mul_(taken)
        self.weights.values.addcmul_(update, self.lrs, value=-lr_factor)

    def _muon_update(self, taken: Tensor) -> None:
        """Turn Muon's part of the gradient into its update, in place."""
        recipe = self.recipe
        gradient = self.gradient[self.muon]
        momentum = self.momentum[self.muon]
        momentum.lerp_(gradient, (1 - recipe.momentum) * taken)
        gradient.lerp_(momentum, recipe.momentum)  # Nesterov's look ahead
        self._muon_whitening.apply(self.gradient, self.dtype)
        for bucket in self.buckets:
            bucket.orthogonalise(self.gradient, recipe.muon_iterations, self.dtype)
        self._muon_whitening.apply(self.gradient, self.dtype)
        gradient.add_(self.weights.values[self.muon], alpha=recipe.weight_decay)

    def _adam_update(self, taken: Tensor) -> None:
        """Turn Adam's part of the gradient into its update, in place."""
        mean_decay, variance_decay = self.recipe.adam_betas
        self._adam_whitening.apply(self.gradient)
        gradient = self.gradient[self.adam]
        mean = self.momentum[self.adam].lerp_(gradient, (1 - mean_decay) * taken)
        variance = self.variance[self.adam].lerp_(gradient.square(), (1 - variance_decay) * taken)
        steps = self.count.clamp(min=1)
        unbiased_mean = mean / (1 - mean_decay**steps)
        unbiased_variance = variance / (1 - variance_decay**steps)
        torch.div(unbiased_mean, unbiased_variance.sqrt() + 1e-8, out=gradient)
        self._adam_whitening.apply(self.gradient)
