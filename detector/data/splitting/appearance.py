"""What an image shows, in about a kilobyte: a perceptual hash to find its near copies, and a miniature to confirm them.

Both are squeezed to a square, so a copy that was stretched to another shape looks the same.
"""

import cv2
import numpy as np

SIDE = 32  # of the grey miniature
WINDOW = 24  # the middle, which is hashed: most crops keep it, and a rotation's empty corners stay out of it
MIDDLE = slice((SIDE - WINDOW) // 2, (SIDE + WINDOW) // 2)
HASH_SIDE = 8  # a hash has a bit for each of the lowest 8 x 8 frequencies
HASHES = 1 + SIDE**2 // 8  # words of 64 bits, for each image: the hash, then the miniature


def describe(thumbnail: np.ndarray) -> np.ndarray:
    """[HASHES] of uint64, from a small RGB image."""
    import imagehash  # it imports SciPy, which is slow
    from PIL import Image

    grey = cv2.resize(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    bits = imagehash.phash(Image.fromarray(grey[MIDDLE, MIDDLE]), HASH_SIDE, WINDOW // HASH_SIDE).hash
    return np.concatenate([np.packbits(bits), grey.ravel()]).view("<u8")


def hashes_of(appearances: np.ndarray) -> np.ndarray:
    return appearances[:, 0]


def greys_of(appearances: np.ndarray) -> np.ndarray:
    """The miniatures, as [images, SIDE, SIDE] of uint8."""
    return np.ascontiguousarray(appearances).view(np.uint8)[:, 8:].reshape(-1, SIDE, SIDE)
