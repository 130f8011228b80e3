"""Make training samples. A sample depends on the seed, the epoch and its index, and on nothing else."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from detector.config.recipe import Augmentation
from detector.data.records import Split
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.orientations import Orientations
from detector.ops.boxes import area, xywh_to_xyxy
from detector.preprocess.letterbox import GREY

# Past this many images the cache cannot hold them all. Mosaic partners then come from the sample's neighbours in the
# epoch's order, which are decoded for their own samples anyway: one decode a sample in place of four.
POOLED_ABOVE, POOL = 2000, 16


Size = tuple[int, int]  # height, width


class Sample(NamedTuple):
    image: np.ndarray  # [height, width, 3], RGB
    boxes: np.ndarray  # [objects, 4], xyxy in pixels
    labels: np.ndarray
    # [4, 6]: each image's number or -1; its whole extent, with x0 > x1 where it is mirrored; and 1 if the sample was
    # transposed after that.
    tiles: np.ndarray


class Plan(NamedTuple):
    """A sample's random choices."""

    images: np.ndarray
    pins: np.ndarray  # [images, 2]: the point of each, in fractions, that lies on `centre`
    centre: np.ndarray
    zoom: float
    colour: np.ndarray
    mirrored: tuple[bool, bool]  # in x, and in y
    transposed: bool


