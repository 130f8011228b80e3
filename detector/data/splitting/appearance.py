"""What an image shows, in about a kilobyte: a perceptual hash to find similar images, and a miniature to compare them.

Both are squeezed to a square, so a copy that was stretched to another shape looks the same.
"""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

SIDE = 32  # of the grey miniature
WINDOW = 24  # the middle, which is hashed: most crops keep it, and a rotation's empty corners stay out of it
MIDDLE = slice((SIDE - WINDOW) // 2, (SIDE + WINDOW) // 2)
HASH_SIDE = 8  # a hash has a bit for each of the lowest 8 x 8 frequencies
HASHES = 1 + SIDE**2 // 8  # words of 64 bits, for each image: the hash, then the miniature
NOISE = 2  # grey levels in a miniature that say nothing of the scene
_CHUNK = 256  # images at a time, so that the arrays stay in the processor's cache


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


def details(greys: np.ndarray) -> np.ndarray:
    """Edges and texture, each against the contrast around it, so that neither light nor one bright object decides."""
    edges = blurred(greys, 0.6) - blurred(greys, 2)
    return edges / np.sqrt(blurred(np.square(edges), 2) + NOISE**2)


def detail_hashes(greys: np.ndarray) -> np.ndarray:
    """The signs of the 64 frequencies that follow those of the perceptual hash. Weights store these."""
    side = 12
    y, x = np.divmod(np.arange(side**2), side)
    finer = np.argsort(np.where(np.maximum(y, x) < HASH_SIDE, np.inf, y**2 + x**2), kind="stable")[:64]
    hashes = np.empty(len(greys), np.uint64)
    for rows in chunks(len(greys)):
        spectra = frequencies(details(greys[rows])[:, MIDDLE, MIDDLE], side)
        hashes[rows] = pack(spectra.take(finer, axis=1) > 0)
    return hashes


def frequencies(pictures: np.ndarray, count: int) -> np.ndarray:
    """[pictures, count * count]: the lowest terms of the cosine transform of square pictures."""
    low = cosines(count, pictures.shape[-1])
    return (low @ pictures @ low.T).reshape(-1, count**2)


def cosines(count: int, side: int) -> np.ndarray:
    """[count, side]: the lowest rows of the orthonormal cosine transform."""
    return cv2.dct(np.eye(side, dtype=np.float32), flags=cv2.DCT_ROWS).T[:count]


def blurred(greys: np.ndarray, sigma: float) -> np.ndarray:
    return _blur(sigma) @ greys @ _blur(sigma)


@cache
def _blur(sigma: float) -> np.ndarray:
    """A symmetric matrix that blurs along one axis."""
    return cv2.GaussianBlur(np.eye(SIDE, dtype=np.float32), (0, 1), sigma, borderType=cv2.BORDER_REFLECT)


def pack(bits: np.ndarray) -> np.ndarray:
    """[..., 64] of bool as [...] of uint64."""
    return np.packbits(bits, axis=-1).view("<u8")[..., 0]


def chunks(count: int) -> Iterator[slice]:
    """There is one even for a count of 0, so that the results can always be concatenated."""
    return (slice(start, start + _CHUNK) for start in range(0, max(count, 1), _CHUNK))
