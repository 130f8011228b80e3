"""Decode image files to 8-bit RGB, as [height, width, 3]."""

import hashlib
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from detector.config.card import PixelRange
from detector.errors import UserError
from detector.media.transparency import flatten
from detector.preprocess.pixel_range import Extent, measure, to_8_bit_rgb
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
_SUBFILE_TYPE = 254  # TIFF's NewSubfileType
_OVERVIEW_OR_MASK = 0b101
_STRIP_PIXELS = 2**24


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
    digest: int = 0  # of the file's bytes
    pixel_digest: int = 0  # of the decoded pixels, so the same in every lossless format
    extent: Extent | None = None  # of an image of more than 8 bits
    thumbnail: np.ndarray | None = None  # RGB as viewers show it, of at most `THUMBNAIL_SIDE`


class Picture(NamedTuple):
    pixels: np.ndarray  # which may be fewer than the image has
    size: tuple[int, int]  # the image's own height and width

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """At its full size."""
        return cls(pixels=pixels, size=(pixels.shape[0], pixels.shape[1]))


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

    `pixel_range` maps more than 8 bits to 8. Transparency is blended as in `flatten`.
    """
    return read_picture(path, apply_exif, pixel_range).pixels


def read_picture(
    file: str | Path | bytes, apply_exif: bool = True, pixel_range: PixelRange = None, min_side: int = 0
) -> Picture:
    """With `min_side`, a JPEG is decoded at a half, a quarter or an eighth, while its longer side keeps that many."""
    with _opened(file) as image:
        width, height = image.size
        if min_side:
            longer = max(height, width)
            image.draft(None, (math.ceil(width * min_side / longer), math.ceil(height * min_side / longer)))
        decoded_size = image.height, image.width
        pixels = _decoded(file, image, apply_exif, pixel_range)
    if decoded_size == (height, width):
        return Picture.of(pixels)
    is_turned = pixels.shape[:2] != decoded_size
    return Picture(pixels=pixels, size=(width, height) if is_turned else (height, width))


def _decoded(file: str | Path | bytes, image: Image.Image, apply_exif: bool, pixel_range: PixelRange) -> np.ndarray:
    """The page that `image` is at."""
    needs_all_bits = pixel_range is not None and _has_deep_colour(image)
    deep_values = _deep_colour(file, image, apply_exif) if needs_all_bits else None
    if deep_values is not None and not image.has_transparency_data:
        return to_8_bit_rgb(deep_values, pixel_range)
    if apply_exif and _orientation(image) > 1:
        image = ImageOps.exif_transpose(image)  # not in place, as the later pages of an animation are drawn on it
    if deep_values is None:
        return to_rgb(image, pixel_range)
    return flatten(to_8_bit_rgb(deep_values, pixel_range), _alpha(image))


def read_deep_values(path: str | Path, apply_exif: bool = True) -> np.ndarray:
    """The values that an image of more than 8 bits stores: [height, width], or RGB."""
    with _opened(path) as image:
        if _has_deep_colour(image):
            return _deep_colour(path, image, apply_exif)
        return np.asarray(ImageOps.exif_transpose(image) if apply_exif else image)


def list_pages(path: str | Path) -> list[int]:
    """Their positions in the file. Previews, depth maps and a GeoTIFF's overviews only repeat another picture."""
    with suppress(UnreadableImageError), _opened(path) as image:  # reading the file will say what is wrong with it
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            return _tiff_pages(image)
        return list(range(_count_pictures(image)))
    return [0]