class Sampler:
    def __init__(self, split: Split, cache: ImageCache, seed: int, stride: int = 32) -> None:
        objects = split.objects.take(split.objects.usable)
        self.boxes = (xywh_to_xyxy(objects.xywh) / np.tile(split.images.sizes[objects.images, ::-1], 2)).clip(0, 1)
        self.labels = objects.labels
        self.starts = np.searchsorted(objects.images, np.arange(len(split) + 1))
        self.count, self.cache, self.seed = len(split), cache, seed
        self.orientations = Orientations(cache.shapes, stride)
        self._order = (-1, 0), np.arange(0)

    def order(self, epoch: int, alike: int = 0) -> np.ndarray:
        """With `alike`, images of one orientation come that many in a row."""
        known = self._order  # read once, as another thread may be in another epoch
        if known[0] != (epoch, alike):
            random = np.random.default_rng([self.seed, epoch, 0])
            order = random.permutation(self.count)
            known = self._order = (epoch, alike), self.orientations.group(order, alike, random) if alike else order
        return known[1]

    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]:
        """One batch, in one shape."""
        alike = len(indices) if settings.rect and not settings.mosaic else 0
        size = self.size(epoch, indices, side, alike)
        return [self.draw(self.plan(epoch, index, size, settings, alike), size) for index in indices]

    def size(self, epoch: int, indices: range, side: int, alike: int) -> Size:
        images = self.order(epoch, alike)[np.array(indices) % self.count]
        return self.orientations.size(images, side) if alike else (side, side)

    def sample(self, epoch: int, index: int, side: int, settings: Augmentation) -> Sample:
        return self.draw(self.plan(epoch, index, (side, side), settings), (side, side))

    def plan(self, epoch: int, index: int, size: Size, settings: Augmentation, alike: int = 0) -> Plan:
        """An index past the last image wraps round, with augmentation of its own."""
        random = np.random.default_rng([self.seed, epoch, 1, index])
        joined, flipped = random.random(2) < (settings.mosaic, settings.flip)
        zoom = 1 + settings.zoom * random.uniform(-1, 1)
        centre = np.array(size[::-1]) * (0.5 + settings.shift * random.uniform(-1, 1, 2))
        colour = _colour_matrix(*(random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness)))
        positions, pins = np.array([index]), np.array([(0.5, 0.5)])
        if joined:
            first, span = (index // POOL * POOL, POOL) if self.count > POOLED_ABOVE else (0, self.count)
            positions = random.permutation([index, *(first + random.integers(span, size=3))])
            pins = np.array([(1, 1), (0, 1), (1, 0), (0, 0)])
            centre += np.array(size[::-1]) * zoom * random.uniform(-0.5, 0.5, 2)
        upended, turned, clockwise = random.random(3) < (settings.flipud, settings.rotate90, 0.5)
        # A quarter turn is a mirroring and then a transposition.
        mirrored = flipped ^ (turned and not clockwise), upended ^ (turned and clockwise)
        return Plan(
            self.order(epoch, alike)[positions % self.count], pins, centre.round(), zoom, colour, mirrored, turned
        )

    def draw(self, plan: Plan, size: Size) -> Sample:
        image, tiles, drawn = np.full((*size, 3), GREY, np.uint8), np.tile([-1.0, -2, -2, -1, -1, 0], (4, 1)), []
        for tile, index, pin in zip(tiles, plan.images.tolist(), plan.pins, strict=False):
            shape = self.cache.shapes[index, ::-1]
            extent = np.maximum(np.round(shape * (plan.zoom * max(size) / shape.max())), 1)
            origin = np.floor(plan.centre - pin * extent)
            tile[:] = index, *origin, *(origin + extent), plan.transposed
            drawn.append(self._warp(image, index, origin, extent, plan.colour))
        boxes, labels = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
        for axis in np.flatnonzero(plan.mirrored).tolist():
            cv2.flip(image, 1 - axis, image)
            boxes[:, [axis, axis + 2]] = size[1 - axis] - boxes[:, [axis + 2, axis]]
            tiles[:, [axis + 1, axis + 3]] = size[1 - axis] - tiles[:, [axis + 1, axis + 3]]
        if plan.transposed:
            image, boxes = cv2.transpose(image), boxes[:, [1, 0, 3, 2]]  # type: ignore[assignment]
        return Sample(image, boxes.astype(np.float32), labels, tiles.astype(np.float32))

    def _warp(
        self, canvas: np.ndarray, index: int, origin: np.ndarray, extent: np.ndarray, colour: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Warp only the visible part of one image, straight into the canvas, and return its boxes there."""
        limits = canvas.shape[1::-1]
        (x0, y0), (x1, y1) = (np.clip(corner, 0, limits).astype(int).tolist() for corner in (origin, origin + extent))
        if x0 == x1 or y0 == y1:
            return self.boxes[:0], self.labels[:0]
        gain = extent / self.cache.shapes[index, ::-1]
        offset = origin - (x0, y0) + (gain - 1) / 2  # OpenCV counts from pixel centres, and boxes from their edges
        matrix = np.array([[gain[0], 0, offset[0]], [0, gain[1], offset[1]]])
        part = cv2.warpAffine(self.cache[index], matrix, (x1 - x0, y1 - y0), borderMode=cv2.BORDER_REPLICATE)
        canvas[y0:y1, x0:x1] = cv2.transform(part, colour)

        rows = slice(self.starts[index], self.starts[index + 1])
        whole = self.boxes[rows] * np.tile(extent, 2) + np.tile(origin, 2)
        boxes = whole.clip(0, limits * 2)
        keep = still_shown(boxes, whole)
        return boxes[keep], self.labels[rows][keep]


def still_shown(cropped: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """A sliver that a crop left shows nothing of its object, but an object that is thin in itself stays."""
    sliver = cropped[:, 2:] - cropped[:, :2] <= np.minimum(2, (whole[:, 2:] - whole[:, :2]) / 2)
    return ~sliver.any(1) & (area(cropped) > 0.1 * area(whole))


def _colour_matrix(hue: float, saturation: float, brightness: float) -> np.ndarray:
    """Turn about the grey axis, stretch away from it, and scale: one pass, with no conversion to HSV."""
    grey = np.full((3, 3), 1 / 3)
    around = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    angle = 2 * math.pi * hue
    chroma = math.cos(angle) * (np.eye(3) - grey) + math.sin(angle) * around
    return (1 + brightness) * (grey + (1 + saturation) * chroma)
