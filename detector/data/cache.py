"""Decoded training images, within a budget. A cache changes the time that a sample takes, never its bytes."""

import mmap
from collections import OrderedDict
from typing import Any

import cv2
import numpy as np

from detector.data.records import Images
from detector.ops.letterbox import fitted

RECENT = 32


class ImageCache:
    """Images scaled to fit a square of `side`.

    As many as fit the budget stay in one anonymous mapping, which forked workers fill and read together. Of the rest,
    each process keeps the last few, which is enough for mosaics drawn from a pool of neighbours.
    """

    def __init__(self, images: Images, side: int, budget: int, workers: int = 0) -> None:
        self.images, self.budget, self.workers = images, budget, workers
        self.shapes = np.array([fitted(size, (side, side)) for size in images.sizes.tolist()]).reshape(-1, 2)
        self.starts = np.concatenate([[0], np.cumsum(self.shapes.prod(1) * 3)])
        self._allocate(budget)

    def _allocate(self, budget: int) -> None:
        self.held = int(np.searchsorted(self.starts, budget, side="right")) - 1
        memory = np.frombuffer(mmap.mmap(-1, int(self.starts[self.held]) + self.held + 1), np.uint8)
        self.pixels, self.filled = np.split(memory, [self.starts[self.held]])
        self.recent: OrderedDict[int, np.ndarray] = OrderedDict()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("pixels", "filled", "recent")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker that was spawned, not forked, cannot share the mapping, so it takes its part of the budget."""
        vars(self).update(state)
        self._allocate(self.budget // max(self.workers, 1))

    def __getitem__(self, index: int) -> np.ndarray:
        if index < self.held:
            image = self.pixels[self.starts[index] : self.starts[index + 1]].reshape(*self.shapes[index], 3)
            if not self.filled[index]:
                image[:] = self._decode(index)
                self.filled[index] = 1
            return image
        self.recent[index] = self.recent.pop(index) if index in self.recent else self._decode(index)
        if len(self.recent) > RECENT:
            self.recent.popitem(last=False)
        return self.recent[index]

    def _decode(self, index: int) -> np.ndarray:
        return cv2.resize(self.images.read(index), self.shapes[index, ::-1].tolist())
