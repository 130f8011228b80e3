"""Decoded training images, within a budget. A cache changes the time that a sample takes, never its bytes."""

import mmap
import threading
from collections import OrderedDict

import cv2
import numpy as np

from detector.data.records import Images
from detector.ops.letterbox import fitted

RECENT = 32


class _Recent(threading.local):
    def __init__(self) -> None:
        self.images: OrderedDict[int, np.ndarray] = OrderedDict()


class ImageCache:
    """Images scaled to fit a square of `side`.

    As many as fit the budget stay in one anonymous mapping, which all workers fill and read together, be they forked
    processes or threads. Of the rest, each worker keeps the last few, which is enough for mosaics drawn from a pool of
    neighbours.
    """

    def __init__(self, images: Images, side: int, budget: int) -> None:
        self.images, self.side = images, side
        self.shapes = np.array([fitted(size, (side, side)) for size in images.sizes.tolist()]).reshape(-1, 2)
        self.starts = np.concatenate([[0], np.cumsum(self.shapes.prod(1) * 3)])
        self.held = int(np.searchsorted(self.starts, budget, side="right")) - 1
        memory = np.frombuffer(mmap.mmap(-1, int(self.starts[self.held]) + self.held + 1), np.uint8)
        self.pixels, self.filled = np.split(memory, [self.starts[self.held]])
        self.recent = _Recent()

    def __getitem__(self, index: int) -> np.ndarray:
        if index < self.held:
            image = self.pixels[self.starts[index] : self.starts[index + 1]].reshape(*self.shapes[index], 3)
            if not self.filled[index]:
                image[:] = self._decode(index)
                self.filled[index] = 1
            return image
        recent = self.recent.images
        recent[index] = recent.pop(index) if index in recent else self._decode(index)
        if len(recent) > RECENT:
            recent.popitem(last=False)
        return recent[index]

    def _decode(self, index: int) -> np.ndarray:
        return cv2.resize(self.images.read(index), self.shapes[index, ::-1].tolist())
