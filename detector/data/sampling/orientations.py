"""Batch wide images with wide and tall with tall, so that a batch needs little padding and has one of three shapes."""

import math

import numpy as np


class Orientations:
    def __init__(self, sizes: np.ndarray, stride: int) -> None:
        aspects = sizes[:, 0] / sizes[:, 1]
        self.kinds, self.stride = np.digitize(aspects, [0.9, 1 / 0.9]), stride  # wide, square, tall
        # Each kind's shorter side, as a share of the longer. The few squarer images are cropped, as a zoom crops them.
        shares = np.minimum(aspects, 1 / aspects)
        self.shares = {kind: np.quantile(shares[self.kinds == kind], 0.75) for kind in set(self.kinds.tolist())}

    def group(self, order: np.ndarray, batch: int, random: np.random.Generator) -> np.ndarray:
        """The same images, in shuffled batches that are each of one kind as far as can be."""
        by_kind, whole = order[np.argsort(self.kinds[order], kind="stable")], len(order) // batch * batch
        return np.concatenate([random.permutation(by_kind[:whole].reshape(-1, batch)).ravel(), by_kind[whole:]])

    def size(self, images: np.ndarray, side: int) -> tuple[int, int]:
        kind, *others = set(self.kinds[images].tolist())
        if others or kind == 1:
            return side, side
        shorter = min(math.ceil(self.shares[kind] * side / self.stride - 1e-6) * self.stride, side)
        return (shorter, side) if kind == 0 else (side, shorter)
