"""Make training samples. A sample depends on the seed, the epoch and its index, and on nothing else."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from detector.config.recipe import Augmentation
from detector.data.cache import ImageCache
from detector.data.records import Split
from detector.ops.boxes import area, xywh_to_xyxy
from detector.ops.letterbox import GREY

# Past this many images the cache cannot hold them all. Mosaic partners then come from the sample's neighbours in the
# epoch's order, which are decoded for their own samples anyway: one decode a sample in place of four.
POOLED_ABOVE, POOL = 2000, 16


class Sample(NamedTuple):
    image: np.ndarray  # [side, side, 3], RGB
    boxes: np.ndarray  # [objects, 4], xyxy in pixels
    labels: np.ndarray
    tiles: np.ndarray  # [4, 5]: each image's number or -1, and its whole extent, with x0 > x1 where it is mirrored


class Sampler:
    def __init__(self, split: Split, cache: ImageCache, seed: int) -> None:
        objects = split.objects.take(split.objects.usable)
        self.boxes = (xywh_to_xyxy(objects.xywh) / np.tile(split.images.sizes[objects.images, ::-1], 2)).clip(0, 1)
        self.labels = objects.labels
        self.starts = np.searchsorted(objects.images, np.arange(len(split) + 1))
        self.count, self.cache, self.seed = len(split), cache, seed
        self._order = -1, np.arange(0)

    def order(self, epoch: int) -> np.ndarray:
        known = self._order  # read once, as another thread may be in another epoch
        if known[0] != epoch:
            known = self._order = epoch, np.random.default_rng([self.seed, epoch, 0]).permutation(self.count)
        return known[1]

    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]:
        return [self.sample(epoch, index, side, settings) for index in indices]

    def sample(self, epoch: int, index: int, side: int, settings: Augmentation) -> Sample:
        """An index past the last image wraps round, with augmentation of its own."""
        random = np.random.default_rng([self.seed, epoch, 1, index])
        order = self.order(epoch)
        joined, flipped = random.random(2) < (settings.mosaic, settings.flip)
        zoom = 1 + settings.zoom * random.uniform(-1, 1)
        centre = side * (0.5 + settings.shift * random.uniform(-1, 1, 2))
        colour = _colour_matrix(*(random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness)))

        # A tile is an image and the point of it, in fractions, that lies on `centre`.
        tiles = [(order[index % self.count], (0.5, 0.5))]
        if joined:
            first, span = (index // POOL * POOL, POOL) if self.count > POOLED_ABOVE else (0, self.count)
            positions = random.permutation([index, *(first + random.integers(span, size=3))]) % self.count
            tiles = list(zip(order[positions], ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True))
            centre += side * zoom * random.uniform(-0.5, 0.5, 2)

        image = np.full((side, side, 3), GREY, np.uint8)
        placed = np.tile([-1.0, -2, -2, -1, -1], (4, 1))
        for row, (tile, pin) in zip(placed, tiles, strict=False):
            shape = self.cache.shapes[tile, ::-1]
            extent = np.maximum(np.round(shape * (zoom * side / shape.max())), 1)
            origin = np.floor(centre.round() - pin * extent)
            row[:] = tile, *origin, *(origin + extent)
        drawn = [self._draw(image, int(row[0]), row[1:3], row[3:] - row[1:3], colour) for row in placed[: len(tiles)]]
        boxes, labels = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
        if flipped:
            cv2.flip(image, 1, image)
            boxes[:, [0, 2]] = side - boxes[:, [2, 0]]
            placed[:, [1, 3]] = side - placed[:, [1, 3]]
        return Sample(image, boxes.astype(np.float32), labels, placed.astype(np.float32))

    def _draw(
        self, canvas: np.ndarray, index: int, origin: np.ndarray, extent: np.ndarray, colour: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Warp only the visible part of one image, straight into the canvas, and return its boxes there."""
        side, shape = len(canvas), self.cache.shapes[index, ::-1]
        (x0, y0), (x1, y1) = (np.clip(corner, 0, side).astype(int).tolist() for corner in (origin, origin + extent))
        if x0 == x1 or y0 == y1:
            return self.boxes[:0], self.labels[:0]
        gain = extent / shape
        offset = origin - (x0, y0) + (gain - 1) / 2  # OpenCV counts from pixel centres, and boxes from their edges
        matrix = np.array([[gain[0], 0, offset[0]], [0, gain[1], offset[1]]])
        part = cv2.warpAffine(self.cache[index], matrix, (x1 - x0, y1 - y0), borderMode=cv2.BORDER_REPLICATE)
        canvas[y0:y1, x0:x1] = cv2.transform(part, colour)

        rows = slice(self.starts[index], self.starts[index + 1])
        whole = self.boxes[rows] * np.tile(extent, 2) + np.tile(origin, 2)
        boxes = whole.clip(0, side)
        # A sliver that the crop left shows nothing of its object, but an object that is thin in itself stays.
        sliver = boxes[:, 2:] - boxes[:, :2] <= np.minimum(2, (whole[:, 2:] - whole[:, :2]) / 2)
        keep = ~sliver.any(1) & (area(boxes) > 0.1 * area(whole))
        return boxes[keep], self.labels[rows][keep]


def _colour_matrix(hue: float, saturation: float, brightness: float) -> np.ndarray:
    """Turn about the grey axis, stretch away from it, and scale: one pass, with no conversion to HSV."""
    grey = np.full((3, 3), 1 / 3)
    around = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    angle = 2 * math.pi * hue
    chroma = math.cos(angle) * (np.eye(3) - grey) + math.sin(angle) * around
    return (1 + brightness) * (grey + (1 + saturation) * chroma)
