"""Make a transparent image opaque. Without its alpha, black ink on a clear page would be all black."""

import cv2
import numpy as np
from PIL import Image

_CLEAR = 16  # an alpha under this shows nothing
_INVISIBLE = 32  # ink that is within so many grey levels of its page
_RARE_INK = 0.02  # of an outline: so little may vanish


def flatten(pixels: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """Blend uint8 RGB onto an opaque page, as a viewer does. `alpha` is uint8, uint16, or floats in 0 to 1."""
    if alpha is None:
        return pixels
    if alpha.dtype != np.uint8:
        opaque = 65535 if alpha.dtype == np.uint16 else 1 if alpha.dtype.kind == "f" else 255
        alpha = (alpha * (255 / opaque)).round().clip(0, 255).astype(np.uint8)
    if alpha.min() == 255:
        return pixels
    if not alpha.any() and (pixels != pixels[0, 0]).any():  # screen grabbers leave the fourth channel at 0
        return pixels
    height, width = alpha.shape
    page = Image.new("RGB", (width, height), (_page_grey(pixels, alpha),) * 3)
    page.paste(Image.fromarray(pixels), mask=Image.fromarray(alpha))
    return np.asarray(page)


def _page_grey(pixels: np.ndarray, alpha: np.ndarray) -> int:
    """White, unless ink would vanish on it. Only the outline counts, as white inside a dark line still shows."""
    is_clear = alpha < _CLEAR
    is_near_clear = cv2.dilate(is_clear.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    outline = pixels[is_near_clear & ~is_clear].astype(np.int16)
    for grey in (255, 0):
        vanishes = (np.abs(outline - grey) < _INVISIBLE).all(1)
        if vanishes.sum() <= _RARE_INK * len(outline):
            return grey
    return 128
