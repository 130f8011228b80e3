"""Every form in which a program may hold a picture, as uint8 RGB of [height, width, 3]."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from detector.config.card import PixelRange
from detector.errors import UserError, brief
from detector.media.images import Picture, read_picture, to_rgb
from detector.media.transparency import flatten
from detector.preprocess.pixel_range import from_unit_floats, is_unit_floats, to_8_bit_rgb

_BYTES = bytes | bytearray | memoryview
_CHANNELS = 1, 3, 4


def is_one_picture(value: Any) -> bool:
    """And not several, nor a path."""
    if _is_array(value):
        return value.ndim < 4
    return isinstance(value, _BYTES | Image.Image)


def as_picture(image: Any, pixel_range: PixelRange, bgr: bool = False, min_side: int = 0) -> Picture:
    """`bgr` concerns arrays and tensors only. `min_side` is as in `read_picture`."""
    if isinstance(image, os.PathLike | _BYTES):
        file = Path(image) if isinstance(image, os.PathLike) else bytes(image)
        return read_picture(file, pixel_range=pixel_range, min_side=min_side)
    if isinstance(image, Image.Image):
        pixels = _from_pillow(image, pixel_range)
    elif _is_array(image):
        pixels = _from_array(image, pixel_range, bgr)
    else:
        forms = "a path, an array, a tensor, a PIL image or a file's bytes"
        raise UserError(f"{brief(image)} is no picture. Pass {forms}.")
    if not pixels.size:
        raise UserError("The picture has no pixels.")
    return Picture.of(pixels)


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or _is_tensor(value)


def _from_pillow(image: Image.Image, pixel_range: PixelRange) -> np.ndarray:
    try:
        return to_rgb(ImageOps.exif_transpose(image), pixel_range)
    except (OSError, ValueError) as error:  # it is decoded only now
        raise UserError(f"The PIL image cannot be read: {error}.") from None


def _from_array(image: Any, pixel_range: PixelRange, bgr: bool) -> np.ndarray:
    values = _channels_last(image)
    alpha = values[..., 3] if values.shape[2] == 4 else None
    values = values[..., 2::-1] if bgr else values[..., :3]
    if values.shape[2] == 1:
        values = values[..., 0]
    if is_unit_floats(values):
        values = from_unit_floats(values, pixel_range)
    elif pixel_range is None and values.dtype not in (np.uint8, np.uint16):
        values = _as_bytes(values)
    return flatten(np.ascontiguousarray(to_8_bit_rgb(values, pixel_range)), alpha)


def _channels_last(image: Any) -> np.ndarray:
    """Tensors usually have their channels first, and arrays last. Either may have them at the other end."""
    is_tensor = _is_tensor(image)
    if is_tensor:
        image = image.float() if image.is_floating_point() else image  # NumPy has no bfloat16
        image = image.detach().cpu()
    values = np.asarray(image)
    if values.ndim == 2:
        values = values[..., None]
    elif values.ndim == 3 and values.shape[0] in _CHANNELS and (is_tensor or values.shape[2] not in _CHANNELS):
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] not in _CHANNELS or values.dtype.kind not in "uif" or not values.size:
        raise UserError(f"An array of {values.dtype} {list(image.shape)} is no picture of 1, 3 or 4 channels.")
    return values


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """For a model that has no pixel range, which could give other values a meaning."""
    is_float = values.dtype.kind == "f"
    if is_float or values.min() < 0 or values.max() > 255:
        raise UserError(
            f"A picture of {values.dtype} must lie in 0 to {1 if is_float else 255}, and this one spans "
            f"{values.min():g} to {values.max():g}. Undo any normalisation, or pass it as uint8."
        )
    return values.astype(np.uint8)
