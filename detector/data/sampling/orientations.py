"""Batch wide images with wide and tall with tall, so that a batch needs little padding and has one of three shapes."""

import numpy as np

from detector.preprocess.letterbox import input_shape

WIDE, SQUARE, TALL = range(3)
_NEARLY_SQUARE = 0.9  # the shorter side over the longer


class Orientations:
    def __init__(self, sizes: np.ndarray, stride: int) -> None:
        aspects = sizes[:, 0] / sizes[:, 1]  # height over width
        self.kinds = np.digitize(aspects, [_NEARLY_SQUARE, 1 / _NEARLY_SQUARE])
        self.stride = stride
        # Each kind's shorter side, over the longer. The few squarer images are cropped, as a zoom crops them.
        ratios = np.minimum(aspects, 1 / aspects)
        self.ratios = {kind: np.quantile(ratios[self.kinds == kind], 0.75) for kind in set(self.kinds.tolist())}

    def group(self, order: np.ndarray, group_size: int, random: np.random.Generator) -> np.ndarray:
        """The same images, in shuffled groups that are each of one kind as far as can be."""
        by_kind = order[np.argsort(self.kinds[order], kind="stable")]
        in_full_groups = len(order) // group_size * group_size
        groups = by_kind[:in_full_groups].reshape(-1, group_size)
        return np.concatenate([random.permutation(groups).ravel(), by_kind[in_full_groups:]])

    def size(self, images: np.ndarray, side: int) -> tuple[int, int]:
        """The height and width of a batch of these images."""
        kind, *other_kinds = set(self.kinds[images].tolist())
        if other_kinds or kind == SQUARE:
            return side, side
        return input_shape(side, self.ratios[kind] if kind == WIDE else 1 / self.ratios[kind], self.stride)
