"""Propose pairs of images whose hashes would agree if one were mirrored, turned or cropped, in linear time."""

import math
from functools import cache
from itertools import product

import cv2
import numpy as np

from detector.data.splitting.appearance import HASH_SIDE, MIDDLE, SIDE, chunks, cosines, frequencies, pack
from detector.data.splitting.pairs import MANY, Pairs

MAX_BITS = 16  # by which the hashes of a proposed pair differ
MAX_BITS_AMONG_MANY = 11  # where some hash is always within more, by chance
_TABLES = 24  # in each search


def warp_of(degrees: float = 0, zoom: float = 1, x: float = 0, y: float = 0) -> np.ndarray:
    cos = zoom * math.cos(math.radians(degrees))
    sin = zoom * math.sin(math.radians(degrees))
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def _crops(zoom: float, shifts: tuple[float, ...]) -> list[np.ndarray]:
    return [warp_of(zoom=zoom, x=x, y=y) for x, y in product(shifts, shifts)]


# A hash survives about a pixel of misalignment, which sets the steps. Either image of a pair may be the one that is
# warped, so none of these zooms out.
WARPS = np.array(
    [
        *_crops(1, (0, -1.5, 1.5)),
        *(warp_of(x=x) for x in (-4.5, -3, 3, 4.5)),  # a camera that pans
        *(warp_of(y=y) for y in (-4.5, -3, 3, 4.5)),
        *_crops(0.92, (0, -1.3, 1.3)),
        *_crops(0.83, (0, -1.2, 1.2, -2.4, 2.4)),
        *(warp_of(degrees) for degrees in (-24, -18, -12, -6, 6, 12, 18, 24)),
        *(warp_of(degrees, 0.88) for degrees in (-14, -7, 7, 14)),
    ]
)
# The eight flips and quarter turns: x and y are each mirrored or not, and then swapped or not.
TURNS = np.array([np.diag([x, y, 1])[axes] for x, y, axes in product((1, -1), (1, -1), ([0, 1, 2], [1, 0, 2]))])
TO_PIXELS = warp_of(x=(SIDE - 1) / 2, y=(SIDE - 1) / 2)
FROM_PIXELS = np.linalg.inv(TO_PIXELS)


def propose(queries: np.ndarray, hashes: np.ndarray, groups: np.ndarray, seed: int) -> Pairs:
    """Each image with the nearest that is in another group. `queries` are the images' `warped_hashes`.

    This is locality-sensitive hashing: each table files the hashes under a random part of their bits, one to a slot.
    """
    entries = _turned(hashes).ravel()
    key_bits = max(len(entries).bit_length() - 1, 10)
    slot_count = 4 * 2**key_bits - 3  # odd, so that every bit of a key counts
    random = np.random.default_rng(seed)
    found = np.zeros((3, _TABLES, len(queries)), np.int64)  # the distance, the entry and the warp
    for table in range(_TABLES):
        mask = pack(random.permutation(64) < key_bits)
        slots = np.zeros(slot_count, np.int32)
        filing_order = random.permutation(len(entries))
        slots[(entries[filing_order] & mask) % slot_count] = filing_order
        for rows in chunks(len(queries)):
            hits = slots[(queries[rows] & mask) % slot_count]  # [images, warps]
            distances = np.bitwise_count(entries.take(hits) ^ queries[rows])
            distances[groups.take(hits // len(TURNS)) == groups[rows, None]] = 64
            best = np.arange(len(hits)), distances.argmin(axis=1)
            found[:, table, rows] = distances[best], hits[best], best[1]

    firsts = np.arange(len(queries))
    distances, hits, warps = found[:, found[0].argmin(axis=0), firsts]
    seconds, turns = np.divmod(hits, len(TURNS))
    max_bits = MAX_BITS_AMONG_MANY if len(hashes) > MANY else MAX_BITS
    return Pairs(firsts, seconds, WARPS[warps] @ TURNS[turns]).take(distances <= max_bits)


def warped_hashes(greys: np.ndarray) -> np.ndarray:
    """[images, warps]. Warping and the cosine transform are both linear, so one product does them all.

    pHash compares each frequency with their median. That is near 0, so the signs give nearly the same bits.
    """
    hashes = np.empty((len(greys), len(WARPS)), np.uint64)
    for rows in chunks(len(greys)):
        spectra = frequencies(greys[rows], SIDE // 2) @ _warped_transform()
        hashes[rows] = pack(spectra.reshape(-1, len(WARPS), 64) > 0)
    return hashes


def warped(greys: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Each miniature, sampled at its warp's positions. One warp may serve all."""
    matrices = np.broadcast_to(TO_PIXELS @ warps @ FROM_PIXELS, (len(greys), 3, 3))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    results = greys.astype(np.float32)
    for number, matrix in enumerate(matrices[:, :2]):
        results[number] = cv2.warpAffine(results[number], matrix, (SIDE, SIDE), None, flags, cv2.BORDER_REPLICATE)
    return results


def _turned(hashes: np.ndarray) -> np.ndarray:
    """[hashes, turns]. Mirroring an image changes the signs of its odd frequencies."""
    bits = np.unpackbits(hashes.astype("<u8").view(np.uint8)).astype(bool).reshape(-1, HASH_SIDE, HASH_SIDE)
    odd = np.arange(HASH_SIDE) % 2 == 1
    turned = []
    for mirror_x, mirror_y, swap in product((False, True), repeat=3):
        mirrored = bits ^ (odd & mirror_x) ^ (odd & mirror_y)[:, None]
        turned.append(pack((mirrored.swapaxes(1, 2) if swap else mirrored).reshape(-1, 64)))
    return np.stack(turned, axis=1)


@cache
def _warped_transform() -> np.ndarray:
    """The matrix from a miniature's lower frequencies to those of each warped window."""
    low = cosines(SIDE // 2, SIDE)
    waves = np.einsum("ay,bx->abyx", low, low).reshape(-1, SIDE, SIDE)
    return np.hstack([frequencies(warped(waves, warp)[:, MIDDLE, MIDDLE], HASH_SIDE) for warp in WARPS])
