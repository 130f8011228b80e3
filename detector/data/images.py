"""Decode image files to 8-bit RGB, as [height, width, 3]."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from detector.errors import UserError
from detector.runtime import limits

SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jpeg", ".jpg", ".mpo", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "AVIF")


class UnreadableImageError(UserError):
    """A file that is missing, damaged or not an image."""


class OversizedImageError(UnreadableImageError):
    """An image past the limit on pixels."""


class Probe(NamedTuple):
    size: tuple[int, int]  # as stored: height, width
    orientation: int  # EXIF's: 1 is upright, and 5 to 8 swap the sides
    digest: int


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    past_limit = f"{path} is past the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down, or cut it into tiles."
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise OversizedImageError(past_limit)
            yield image
    except Image.DecompressionBombError:
        raise OversizedImageError(past_limit) from None
    except (OversizedImageError, MemoryError):
        raise
    except Exception as error:  # each decoder has its own ways to fail on a damaged file
        reason = getattr(error, "strerror", None) or str(error).partition(" '")[0]
        raise UnreadableImageError(f"{path} cannot be read as an image: {reason}.") from None


def read_image(path: str | Path, apply_exif: bool = True) -> np.ndarray:
    """With `apply_exif`, apply the EXIF orientation, as viewers do. Transparency is dropped, as exports' clients do."""
    with _opened(path) as image:
        if apply_exif:
            ImageOps.exif_transpose(image, in_place=True)
        return _rgb(image)


def read_pages(path: str | Path, positions: list[int]) -> Iterator[np.ndarray]:
    """Several pictures of one file, which is opened only once."""
    with _opened(path) as image:
        for position in positions:
            image.seek(position)
            yield _rgb(ImageOps.exif_transpose(image))


def probe_image(path: str | Path, decode: bool = True) -> Probe:
    """Measure a file. With `decode`, also hash it and prove that it decodes, at an eighth of its size if JPEG."""
    with _opened(path) as image:
        size, orientation = (image.height, image.width), image.getexif().get(ExifTags.Base.Orientation, 1)
        if image.format == "TIFF" or orientation not in range(2, 9):  # Pillow turns a TIFF as it opens it
            orientation = 1
        if not decode:
            return Probe(size, int(orientation), 0)
        image.draft(None, (1, 1))
        _rgb(image)
        with open(path, "rb") as file:
            return Probe(size, int(orientation), int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8]))


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits, and does not scale them
        grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=2)
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
