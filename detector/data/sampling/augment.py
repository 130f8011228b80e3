"""Make training samples. A sample depends on the seed, the epoch and its index, and on nothing else."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from detector.config.recipe import Augmentation
from detector.data.records import Split
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.orientations import Orientations
from detector.ops.boxes import area, xywh_to_xyxy
from detector.preprocess.letterbox import GREY, input_shape

# Past this many images the cache cannot hold them all. Mosaic partners then come from the sample's neighbours in the
# epoch's order, which are decoded for their own samples anyway: one decode a sample in place of four.
POOLED_ABOVE = 2000
POOL = 16

_MOSAIC_PINS = (1, 1), (0, 1), (1, 0), (0, 0)  # the corners that meet
_OFF_CANVAS = -2.0, -2.0, -1.0, -1.0

Size = tuple[int, int]  # height, width


class Placements(NamedTuple):
    """Where a sample's images lie in it. In a batch, each array has the samples as its first axis."""

    images: np.ndarray  # [4]: each image's position in the split, or -1 where the sample has fewer
    extents: np.ndarray  # [4, 4]: the xyxy of each whole image, with x0 > x1 or y0 > y1 where it is mirrored
    transposed: np.ndarray  # whether the sample was transposed after that


class Sample(NamedTuple):
    image: np.ndarray  # [height, width, 3], RGB
    boxes: np.ndarray  # [objects, 4], xyxy in pixels
    labels: np.ndarray
    placements: Placements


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
        widths_and_heights = split.images.sizes[objects.images, ::-1]
        self.boxes = (xywh_to_xyxy(objects.xywh) / np.tile(widths_and_heights, 2)).clip(0, 1)
        self.labels = objects.labels
        self.starts = np.searchsorted(objects.images, np.arange(len(split) + 1))  # of each image's boxes
        self.count = len(split)
        self.cache = cache
        self.seed = seed
        self.orientations = Orientations(cache.shapes, stride)
        self._last_order = (-1, 0), np.arange(0)

    def order(self, epoch: int, group_size: int = 0) -> np.ndarray:
        """With a `group_size`, images of one orientation come that many in a row."""
        key, order = self._last_order  # read once, as another thread may be in another epoch
        if key != (epoch, group_size):
            random = np.random.default_rng([self.seed, epoch, 0])
            order = random.permutation(self.count)
            if group_size:
                order = self.orientations.group(order, group_size, random)
            self._last_order = (epoch, group_size), order
        return order

    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]:
        """One batch, in one shape."""
        size, group_size = self.batch_shape(epoch, indices, side, settings)
        return [self.draw(self.plan(epoch, index, size, settings, group_size), size) for index in indices]

    def batch_shape(self, epoch: int, indices: range, side: int, settings: Augmentation) -> tuple[Size, int]:
        """A batch's size, and the `group_size` of the order that it is drawn from."""
        if settings.mosaic or not settings.rect:
            return input_shape(side, settings.aspect, self.orientations.stride), 0
        group_size = len(indices)
        images = self.order(epoch, group_size)[np.array(indices) % self.count]
        return self.orientations.size(images, side), group_size

    def sample(self, epoch: int, index: int, side: int, settings: Augmentation) -> Sample:
        size = side, side
        return self.draw(self.plan(epoch, index, size, settings), size)

    def plan(self, epoch: int, index: int, size: Size, settings: Augmentation, group_size: int = 0) -> Plan:
        """An index past the last image wraps round, with augmentation of its own."""
        random = np.random.default_rng([self.seed, epoch, 1, index])
        width_and_height = np.array(size[::-1])
        is_mosaic, flipped = random.random(2) < (settings.mosaic, settings.flip)
        zoom = 1 + settings.zoom * random.uniform(-1, 1)
        centre = width_and_height * (0.5 + settings.shift * random.uniform(-1, 1, 2))
        colour_changes = random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness)
        if is_mosaic:
            positions = random.permutation([index, *self._partners(index, random)])
            pins = np.array(_MOSAIC_PINS)
            centre += width_and_height * zoom * random.uniform(-0.5, 0.5, 2)
        else:
            positions = np.array([index])
            pins = np.array([(0.5, 0.5)])
        upended, turned, clockwise = random.random(3) < (settings.flipud, settings.rotate90, 0.5)
        # A quarter turn is a mirroring and then a transposition.
        mirrored_in_x = flipped ^ (turned and not clockwise)
        mirrored_in_y = upended ^ (turned and clockwise)
        return Plan(
            images=self.order(epoch, group_size)[positions % self.count],
            pins=pins,
            centre=centre.round(),
            zoom=zoom,
            colour=_colour_matrix(*colour_changes),
            mirrored=(mirrored_in_x, mirrored_in_y),
            transposed=turned,
        )

    def _partners(self, index: int, random: np.random.Generator) -> np.ndarray:
        """The places in the epoch's order of a mosaic's three other images."""
        if self.count > POOLED_ABOVE:
            return index // POOL * POOL + random.integers(POOL, size=3)
        return random.integers(self.count, size=3)

    def draw(self, plan: Plan, size: Size) -> Sample:
        canvas = np.full((*size, 3), GREY, np.uint8)
        images = np.full(4, -1)
        extents = np.tile(_OFF_CANVAS, (4, 1))
        drawn = []
        for slot, (image, pin) in enumerate(zip(plan.images.tolist(), plan.pins, strict=True)):
            shape = self.cache.shapes[image, ::-1]
            scaled = np.maximum(np.round(shape * (plan.zoom * max(size) / shape.max())), 1)
            origin = np.floor(plan.centre - pin * scaled)
            images[slot] = image
            extents[slot] = *origin, *(origin + scaled)
            drawn.append(self._warp(canvas, image, origin, scaled, plan.colour))
        boxes, labels = (np.concatenate(parts) for parts in zip(*drawn, strict=True))

        for axis in np.flatnonzero(plan.mirrored).tolist():
            length = size[1 - axis]
            edges = [axis, axis + 2]
            cv2.flip(canvas, 1 - axis, canvas)
            boxes[:, edges] = length - boxes[:, edges[::-1]]
            extents[:, edges] = length - extents[:, edges]
        if plan.transposed:
            canvas = cv2.transpose(canvas)  # type: ignore[assignment]
            boxes = boxes[:, [1, 0, 3, 2]]
        placements = Placements(images=images, extents=extents.astype(np.float32), transposed=np.array(plan.transposed))
        return Sample(image=canvas, boxes=boxes.astype(np.float32), labels=labels, placements=placements)

    def _warp(
        self, canvas: np.ndarray, image: int, origin: np.ndarray, scaled: np.ndarray, colour: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Warp only the visible part of one image, straight into the canvas, and return its boxes and labels there."""
        limits = canvas.shape[1::-1]
        x0, y0 = np.clip(origin, 0, limits).astype(int).tolist()
        x1, y1 = np.clip(origin + scaled, 0, limits).astype(int).tolist()
        if x0 == x1 or y0 == y1:
            return self.boxes[:0], self.labels[:0]
        gain = scaled / self.cache.shapes[image, ::-1]
        offset = origin - (x0, y0) + (gain - 1) / 2  # OpenCV counts from pixel centres, and boxes from their edges
        matrix = np.array([[gain[0], 0, offset[0]], [0, gain[1], offset[1]]])
        visible = cv2.warpAffine(self.cache[image], matrix, (x1 - x0, y1 - y0), borderMode=cv2.BORDER_REPLICATE)
        canvas[y0:y1, x0:x1] = cv2.transform(visible, colour)

        rows = slice(self.starts[image], self.starts[image + 1])
        whole = self.boxes[rows] * np.tile(scaled, 2) + np.tile(origin, 2)
        cropped = whole.clip(0, limits * 2)
        shown = still_shown(cropped, whole)
        return cropped[shown], self.labels[rows][shown]


class WithUnlabelled:
    """Follows a batch's samples with as many again of the unlabelled images, which are numbered after the others."""

    def __init__(self, labelled: Sampler, split: Split, cache: ImageCache) -> None:
        no_boxes = replace(split, images=cache.images, objects=split.objects.take(slice(0)))
        self.labelled = labelled
        self.unlabelled = Sampler(no_boxes, cache, labelled.seed + 2**32)

    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]:
        samples = self.labelled.samples(epoch, indices, side, settings)
        size = samples[0].image.shape[:2]
        for index in indices:
            sample = self.unlabelled.draw(self.unlabelled.plan(epoch, index, size, settings), size)
            images = sample.placements.images
            images[images >= 0] += self.labelled.count
            samples.append(sample)
        return samples


def still_shown(cropped: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """A sliver that a crop left shows nothing of its object, but an object that is thin in itself stays."""
    cropped_sides = cropped[:, 2:] - cropped[:, :2]
    whole_sides = whole[:, 2:] - whole[:, :2]
    is_sliver = (cropped_sides <= np.minimum(2, whole_sides / 2)).any(1)
    return ~is_sliver & (area(cropped) > 0.1 * area(whole))


def _colour_matrix(hue: float, saturation: float, brightness: float) -> np.ndarray:
    """Turn about the grey axis, stretch away from it, and scale: one pass, with no conversion to HSV."""
    grey = np.full((3, 3), 1 / 3)
    around = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    angle = 2 * math.pi * hue
    chroma = math.cos(angle) * (np.eye(3) - grey) + math.sin(angle) * around
    return (1 + brightness) * (grey + (1 + saturation) * chroma)
