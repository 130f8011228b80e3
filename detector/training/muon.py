"""Muon's Newton-Schulz iteration (Jordan, 2024), on many matrices of a flat tensor at once."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_COEFFICIENTS = 3.4445, -4.7750, 2.0315


class Matrix(NamedTuple):
    start: int  # in the flat tensor
    rows: int
    columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def gain(self) -> float:
        """Muon's factor for a tall matrix."""
        return max(self.rows / self.columns, 1) ** 0.5


def stacked(flat: Tensor, neighbours: Sequence[Matrix]) -> Tensor:
    """A view of matrices of one shape, which lie evenly spaced, as [count, rows, columns]."""
    start, rows, columns = neighbours[0]
    spacing = neighbours[1].start - start if len(neighbours) > 1 else rows * columns
    return flat[start:].as_strided((len(neighbours), rows, columns), (spacing, columns, 1))


def orthogonalise(matrices: Tensor, iterations: int, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of [count, rows, columns] near to 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if tall else matrices
    wide = (wide / (wide.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    through_gram = dtype == torch.float32 and wide.is_cpu and wide.shape[2] > 2 * wide.shape[1]
    wide = _iterate_on_gram(wide, iterations) if through_gram else _iterate(wide, iterations)
    return wide.mT if tall else wide


def _iterate(x: Tensor, iterations: int) -> Tensor:
    a, b, c = _COEFFICIENTS
    for _ in range(iterations):
        gram = torch.bmm(x, x.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x


def _iterate_on_gram(x: Tensor, iterations: int) -> Tensor:
    """The same iteration on the small Gram matrix, at half the arithmetic. bf16 is too coarse for it."""
    a, b, c = _COEFFICIENTS
    gram = x @ x.mT
    product = None
    for remaining in reversed(range(iterations)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return x if product is None else product @ x


class ExactBucket:
    """Neighbours of one shape. Nothing is copied or padded, which suits a CPU."""

    def __init__(self, members: Sequence[Matrix]) -> None:
        self.members = members

    def orthogonalise(self, flat: Tensor, iterations: int, dtype: torch.dtype) -> None:
        matrices = stacked(flat, self.members)
        matrices.copy_(orthogonalise(matrices, iterations, dtype))
        if self.members[0].gain > 1:
            matrices *= self.members[0].gain


class PaddedBucket:
    """Similar shapes, padded with zeros, which the iteration leaves alone. On a GPU, launches cost more."""

    def __init__(self, members: Sequence[Matrix], device: torch.device) -> None:
        short_side = max(min(matrix.shape) for matrix in members)
        long_side = max(max(matrix.shape) for matrix in members)
        self.shape = len(members), short_side, long_side
        sources = torch.full(self.shape, -1)  # of each padded value, in the flat tensor
        for padded, (start, rows, columns) in zip(sources, members, strict=True):
            positions = torch.arange(start, start + rows * columns).view(rows, columns)
            wide = positions.T if rows > columns else positions
            padded[: wide.shape[0], : wide.shape[1]] = wide
        inside = (sources.flatten() >= 0).nonzero()[:, 0]
        self.in_flat = sources.flatten()[inside].to(device)
        self.in_padded = inside.to(device)
        self.gains = torch.tensor([matrix.gain for matrix in members]).view(-1, 1, 1).to(device)

    def orthogonalise(self, flat: Tensor, iterations: int, dtype: torch.dtype) -> None:
        padded = flat.new_zeros(self.shape).put_(self.in_padded, flat.take(self.in_flat))
        updates = orthogonalise(padded, iterations, dtype) * self.gains
        flat.put_(self.in_flat, updates.take(self.in_padded))


def make_buckets(matrices: Iterable[Matrix], device: torch.device) -> list[ExactBucket] | list[PaddedBucket]:
    """`matrices` are sorted by shape."""
    if device.type in ("cpu", "mps"):
        return [ExactBucket(list(group)) for _, group in itertools.groupby(matrices, lambda matrix: matrix.shape)]
    similar = defaultdict(list)
    for matrix in matrices:
        short_side, long_side = sorted(matrix.shape)
        size_class = math.ceil(math.log2(max(short_side, 64)))
        is_long = long_side > 4 * max(short_side, 128)
        similar[size_class, is_long].append(matrix)
    return [PaddedBucket(group, device) for group in similar.values()]
