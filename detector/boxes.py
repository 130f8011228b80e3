"""Boxes, classes and letterboxing, in NumPy. Boxes are corners x0, y0, x1, y1 in pixels; sizes are (height, width)."""

import unicodedata
from typing import NamedTuple

import cv2
import numpy as np

from detector.errors import UserError

GREY = 114
MAX_DETECTIONS = 300

Id = int | str


class Category(NamedTuple):
    """A class, with the id that its data set gave it."""

    id: Id
    name: str


def class_name(typed: str) -> str:
    """Classes are matched by name, so spacing and Unicode composition, which nobody can see, must not part them."""
    return " ".join(unicodedata.normalize("NFC", typed).split())


class Placement(NamedTuple):
    """Where an image of `size` lies in its letterbox."""

    size: tuple[int, int]
    scaled: tuple[int, int]
    left: int
    top: int

    def _map(self) -> tuple[np.ndarray, np.ndarray]:
        gain = [self.scaled[1] / self.size[1], self.scaled[0] / self.size[0]]
        return np.array(gain * 2), np.array([self.left, self.top] * 2)

    def to_input(self, boxes: np.ndarray) -> np.ndarray:
        gain, offset = self._map()
        return boxes * gain + offset

    def to_image(self, boxes: np.ndarray) -> np.ndarray:
        gain, offset = self._map()
        return np.clip((boxes - offset) / gain, 0, self.size[::-1] * 2)


def fitted(size: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    """The largest size of the same shape that fits the frame."""
    gain = min(frame[0] / size[0], frame[1] / size[1])
    return max(round(size[0] * gain), 1), max(round(size[1] * gain), 1)


def letterbox(image: np.ndarray, frame: tuple[int, int]) -> tuple[np.ndarray, Placement]:
    """Scale an image to fit the frame, and centre it on grey."""
    size = image.shape[0], image.shape[1]
    height, width = fitted(size, frame)
    top, left = (frame[0] - height) // 2, (frame[1] - width) // 2
    canvas = np.full((*frame, 3), GREY, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    return canvas, Placement(size, (height, width), left, top)


def check_size(size: tuple[int, int], stride: int, least: int = 1) -> None:
    """Refuse an input size that the network's stride does not divide, or that is under `least` strides."""
    for side in size:
        if side % stride or side < least * stride:
            nearest = sorted({max(side // stride + step, least) * stride for step in (0, 1)})
            raise UserError(
                f"--imgsz {side} does not fit the model's stride: it must be a multiple of {stride}, "
                f"and at least {least * stride}. Use {' or '.join(map(str, nearest))}."
            )


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def corners(xywh: np.ndarray) -> np.ndarray:
    return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], axis=1)


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each of `first` shares with each of `second`."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(0).prod(-1)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersection(first, second)
    return shared / np.maximum(area(first)[:, None] + area(second) - shared, 1e-12)
