"""Map images of more than 8 bits to 8, by one rule that a data set chooses and its weights store."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from detector.config.card import PixelRange

FULL_RANGE = 0.0, 65536.0
# The greys, of 256, that a typical image must keep. All of 14 bits gives just under 64 of the full range.
FULL_RANGE_KEEPS = 64
WINDOW_KEEPS = 32

_ODD_IMAGES = 5  # per cent: so few images may lie outside the usual range
_ODD_PIXELS = 1  # per cent of an image
_ODD_PIXELS_IN_BOX = 10  # per cent of a labelled box
_MIN_IMAGES = 5  # among fewer, none can be called odd
_SENSOR_TOPS = 1023, 4095, 16383  # the largest values of 10, 12 and 14 bits


class Extent(NamedTuple):
    """The darkest and brightest value of one image."""

    low: float
    high: float


def measure(pixels: np.ndarray) -> Extent:
    """A median filter comes first, as one dead or hot pixel would otherwise set the range."""
    values = _without_missing_data(pixels)
    smooth = cv2.medianBlur(values, 3)
    if smooth.min() == smooth.max():  # specks are all that the image shows
        smooth = values
    return Extent(low=float(smooth.min()), high=float(smooth.max()))


def measure_content(pixels: np.ndarray, boxes: np.ndarray) -> Extent:
    """The values of the scene and of the objects in its xyxy `boxes`, however small those are. Spots are left out."""
    values = _without_missing_data(pixels)
    bounds = [np.percentile(values, [_ODD_PIXELS, 100 - _ODD_PIXELS])]
    for x0, y0, x1, y1 in boxes.clip(0).round().astype(int):
        inside = values[y0:y1, x0:x1]
        if inside.size:
            bounds.append(np.percentile(inside, [_ODD_PIXELS_IN_BOX, 100 - _ODD_PIXELS_IN_BOX]))
    return Extent(low=float(np.min(bounds)), high=float(np.max(bounds)))


def _without_missing_data(pixels: np.ndarray) -> np.ndarray:
    """Float rasters mark missing data with NaN, infinity or the largest float."""
    values = pixels.astype(np.float32)
    known = np.abs(values) < 1e30
    if not known.all():
        values[~known] = np.median(values[known]) if known.any() else 0
    return values


def choose_pixel_range(extents: np.ndarray, contents: Sequence[Extent] = ()) -> PixelRange:
    """The plainest rule that leaves a typical image its contrast. Outliers set no range.

    `extents` is [images, 2], with NaN for 8-bit images. `contents` is `measure_content` of some of the images.
    """
    varied = extents[extents[:, 1] > extents[:, 0]]
    if not len(varied):
        return None
    window = _window(varied, contents)
    varied = varied.clip(*window)
    fits_16_bits = FULL_RANGE[0] <= window[0] and window[1] < FULL_RANGE[1]
    if fits_16_bits and np.median(greys_kept(varied, None)) >= FULL_RANGE_KEEPS:
        return None
    # One window keeps a value's meaning, such as a temperature, but not where images drift far apart.
    return window if np.median(greys_kept(varied, window)) >= WINDOW_KEEPS else "image"


def _window(extents: np.ndarray, contents: Sequence[Extent]) -> tuple[float, float]:
    """From the darkest value to the brightest, but for those that lie beyond the usual range by more than its width.

    The other images expose a spot or a glare that few have. The contents expose one that many have.
    """
    usual = _usual(extents)
    if contents:
        content = _usual(np.array(contents))
        shared = Extent(low=max(usual.low, content.low), high=min(usual.high, content.high))
        if shared.high > shared.low:
            usual = shared
    width = usual.high - usual.low
    lows, highs = extents.T
    black = lows[lows >= usual.low - width].min(initial=usual.low)
    white = highs[highs <= usual.high + width].max(initial=usual.high)
    return float(black), float(white)


def _usual(extents: np.ndarray) -> Extent:
    odd = _ODD_IMAGES if len(extents) >= _MIN_IMAGES else 0
    low = np.percentile(extents[:, 0], odd, method="higher")
    high = np.percentile(extents[:, 1], 100 - odd, method="lower")
    return Extent(low=float(low), high=float(high))


def greys_kept(extents: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """How many of the 256 greys each image spans under a rule."""
    if pixel_range == "image":
        return np.full(len(extents), 256.0)
    black, white = pixel_range or FULL_RANGE
    inside = extents.clip(black, white)
    return 256 * (inside[:, 1] - inside[:, 0]) / (white - black)


def to_8_bit_rgb(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """From [height, width] or [height, width, 3], of any depth. Files, arrays and video frames all pass here."""
    # No image that set such a range lay in 0 to 1, so a file that does was scaled down.
    if isinstance(pixel_range, tuple) and pixel_range[0] > 1 and is_unit_floats(values):
        values = from_unit_floats(values, pixel_range)
    if values.dtype != np.uint8:
        values = _to_8_bits(values, pixel_range)
    return values if values.ndim == 3 else np.repeat(values[..., None], 3, axis=2)


def _to_8_bits(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Floats have no top bits, so without a window they are stretched over their own range."""
    if pixel_range is None and values.dtype.kind != "f":
        return (values.astype(np.int32).clip(0, 65535) >> 8).astype(np.uint8)
    black, white = measure(values) if pixel_range is None or pixel_range == "image" else pixel_range
    inside = np.nan_to_num(values.astype(np.float32), nan=black).clip(black, white)
    gain = 255 / ((white - black) or 1)
    return ((inside - black) * gain).round().astype(np.uint8)


def is_unit_floats(values: np.ndarray) -> bool:
    """Whether they lie in 0 to 1, to within the rounding of a resize. NaN does not."""
    return values.dtype.kind == "f" and bool(0 <= values.min() <= values.max() <= 1.001)


def from_unit_floats(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """The uint8 or uint16 that floats in 0 to 1 stand for, unless the model was trained on such floats."""
    white = pixel_range[1] if isinstance(pixel_range, tuple) else None
    if white is not None and white <= 255:
        return values
    sensor_tops = [top for top in _SENSOR_TOPS if white is not None and top >= white]
    sample = values.flat[:: values.size // 4096 | 1].astype(np.float64)
    # Integers that were divided by their largest value still lie on its grid.
    for top in (255, *sensor_tops, 65535):
        if np.abs(sample - (sample * top).round() / top).max() < 1e-7:
            return _scaled(values, top)
    if pixel_range == "image":
        return values
    is_16_bits = white is not None and np.median(sample) * 65535 <= white  # or else most of it would be white
    return _scaled(values, 65535 if is_16_bits else 255)


def _scaled(values: np.ndarray, top: int) -> np.ndarray:
    integers = (values.astype(np.float32) * top).round().clip(max=top)
    return integers.astype(np.uint8 if top == 255 else np.uint16)


def describe(pixel_range: PixelRange) -> str:
    if pixel_range is None:
        return "Images of more than 8 bits keep their top 8."
    if pixel_range == "image":
        return "Images of more than 8 bits are each stretched over their own range."
    return f"In images of more than 8 bits, the value {pixel_range[0]:g} is black and {pixel_range[1]:g} is white."
