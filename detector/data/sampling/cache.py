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


def cached_shapes(images: Images, side: int) -> np.ndarray:
    """[images, 2]: the height and width at which each is kept."""
    return np.array([fitted(size, (side, side)) for size in images.sizes.tolist()]).reshape(-1, 2)


class ImageCache:
    """Images scaled to fit a square of `side`.

    As many as fit the budget stay in one anonymous mapping, which all workers fill and read together, be they forked
    processes or threads. Of the rest, each worker keeps the last few, which is enough for mosaics drawn from a pool of
    neighbours.
    """

    def __init__(self, images: Images, side: int, budget: int, reduce_jpeg: bool = False) -> None:
        self.images = images
        self.min_side = side if reduce_jpeg else 0
        self.shapes = cached_shapes(images, side)
        self.starts = np.concatenate([[0], np.cumsum(self.shapes.prod(1) * 3)])
        self.capacity = int(np.searchsorted(self.starts, budget, side="right")) - 1  # the first images, that fit
        pixel_bytes = int(self.starts[self.capacity])
        memory = np.frombuffer(mmap.mmap(-1, pixel_bytes + self.capacity + 1), np.uint8)
        self.pixels = memory[:pixel_bytes]
        self.filled = memory[pixel_bytes:]
        self.recent = _Recent()

    def __getitem__(self, index: int) -> np.ndarray:
        if index < self.capacity:
            if not self.filled[index]:
                self._fill(index)
            return self._slot(index)
        recent = self.recent.images
        recent[index] = recent.pop(index) if index in recent else self._decode(index)
        if len(recent) > RECENT:
            recent.popitem(last=False)
        return recent[index]

    def _slot(self, index: int) -> np.ndarray:
        return self.pixels[self.starts[index] : self.starts[index + 1]].reshape(*self.shapes[index], 3)

    def _fill(self, index: int) -> None:
        """The tiles of one file are all filled from one decoding."""
        if not self.images.windows[index].any():
            self._store(index, self._decode(index))
            return
        whole = self.images.read_file(index)
        same_file = self.images.files[: self.capacity] == self.images.files[index]
        for tile in np.flatnonzero(same_file).tolist():
            self._store(tile, self._resized(self.images.crop(whole, tile), tile))

    def _store(self, index: int, pixels: np.ndarray) -> None:
        self._slot(index)[:] = pixels
        self.filled[index] = 1  # last, as another worker may be looking

    def _decode(self, index: int) -> np.ndarray:
        return self._resized(self.images.read(index, self.min_side), index)

    def _resized(self, pixels: np.ndarray, index: int) -> np.ndarray:
        return cv2.resize(pixels, self.shapes[index, ::-1].tolist())
