"""Decoded training images, within a budget. A cache changes the time that a sample takes, never its bytes."""

import mmap
import threading
from collections import OrderedDict

import cv2
import numpy as np

from detector.data.records import Images
from detector.preprocess.letterbox import fitted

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

    def __init__(self, images: Images, side: int, budget: int, reduce_jpeg: bool = False) -> None:
        self.images, self.least = images, side if reduce_jpeg else 0
        self.shapes = np.array([fitted(size, (side, side)) for size in images.sizes.tolist()]).reshape(-1, 2)
        self.starts = np.concatenate([[0], np.cumsum(self.shapes.prod(1) * 3)])
        self.held = int(np.searchsorted(self.starts, budget, side="right")) - 1
        memory = np.frombuffer(mmap.mmap(-1, int(self.starts[self.held]) + self.held + 1), np.uint8)
        self.pixels, self.filled = np.split(memory, [self.starts[self.held]])
        self.recent = _Recent()

    def __getitem__(self, index: int) -> np.ndarray:
        if index < self.held:
            if not self.filled[index]:
                self._fill(index)
            return self._place(index)
        recent = self.recent.images
        recent[index] = recent.pop(index) if index in recent else self._decode(index)
        if len(recent) > RECENT:
            recent.popitem(last=False)
        return recent[index]

    def _place(self, index: int) -> np.ndarray:
        return self.pixels[self.starts[index] : self.starts[index + 1]].reshape(*self.shapes[index], 3)

    def _fill(self, index: int) -> None:
        """The tiles of one file are all filled from one decoding."""
        if not self.images.windows[index].any():
            self._place(index)[:], self.filled[index] = self._decode(index), 1
            return
        pixels = self.images.read_file(index)
        for tile in np.flatnonzero(self.images.files[: self.held] == self.images.files[index]).tolist():
            self._place(tile)[:], self.filled[tile] = self._fitted(self.images.crop(pixels, tile), tile), 1

    def _decode(self, index: int) -> np.ndarray:
        return self._fitted(self.images.read(index, self.least), index)

    def _fitted(self, pixels: np.ndarray, index: int) -> np.ndarray:
        return cv2.resize(pixels, self.shapes[index, ::-1].tolist())
