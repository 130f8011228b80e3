"""Fit an image to the network's input. Boxes are xyxy in pixels; sizes are (height, width)."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from detector.errors import UserError

GREY = 114


class Placement(NamedTuple):
    """Where an image of `size` lies in its letterbox."""

    size: tuple[int, int]
    scaled: tuple[int, int]
    left: int
    top: int

    def to_input(self, boxes: np.ndarray) -> np.ndarray:
        return boxes * self._gain() + self._offset()

    def to_image(self, boxes: np.ndarray) -> np.ndarray:
        height, width = self.size
        return np.clip((boxes - self._offset()) / self._gain(), 0, [width, height] * 2)

    def _gain(self) -> np.ndarray:
        return np.array([self.scaled[1] / self.size[1], self.scaled[0] / self.size[0]] * 2)

    def _offset(self) -> np.ndarray:
        return np.array([self.left, self.top] * 2)


def fitted(size: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    """The largest size of the same shape that fits the frame."""
    gain = min(frame[0] / size[0], frame[1] / size[1])
    return max(round(size[0] * gain), 1), max(round(size[1] * gain), 1)


def letterbox(
    image: np.ndarray, frame: tuple[int, int], stride: int = 0, size: tuple[int, int] | None = None
) -> tuple[np.ndarray, Placement]:
    """Scale an image to fit the frame, and centre it on grey.

    With `stride`, the grey reaches only to the next multiple of it. `size` is that of an image that has been reduced.
    """
    size = size or (image.shape[0], image.shape[1])
    height, width = fitted(size, frame)
    if stride:
        frame = math.ceil(height / stride) * stride, math.ceil(width / stride) * stride
    top = (frame[0] - height) // 2
    left = (frame[1] - width) // 2
    canvas = np.full((*frame, 3), GREY, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    return canvas, Placement(size=size, scaled=(height, width), left=left, top=top)


def check_size(size: tuple[int, int], stride: int, min_strides: int = 1) -> None:
    """Refuse an input size that the network's stride does not divide, or that is under `min_strides` of them."""
    smallest = min_strides * stride
    for side in size:
        if side % stride or side < smallest:
            below = side // stride * stride
            nearest = sorted({max(below, smallest), max(below + stride, smallest)})
            raise UserError(
                f"--imgsz {side} does not fit the model's stride: it must be a multiple of {stride}, "
                f"and at least {smallest}. Use {' or '.join(map(str, nearest))}."
            )


def input_shape(side: int, aspect: float, stride: int) -> tuple[int, int]:
    """The height and width that hold an image of this longer side, and of this height over width."""
    cells = math.ceil(min(aspect, 1 / aspect) * side / stride - 1e-6)
    shorter = min(cells * stride, side)
    return (shorter, side) if aspect < 1 else (side, shorter)
