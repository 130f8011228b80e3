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
from detector.preprocess.pixel_range import to_8_bits

BYTES = bytes | bytearray | memoryview


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_one_picture(value: Any) -> bool:
    """And not several, nor a path."""
    if isinstance(value, np.ndarray) or is_tensor(value):
        return value.ndim < 4
    return isinstance(value, BYTES | Image.Image)


def as_picture(image: Any, pixel_range: PixelRange, bgr: bool = False, least: int = 0) -> Picture:
    """`bgr` concerns arrays and tensors only. `least` is as in `read_picture`."""
    if isinstance(image, os.PathLike | BYTES):
        return read_picture(Path(image) if isinstance(image, os.PathLike) else bytes(image), True, pixel_range, least)
    if isinstance(image, Image.Image):
        pixels = _from_pillow(image, pixel_range)
    elif isinstance(image, np.ndarray) or is_tensor(image):
        pixels = _from_array(image, pixel_range, bgr)
    else:
        raise UserError(
            f"{brief(image)} is no picture. Pass a path, an array, a tensor, a PIL image or a file's bytes."
        )
    if not pixels.size:
        raise UserError("The picture has no pixels.")
    return Picture(pixels, (pixels.shape[0], pixels.shape[1]))


def _from_pillow(image: Image.Image, pixel_range: PixelRange) -> np.ndarray:
    try:
        return to_rgb(ImageOps.exif_transpose(image), pixel_range)
    except (OSError, ValueError) as error:  # it is decoded only now
        raise UserError(f"The PIL image cannot be read: {error}.") from None


def _from_array(image: Any, pixel_range: PixelRange, bgr: bool) -> np.ndarray:
    """Tensors usually have their channels first, and arrays last. Either may have them at the other end."""
    tensor = is_tensor(image)
    pixels = (
        (image.float() if image.is_floating_point() else image).detach().cpu().numpy() if tensor else np.asarray(image)
    )
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and (tensor or pixels.shape[2] not in (1, 3, 4)):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "uif" or not pixels.size:
        raise UserError(f"An array of {pixels.dtype} {list(image.shape)} is no picture of 1, 3 or 4 channels.")
    if pixels.shape[2] == 1:
        return np.repeat(_as_bytes(pixels[..., 0], pixel_range)[..., None], 3, axis=2)
    return np.ascontiguousarray(_as_bytes(pixels[..., 2::-1] if bgr else pixels[..., :3], pixel_range))


def _as_bytes(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixel_range is not None or pixels.dtype == np.uint16:
        return to_8_bits(pixels, pixel_range)
    top = 1 if pixels.dtype.kind == "f" else 255
    if not 0 <= pixels.min() <= pixels.max() <= top * 1.001:  # NaN fails too
        raise UserError(
            f"A picture of {pixels.dtype} must lie in 0 to {top}, and this one spans {pixels.min():g} to "
            f"{pixels.max():g}. Undo any normalisation, or pass it as uint8."
        )
    return (pixels.astype(np.float32) * (255 / top)).round().astype(np.uint8)
