"""Draw on RGB images."""

import colorsys
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from detector.runtime.files import write


def colour(label: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that neighbouring classes differ most."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.33 + label * 0.381966) % 1, 0.7, 1.0))


def draw_boxes(image: np.ndarray, boxes: np.ndarray, labels: Sequence[int], captions: Sequence[str]) -> np.ndarray:
    """A copy of the image with the boxes on it, the first on top."""
    canvas = np.array(image, order="C")
    longest = max(image.shape[:2])
    thickness, scale = max(round(longest / 400), 1), max(longest / 1500, 0.35)
    corners = np.nan_to_num(boxes).clip(0, longest).round().astype(int).tolist()
    for (x0, y0, x1, y1), label, caption in reversed(list(zip(corners, labels, captions, strict=True))):
        cv2.rectangle(canvas, (x0, y0), (x1, y1), colour(label), thickness)
        weight = max(thickness // 2, 1)
        (width, height), below = cv2.getTextSize(caption, cv2.FONT_HERSHEY_SIMPLEX, scale, weight)
        top = y0 - height - below if y0 >= height + below else y0
        left = max(min(x0, canvas.shape[1] - width), 0)
        cv2.rectangle(canvas, (left, top), (left + width, top + height + below), colour(label), cv2.FILLED)
        cv2.putText(
            canvas, caption, (left, top + height), cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), weight, cv2.LINE_AA
        )
    return canvas


def sheet(pictures: Sequence[np.ndarray], columns: int = 4, gap: int = 4) -> np.ndarray:
    """Lay pictures of one size out in rows."""
    columns = min(columns, len(pictures))
    height, width = (side + gap for side in pictures[0].shape[:2])
    canvas = np.full((math.ceil(len(pictures) / columns) * height - gap, columns * width - gap, 3), 255, np.uint8)
    for number, picture in enumerate(pictures):
        top, left = number // columns * height, number % columns * width
        canvas[top : top + height - gap, left : left + width - gap] = picture
    return canvas


def save_image(path: Path, image: np.ndarray) -> None:
    write(path, cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes())
