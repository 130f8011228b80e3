"""Find the hashes that images would have if they were mirrored, turned or cropped, in a fixed time for each image.

A *warp* is a 3 x 3 matrix from the positions of one miniature to those of another, both counted from their centres.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from detector.data.splitting.appearance import HASH_SIDE, MIDDLE, SIDE, WINDOW

NO_MATCH = 255  # in place of a distance
_CHUNK = 256  # images at a time, so that the arrays stay in the processor's cache
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads any keys over a table


def _warp(degrees: float = 0, zoom: float = 1, x: float = 0, y: float = 0) -> np.ndarray:
    cos = zoom * math.cos(math.radians(degrees))
    sin = zoom * math.sin(math.radians(degrees))
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def _crops(zoom: float, shifts: tuple[float, ...]) -> list[np.ndarray]:
    return [_warp(zoom=zoom, x=x, y=y) for x, y in product(shifts, shifts)]


# A hash survives about a pixel of misalignment, which sets the steps. Either image of a pair may be the one that is
# warped, so none of these zooms out.
WARPS = np.array(
    [
        *_crops(1, (0, -1.5, 1.5)),
        *(_warp(x=x) for x in (-4.5, -3, 3, 4.5)),  # a camera that pans
        *(_warp(y=y) for y in (-4.5, -3, 3, 4.5)),
        *_crops(0.92, (0, -1.3, 1.3)),
        *_crops(0.83, (0, -1.2, 1.2, -2.4, 2.4)),
        *(_warp(degrees) for degrees in (-24, -18, -12, -6, 6, 12, 18, 24)),
        *(_warp(degrees, 0.88) for degrees in (-14, -7, 7, 14)),
    ]
)
TO_PIXELS = _warp(x=(SIDE - 1) / 2, y=(SIDE - 1) / 2)
FROM_PIXELS = np.linalg.inv(TO_PIXELS)
_ORIENTATIONS = list(product((False, True), repeat=3))  # whether x is mirrored, y is mirrored, and the two are swapped


class Candidates(NamedTuple):
    """[images, tables]: the nearest hash that each table gave for each image."""

    distances: np.ndarray  # in bits, or NO_MATCH
    others: np.ndarray  # the position of that hash
    poses: np.ndarray  # what `warps_of` turns into the warp from that image to this one


class Groups(NamedTuple):
    of_queries: np.ndarray
    of_hashes: np.ndarray


def search(queries: np.ndarray, hashes: np.ndarray, tables: range, groups: Groups | None = None) -> Candidates:
    """Locality-sensitive hashing: each table files `hashes` under a random part of their bits, one to a slot.

    `queries` are from `warped_hashes`. With `groups`, no query finds a hash of its own group.
    """
    entries = _in_all_orientations(hashes).ravel()
    key_bits = max(len(entries).bit_length() + 1, 12)
    shape = len(queries), len(tables)
    candidates = Candidates(np.empty(shape, np.uint8), np.empty(shape, np.int32), np.empty(shape, np.int32))
    for column, seed in enumerate(tables):
        random = np.random.default_rng(seed)
        mask = pack(random.permutation(64) < key_bits - 2)
        slots = np.zeros(2**key_bits, np.int32)
        filing_order = random.permutation(len(entries))
        slots[_keys(entries.take(filing_order), mask, key_bits)] = filing_order
        for rows in chunks(len(queries)):
            hits = slots.take(_keys(queries[rows], mask, key_bits))  # [images, warps]
            others = hits // len(_ORIENTATIONS)
            distances = np.bitwise_count(entries.take(hits) ^ queries[rows])
            if groups is not None:
                distances[groups.of_hashes.take(others) == groups.of_queries[rows, None]] = NO_MATCH
            best_warps = distances.argmin(axis=1)
            best = np.arange(len(best_warps)), best_warps
            candidates.distances[rows, column] = distances[best]
            candidates.others[rows, column] = others[best]
            candidates.poses[rows, column] = best_warps * len(_ORIENTATIONS) + hits[best] % len(_ORIENTATIONS)
    return candidates


def warped_hashes(greys: np.ndarray) -> np.ndarray:
    """[images, warps]. Warping and the cosine transform are both linear, so one product does them all.

    pHash compares each frequency with their median. That is near 0, so the signs give nearly the same bits.
    """
    hashes = np.empty((len(greys), len(WARPS)), np.uint64)
    halve, transform = _warped_transform()
    for rows in chunks(len(greys)):
        coarse = halve @ greys[rows].astype(np.float32) @ halve.T
        frequencies = coarse.reshape(len(coarse), -1) @ transform
        hashes[rows] = pack(frequencies.reshape(len(coarse), len(WARPS), 64) > 0)
    return hashes


def warps_of(poses: np.ndarray) -> np.ndarray:
    turns = []
    for mirror_x, mirror_y, swap in _ORIENTATIONS:
        mirror = np.diag([-1 if mirror_x else 1, -1 if mirror_y else 1, 1])
        turns.append(mirror[[1, 0, 2]] if swap else mirror)
    warps, orientations = np.divmod(poses, len(_ORIENTATIONS))
    return WARPS[warps] @ np.array(turns)[orientations]


def warped(greys: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Each miniature, sampled at its warp's positions."""
    matrices = (TO_PIXELS @ warps @ FROM_PIXELS)[:, :2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    results = greys.astype(np.float32)
    for number, matrix in enumerate(matrices):
        results[number] = cv2.warpAffine(results[number], matrix, (SIDE, SIDE), None, flags, cv2.BORDER_REPLICATE)
    return results


def cosines(frequencies: int, side: int) -> np.ndarray:
    """[frequencies, side]: the lowest rows of the orthonormal cosine transform."""
    return cv2.dct(np.eye(side, dtype=np.float32), flags=cv2.DCT_ROWS).T[:frequencies]


def pack(bits: np.ndarray) -> np.ndarray:
    """[..., 64] of bool as [...] of uint64."""
    return np.packbits(bits, axis=-1).view("<u8")[..., 0]


def unpack(hashes: np.ndarray) -> np.ndarray:
    return np.unpackbits(hashes.astype("<u8")[:, None].view(np.uint8), axis=1).astype(bool)


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def _keys(hashes: np.ndarray, mask: np.ndarray, key_bits: int) -> np.ndarray:
    return ((hashes & mask) * _SCRAMBLE >> np.uint64(64 - key_bits)).view(np.int64)


def _in_all_orientations(hashes: np.ndarray) -> np.ndarray:
    """[hashes, 8]. Mirroring an image changes the signs of its odd frequencies."""
    bits = unpack(hashes).reshape(-1, HASH_SIDE, HASH_SIDE)
    odd = np.arange(HASH_SIDE) % 2 == 1
    oriented = []
    for mirror_x, mirror_y, swap in _ORIENTATIONS:
        mirrored = bits ^ (odd & mirror_x) ^ (odd & mirror_y)[:, None]
        oriented.append(pack((mirrored.swapaxes(1, 2) if swap else mirrored).reshape(-1, 64)))
    return np.stack(oriented, axis=1)


@cache
def _warped_transform() -> tuple[np.ndarray, np.ndarray]:
    """The matrix that keeps a miniature's lower frequencies, and the one from those to each warped window's."""
    halve = cosines(SIDE // 2, SIDE)
    waves = np.einsum("ay,bx->yxab", halve, halve).reshape(SIDE, SIDE, -1)
    low = cosines(HASH_SIDE, WINDOW)
    columns = []
    for warp in WARPS:
        parts = [warped(part[None], warp[None])[0] for part in np.split(waves, 2, axis=2)]  # OpenCV's limit on channels
        windows = np.concatenate(parts, axis=2)[MIDDLE, MIDDLE].transpose(2, 0, 1)
        columns.append((low @ windows @ low.T).reshape(len(windows), 64))
    return halve, np.hstack(columns)