def _count_pictures(image: Image.Image) -> int:
    """The further pictures of a phone's JPEG are previews and gain maps."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _tiff_pages(image: TiffImagePlugin.TiffImageFile) -> list[int]:
    pages = []
    for position in count():
        try:
            image.seek(position)
        except EOFError:
            break
        except Exception:  # a damaged page is listed, so that reading it fails aloud
            pages.append(position)
            break
        if not image.tag_v2.get(_SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK:
            pages.append(position)
    return pages


def read_pages(path: str | Path, pixel_range: PixelRange = None) -> Iterator[np.ndarray]:
    """Every page of a scan, a stack or an animation."""
    positions = list_pages(path)
    with _opened(path) as image:
        for position in positions:
            image.seek(position)
            yield _decoded(path, image, apply_exif=True, pixel_range=pixel_range)


def probe_image(path: str | Path, decode: bool = True) -> Probe:
    """Measure a file. With `decode`, also hash it and prove that it decodes."""
    with _opened(path) as image:
        has_deep_colour = _has_deep_colour(image)  # reading a PNG's EXIF loads it, after which this cannot be told
        pages = _count_pictures(image)
        probe = Probe(
            size=(image.height, image.width),
            orientation=_orientation(image),
            pages=pages,
            format=str(image.format),
            mode=image.mode,
        )
        if not decode:
            return probe
        if has_deep_colour or _has_deep_grey(image):
            values = read_deep_values(path)
            extent = measure(values)
            alpha = _alpha(ImageOps.exif_transpose(image)) if image.has_transparency_data else None
            pixels = flatten(to_8_bit_rgb(values, "image"), alpha)
            pixel_digest = _digest_of(values.astype("<f4"))  # formats differ in their integers' width and byte order
            if alpha is not None and alpha.min() < 255:  # the drawing may be in the alpha alone
                pixel_digest ^= _digest_of(alpha)
        else:
            extent = None
            ImageOps.exif_transpose(image, in_place=True)
            pixels = to_rgb(image)
            pixel_digest = _digest_of(pixels)
        thumbnail = Image.fromarray(pixels)
        thumbnail.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        with open(path, "rb") as file:
            digest = int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
        return probe._replace(digest=digest, pixel_digest=pixel_digest, extent=extent, thumbnail=np.asarray(thumbnail))


def _digest_of(pixels: np.ndarray) -> int:
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(digest.digest()[:8])


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.format == "TIFF" or orientation not in range(2, 9):  # Pillow turns a TIFF as it opens it
        return 1
    return int(orientation)


def to_rgb(image: Image.Image, pixel_range: PixelRange = None) -> np.ndarray:
    return flatten(_colours(image, pixel_range), _alpha(image))


def _colours(image: Image.Image, pixel_range: PixelRange) -> np.ndarray:
    if _has_deep_grey(image):  # Pillow's own conversion clips these, and does not scale them
        return to_8_bit_rgb(np.asarray(image), pixel_range)
    if image.width * image.height <= _STRIP_PIXELS:
        return _converted(image)
    # Pillow's way to an array makes two more copies for a moment, so a big image goes a strip at a time.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(_STRIP_PIXELS // 8 // image.width, 1)
    for top in range(0, image.height, rows):
        bottom = min(top + rows, image.height)
        pixels[top:bottom] = _converted(image.crop((0, top, image.width, bottom)))
    return pixels


def _converted(image: Image.Image) -> np.ndarray:
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _alpha(image: Image.Image) -> np.ndarray | None:
    """From a channel, a palette, or the one colour that a file marks as transparent."""
    if not image.has_transparency_data:
        return None
    if _has_deep_grey(image):
        return np.where(np.asarray(image) == image.info["transparency"], 0, 255).astype(np.uint8)
    with_alpha = image if "A" in image.getbands() else image.convert("RGBA")
    return np.asarray(with_alpha.getchannel("A"))


def _has_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _has_deep_colour(image: Image.Image) -> bool:
    """Pillow opens 16-bit colour as its top 8 bits, and only the decoder's arguments show it, until it is loaded."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return False
    return any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _deep_colour(file: str | Path | bytes, image: Image.Image, apply_exif: bool) -> np.ndarray:
    """uint16 RGB of the page that `image` is at. OpenCV decodes it, as Pillow cannot."""
    content = np.frombuffer(file if isinstance(file, bytes) else Path(file).read_bytes(), np.uint8)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    if position := image.tell():
        _, pages = cv2.imdecodemulti(content, flags, range=(position, position + 1))
        bgr = pages[0] if pages else None
    else:
        bgr = cv2.imdecode(content, flags)
    if bgr is None:
        raise ValueError("its 16-bit colour does not decode")
    rgb = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    return _turned(rgb, _orientation(image)) if apply_exif else rgb


def _turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """As EXIF asks. Pillow does this for the images that it can decode."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
