"""Muon's Newton-Schulz iteration (Jordan, 2024), on many matrices of a flat tensor at once."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_COEFFICIENTS = 3.4445, -4.7750, 2.0315


class Matrix(NamedTuple):
    start: int  # in the flat tensor
    rows: int
    columns: int

    @property
    def gain(self) -> float:
        """Muon's factor for a tall matrix."""
        return max(self.rows / self.columns, 1) ** 0.5


def orthogonalise(matrices: Tensor, iterations: int, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of [count, rows, columns] near to 1."""
    a, b, c = _COEFFICIENTS
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    if dtype == torch.float32 and x.is_cpu and x.shape[2] > 2 * x.shape[1]:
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
            gram = torch.bmm(x, x.mT)
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class ExactBucket:
    """Neighbours of one shape. Nothing is copied or padded, which suits a CPU."""

    def __init__(self, members: Sequence[Matrix], stop: int) -> None:
        self.first, self.count, self.span = members[0], len(members), slice(members[0].start, stop)

    def orthogonalise(self, flat: Tensor, iterations: int, dtype: torch.dtype) -> None:
        _, rows, columns = self.first
        matrices = flat[self.span].view(self.count, -1)[:, : rows * columns].unflatten(1, (rows, -1))
        matrices.copy_(orthogonalise(matrices, iterations, dtype))
        if self.first.gain > 1:
            matrices *= self.first.gain


class PaddedBucket:
    """Similar shapes, padded with zeros, which the iteration leaves alone. On a GPU, launches cost more."""

    def __init__(self, members: Sequence[Matrix], device: torch.device) -> None:
        self.shape = len(members), *(max(sorted(own[1:])[side] for own in members) for side in (0, 1))
        places = torch.full(self.shape, -1)
        for padded, (start, rows, columns) in zip(places, members, strict=True):
            own = torch.arange(start, start + rows * columns).view(rows, columns)
            padded[: min(rows, columns), : max(rows, columns)] = own.T if rows > columns else own
        inside = (places.flatten() >= 0).nonzero()[:, 0]
        self.in_flat, self.in_padded = places.flatten()[inside].to(device), inside.to(device)
        self.gains = torch.tensor([own.gain for own in members]).view(-1, 1, 1).to(device)

    def orthogonalise(self, flat: Tensor, iterations: int, dtype: torch.dtype) -> None:
        padded = flat.new_zeros(self.shape).put_(self.in_padded, flat.take(self.in_flat))
        flat.put_(self.in_flat, (orthogonalise(padded, iterations, dtype) * self.gains).take(self.in_padded))


def make_buckets(matrices: Sequence[Matrix], stop: int, device: torch.device) -> list[ExactBucket] | list[PaddedBucket]:
    """`matrices` are sorted by shape, and `stop` is where the last one's space ends."""
    if device.type in ("cpu", "mps"):
        groups = [list(group) for _, group in itertools.groupby(matrices, lambda own: own[1:])]
        stops = [group[0].start for group in groups[1:]] + [stop]
        return [ExactBucket(group, end) for group, end in zip(groups, stops, strict=False)]
    similar = defaultdict(list)
    for matrix in matrices:
        short, long = sorted(matrix[1:])
        similar[math.ceil(math.log2(max(short, 64))), long > 4 * max(short, 128)].append(matrix)
    return [PaddedBucket(group, device) for group in similar.values()]
