"""From a decoded frame to what a player shows: 8-bit RGB, upright, with square pixels."""

from typing import NamedTuple, Self

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from detector.config.card import PixelRange
from detector.media.transparency import flatten
from detector.preprocess.pixel_range import to_8_bit_rgb

_MAX_PIXEL_ASPECT = 8  # anamorphic lenses reach 2, so a value past this is a damaged header


class Display:
    """How the frames of one video are shown."""

    def __init__(self, stream: av.VideoStream, first: av.VideoFrame, pixel_range: PixelRange) -> None:
        self._pixel_range = pixel_range
        self._reformatter = VideoReformatter()  # a frame's own would be set up anew each time
        self._orientation = _Orientation.of(first)
        stated = float(stream.sample_aspect_ratio or 1)  # a pixel's width over its height
        self._pixel_aspect = stated if 1 / _MAX_PIXEL_ASPECT <= stated <= _MAX_PIXEL_ASPECT else 1

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        rgb = _to_rgb(frame, self._pixel_range, self._reformatter)
        if frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
            rgb = flatten(rgb, frame.to_ndarray(format="rgba")[..., 3])
        width = max(round(frame.width * self._pixel_aspect), 1)
        if width != frame.width:
            rgb = cv2.resize(rgb, (width, frame.height))
        return self._orientation.apply(rgb)


def _to_rgb(frame: av.VideoFrame, pixel_range: PixelRange, reformatter: VideoReformatter) -> np.ndarray:
    """A frame of more than 8 bits goes the way of an image file with the same values."""
    components = frame.format.components
    bits = components[0].bits
    if bits <= 8 or (bits < 16 and pixel_range is None):  # such as a phone's 10 bits, which FFmpeg narrows faster
        return reformatter.reformat(frame, format="rgb24").to_ndarray()
    values: np.ndarray = frame.to_ndarray(format="gray16le" if len(components) < 3 else "rgb48le")
    # FFmpeg widens 12 bits to fill 16. A range that fits in 12 was measured on values that were not widened.
    if bits < 16 and isinstance(pixel_range, tuple) and pixel_range[1] < 2**bits:
        values = values >> (16 - bits)
    return to_8_bit_rgb(values, pixel_range)


class _Orientation(NamedTuple):
    """Phones store frames as the sensor lies, with a matrix that turns or mirrors them for display."""

    transposed: bool = False
    x_step: int = 1
    y_step: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self:
        stored = frame.side_data.get("DISPLAYMATRIX")
        if stored is None:
            return cls()
        matrix = np.frombuffer(bytes(stored), np.int32).reshape(3, 3)
        (a, b), (c, d) = matrix[:2, :2].tolist()  # it takes the pixel (x, y) to (a x + c y, b x + d y)
        transposed = abs(b) > abs(a)
        x_gain = c if transposed else a
        y_gain = b if transposed else d
        return cls(transposed=transposed, x_step=-1 if x_gain < 0 else 1, y_step=-1 if y_gain < 0 else 1)

    def apply(self, image: np.ndarray) -> np.ndarray:
        turned = image.swapaxes(0, 1) if self.transposed else image
        return np.ascontiguousarray(turned[:: self.y_step, :: self.x_step])
