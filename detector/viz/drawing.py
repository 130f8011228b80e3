"""Draw on RGB images."""

import colorsys
import functools
import math
import threading
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detector.errors import RunError
from detector.viz.fonts import spell_out, split_by_font

_BAND = 1024  # rows
_GAP = 4  # px between the pictures of a sheet


def colour(label: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that neighbouring classes differ most."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.33 + label * 0.381966) % 1, 0.7, 1.0))


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, labels: Sequence[int], captions: Sequence[str], in_place: bool = False
) -> np.ndarray:
    """The image with the boxes on it, the first on top. Take the captions' names from `legible_names`.

    No caption covers another: a later box's moves to a free corner, and is left out if there is none.
    The result is a copy, unless the caller gives the image up with `in_place`, to spare a large photo's memory.
    """
    canvas = np.require(image, requirements=["C", "W"]) if in_place else np.array(image, order="C")
    longest = max(image.shape[:2])
    thickness = max(round(longest / 400), 1)
    scale = max(longest / 1500, 0.35)
    corners = np.nan_to_num(boxes).clip(0, longest).round().astype(int).tolist()
    for (x0, y0, x1, y1), label in reversed(list(zip(corners, labels, strict=True))):
        cv2.rectangle(canvas, (x0, y0), (x1, y1), colour(label), thickness)

    taken = np.empty((0, 4), int)  # xyxy of the captions so far
    for box, label, caption in zip(corners, labels, captions, strict=True):
        tag = _tag(caption, colour(label), scale, weight=max(thickness // 2, 1))
        tag = tag[: canvas.shape[0], : canvas.shape[1]]
        places = _caption_places(box, tag.shape[:2], canvas.shape[:2])
        overlaps = np.all((places[:, None, :2] < taken[:, 2:]) & (places[:, None, 2:] > taken[:, :2]), axis=2)
        free_places = places[~np.any(overlaps, axis=1)]
        if len(free_places):
            left, top, right, bottom = free_places[0]
            canvas[top:bottom, left:right] = tag
            taken = np.vstack([taken, free_places[0]])
    return canvas


def _caption_places(box: Sequence[int], tag_size: Sequence[int], image_size: Sequence[int]) -> np.ndarray:
    """[places, 4]: xyxy at the box's corners, above and below its edges, and moved into the image. Best first."""
    x0, y0, x1, y1 = box
    height, width = tag_size
    starts = np.array([(left, top) for left in (x0, x1 - width) for top in (y0 - height, y0, y1, y1 - height)])
    starts = starts.clip(0, [image_size[1] - width, image_size[0] - height])
    return np.hstack([starts, np.add(starts, [width, height])])


def _tag(caption: str, background: tuple[int, ...], scale: float, weight: int) -> np.ndarray:
    """A caption in black on its class's colour. OpenCV is the quicker, but its own font has only ASCII."""
    if not caption.isascii():
        caption = spell_out(caption)
    if not caption.isascii():
        return _tag_in_system_fonts(caption, background, size=max(round(28 * scale), 14))
    (width, height), below = cv2.getTextSize(caption, cv2.FONT_HERSHEY_SIMPLEX, scale, weight)
    tag = np.full((height + below + 1, width + 1, 3), background, np.uint8)
    return cv2.putText(tag, caption, (0, height), cv2.FONT_HERSHEY_SIMPLEX, scale, (0, 0, 0), weight, cv2.LINE_AA)


def _tag_in_system_fonts(caption: str, background: tuple[int, ...], size: int) -> np.ndarray:
    runs = [(text, _sized(font.path, size, threading.get_ident())) for text, font in split_by_font(caption)]
    widths = [math.ceil(font.getlength(text)) for text, font in runs]
    extents = [font.getbbox(text, anchor="ls") for text, font in runs]  # from the baseline
    top = math.floor(min(box[1] for box in extents)) - 2
    bottom = math.ceil(max(box[3] for box in extents)) + 2
    tag = Image.new("RGB", (sum(widths) + 2, bottom - top), background)
    left = 1
    for (text, font), width in zip(runs, widths, strict=True):
        ImageDraw.Draw(tag).text((left, -top), text, "black", font, anchor="ls")
        left += width
    return np.asarray(tag)


@functools.lru_cache(maxsize=32)
def _sized(path: str, size: int, thread: int) -> ImageFont.FreeTypeFont:
    """`thread` only parts the cache, as FreeType lets one thread at a time use a face."""
    return ImageFont.truetype(path, size)


def shrunk(image: np.ndarray, longest_side: int) -> np.ndarray:
    """A smaller image stays as it is."""
    scale = longest_side / max(image.shape[:2])
    if scale >= 1:
        return image
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def sheet(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    """Lay pictures of one size out in rows."""
    columns = min(columns, len(pictures))
    height, width = (side + _GAP for side in pictures[0].shape[:2])
    canvas = np.full((math.ceil(len(pictures) / columns) * height - _GAP, columns * width - _GAP, 3), 255, np.uint8)
    for number, picture in enumerate(pictures):
        top = number // columns * height
        left = number % columns * width
        canvas[top : top + height - _GAP, left : left + width - _GAP] = picture
    return canvas


def encode_image(image: np.ndarray, suffix: str, in_place: bool = False) -> bytes:
    """With `in_place`, the caller gives up a writable image, whose channels end up swapped."""
    bgr = image if in_place else np.empty(image.shape, np.uint8)
    for top in range(0, len(image), _BAND):  # OpenCV would copy the whole image, even to convert it in place
        bgr[top : top + _BAND] = cv2.cvtColor(image[top : top + _BAND], cv2.COLOR_RGB2BGR)
    encoded, content = cv2.imencode(suffix, bgr)
    if not encoded:
        raise RunError(f"A picture of {image.shape[1]}x{image.shape[0]} px cannot be stored as {suffix}.")
    return content.tobytes()
