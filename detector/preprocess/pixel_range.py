"""Map images of more than 8 bits to 8, by one rule that a data set chooses and its weights store."""

from typing import NamedTuple

import cv2
import numpy as np

from detector.config.card import PixelRange

FULL_RANGE = 0.0, 65536.0
# The grey levels that a typical image must keep. All of 14 bits gives just under 64 of the full range.
FULL_RANGE_KEEPS, WINDOW_KEEPS = 64, 32


class Extent(NamedTuple):
    """The darkest and brightest level of one image."""

    low: float
    high: float


def measure(pixels: np.ndarray) -> Extent:
    """A median filter comes first, as one dead or hot pixel would otherwise set the range."""
    values = pixels.astype(np.float32)
    known = np.abs(values) < 1e30  # float rasters mark missing data with NaN, infinity or the largest float
    if not known.any():
        return Extent(0.0, 0.0)
    if not known.all():
        values[~known] = np.median(values[known])
    smooth = cv2.medianBlur(values, 3)
    if smooth.min() == smooth.max():  # specks are all that the image shows
        smooth = values
    return Extent(float(smooth.min()), float(smooth.max()))


def choose_pixel_range(extents: np.ndarray) -> PixelRange:
    """The plainest rule that leaves a typical image its contrast. `extents` is [images, 2], NaN for 8-bit images."""
    varied = extents[extents[:, 1] > extents[:, 0]]
    if not len(varied):
        return None
    low, high = float(varied[:, 0].min()), float(varied[:, 1].max())
    fits_16_bits = FULL_RANGE[0] <= low and high < FULL_RANGE[1]
    if fits_16_bits and np.median(greys_kept(varied, None)) >= FULL_RANGE_KEEPS:
        return None
    # One window keeps a level's meaning, such as a temperature, but not where images drift far apart.
    return (low, high) if np.median(greys_kept(varied, (low, high))) >= WINDOW_KEEPS else "image"


def greys_kept(extents: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """How many of the 256 grey levels each image spans under a rule."""
    if pixel_range == "image":
        return np.full(len(extents), 256.0)
    low, high = pixel_range or FULL_RANGE
    inside = extents.clip(low, high)
    return 256 * (inside[:, 1] - inside[:, 0]) / (high - low)


def to_8_bits(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Floats have no top bits, so without a window they are stretched over their own range."""
    if pixel_range is None and pixels.dtype.kind != "f":
        return (pixels.astype(np.int32).clip(0, 65535) >> 8).astype(np.uint8)
    low, high = measure(pixels) if pixel_range is None or pixel_range == "image" else pixel_range
    inside = np.nan_to_num(pixels.astype(np.float32), nan=low).clip(low, high)
    return ((inside - low) * (255 / ((high - low) or 1))).round().astype(np.uint8)


def describe(pixel_range: PixelRange) -> str:
    if pixel_range is None:
        return "Images of more than 8 bits keep their top 8."
    if pixel_range == "image":
        return "Images of more than 8 bits are each stretched over their own range."
    return f"In images of more than 8 bits, the level {pixel_range[0]:g} is black and {pixel_range[1]:g} is white."
