"""What an image shows, as perceptual hashes."""

import numpy as np

HASHES = 1  # of 64 bits, for each image


def describe(thumbnail: np.ndarray) -> np.ndarray:
    """[HASHES] of uint64, from a small RGB image."""
    import imagehash  # it imports SciPy, which is slow
    from PIL import Image

    bits = imagehash.phash(Image.fromarray(thumbnail)).hash
    return np.packbits(bits).view(np.uint64)
