"""Decode image files to 8-bit RGB, as [height, width, 3]."""

import hashlib
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps

from detector.config.card import PixelRange
from detector.errors import UserError
from detector.preprocess.pixel_range import Extent, measure, to_8_bits
from detector.runtime import limits

pi_heif.register_heif_opener()

# Pillow has more decoders than these, and some start other programs.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "BMP": (".bmp", ".dib"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG2000": (".jp2", ".j2k"),
    "GIF": (".gif",),
}
THUMBNAIL_SIDE = 128
SUFFIXES = frozenset(suffix for suffixes in _FORMATS.values() for suffix in suffixes)


class UnreadableImageError(UserError):
    """A file that is missing, damaged or not an image."""


class OversizedImageError(UnreadableImageError):
    """An image past the limit on pixels."""


class Probe(NamedTuple):
    size: tuple[int, int]  # as stored: height, width
    orientation: int  # EXIF's: 1 is upright, and 5 to 8 swap the sides
    pages: int
    format: str  # Pillow's name for it
    mode: str  # Pillow's
    digest: int = 0
    extent: Extent | None = None  # of an image of more than 8 bits
    thumbnail: np.ndarray | None = None  # RGB as viewers show it, of at most `THUMBNAIL_SIDE`


class Picture(NamedTuple):
    pixels: np.ndarray  # which may be fewer than the image has
    size: tuple[int, int]  # the image's own height and width


@contextmanager
def _opened(file: str | Path | bytes) -> Iterator[Image.Image]:
    path = "The data" if isinstance(file, bytes) else file
    past_limit = f"{path} is past the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down, or cut it into tiles."
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=list(_FORMATS)) as image:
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


def read_image(path: str | Path, apply_exif: bool = True, pixel_range: PixelRange = None) -> np.ndarray:
    """The first page. With `apply_exif`, apply the EXIF orientation, as viewers do.

    `pixel_range` maps more than 8 bits to 8. Transparency is dropped, as exports' clients do.
    """
    return read_picture(path, apply_exif, pixel_range).pixels


def read_picture(
    file: str | Path | bytes, apply_exif: bool = True, pixel_range: PixelRange = None, least: int = 0
) -> Picture:
    """With `least`, a JPEG is decoded at a half, a quarter or an eighth, as long as its longer side keeps that many."""
    with _opened(file) as image:
        size = image.height, image.width
        if least:
            image.draft(None, tuple(math.ceil(side * least / max(size)) for side in image.size))  # type: ignore[arg-type]
        if pixel_range is not None and _has_deep_colour(image):
            exif = image.getexif() if image.format != "TIFF" else Image.Exif()  # OpenCV turns a TIFF itself
            image = Image.fromarray(to_8_bits(_deep_colour(file), pixel_range))
            image.getexif().update(exif)
        stored = image.size
        if apply_exif:
            ImageOps.exif_transpose(image, in_place=True)
        pixels = to_rgb(image, pixel_range)
    if size == stored[::-1]:
        return Picture(pixels, (pixels.shape[0], pixels.shape[1]))
    return Picture(pixels, size if pixels.shape[:2] == stored[::-1] else size[::-1])


def read_pages(path: str | Path, positions: list[int], pixel_range: PixelRange = None) -> Iterator[np.ndarray]:
    """Several pictures of one file, which is opened only once."""
    with _opened(path) as image:
        for position in positions:
            image.seek(position)
            yield to_rgb(ImageOps.exif_transpose(image), pixel_range)


def probe_image(path: str | Path, decode: bool = True) -> Probe:
    """Measure a file. With `decode`, also hash it and prove that it decodes, at a reduced size if JPEG."""
    with _opened(path) as image:
        deep_colour = _has_deep_colour(image)
        # The further pictures of a phone's JPEG are previews and gain maps.
        pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        size, orientation = (image.height, image.width), image.getexif().get(ExifTags.Base.Orientation, 1)
        if image.format == "TIFF" or orientation not in range(2, 9):  # Pillow turns a TIFF as it opens it
            orientation = 1
        probe = Probe(size, int(orientation), pages, str(image.format), image.mode)
        if not decode:
            return probe
        image.draft(None, (THUMBNAIL_SIDE // 2, THUMBNAIL_SIDE // 2))
        extent = None
        if _has_deep_grey(image):
            extent = measure(np.asarray(image))
        elif deep_colour:
            extent = measure(_deep_colour(path))
        ImageOps.exif_transpose(image, in_place=True)
        pixels = to_8_bits(_deep_colour(path), "image") if deep_colour else to_rgb(image, "image")
        thumbnail = Image.fromarray(pixels)
        thumbnail.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        with open(path, "rb") as file:
            digest = int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
        return probe._replace(digest=digest, extent=extent, thumbnail=np.asarray(thumbnail))


def to_rgb(image: Image.Image, pixel_range: PixelRange = None) -> np.ndarray:
    if _has_deep_grey(image):  # Pillow's own conversion clips these, and does not scale them
        grey = to_8_bits(np.asarray(image), pixel_range)
        return np.repeat(grey[..., None], 3, axis=2)
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _has_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _has_deep_colour(image: Image.Image) -> bool:
    """Pillow opens 16-bit colour as its top 8 bits, and only the decoder's arguments show it, until it is loaded."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return False
    return any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _deep_colour(file: str | Path | bytes) -> np.ndarray:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    bgr = cv2.imdecode(np.frombuffer(file if isinstance(file, bytes) else Path(file).read_bytes(), np.uint8), flags)
    if bgr is None:
        raise ValueError("its 16-bit colour does not decode")
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
