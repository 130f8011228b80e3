"""Which images weights and their ancestors trained on: the text in `ModelCard.trained_on`.

It is Base64 of 24 bytes an image: part of its file's digest, its perceptual hash, and two hashes that confirm a match,
of its finer details and of its background.
"""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detector.data.records import Images
from detector.data.splitting.appearance import HASH_SIDE, MIDDLE, WINDOW, greys_of, hashes_of
from detector.data.splitting.groups import Grouping, find_groups, spread
from detector.data.splitting.hash_search import chunks, cosines, pack, search, unpack, warped, warped_hashes, warps_of
from detector.data.splitting.near_copies import NOISE, align, details, median_deviations
from detector.errors import UserError

_RECORD = np.dtype([("digest", "<u4"), ("hash", "<u8"), ("details", "<u8"), ("background", "<u4")])
UNKNOWN = "?"  # what weights remember that were trained elsewhere, on images that nobody has listed
_PREFIX = "1:"  # the version of this encoding

MAX_BITS = 12  # of the 64 in the perceptual hash, for a pair to be looked at
MAX_DETAIL_BITS = 8
MAX_BACKGROUND_BITS = 3
WORTH_ALIGNING = 22  # bits of the details

# The details are the next 64 frequencies after the perceptual hash's.
_FINE_SIDE = 12
_Y, _X = np.divmod(np.arange(_FINE_SIDE**2), _FINE_SIDE)
_COARSE = np.flatnonzero(np.maximum(_Y, _X) < HASH_SIDE)
_FINE = np.argsort(np.where(np.maximum(_Y, _X) < HASH_SIDE, np.inf, _Y**2 + _X**2), kind="stable")[:64]


class Recalled(NamedTuple):
    """One flag for each image."""

    exactly: np.ndarray  # that very file was trained on
    roughly: np.ndarray  # it is a near copy of a file that was trained on, and that is not among the images


def remember(earlier: str, images: Images) -> str:
    """`earlier` is what the starting weights remember, or empty."""
    records = np.zeros(len(images.files), _RECORD)
    records["digest"] = images.digests.astype(np.uint32)
    records["hash"] = hashes_of(images.appearances)
    greys = greys_of(images.appearances)
    for rows in chunks(len(records)):
        records["details"][rows] = _detail_hashes(greys[rows].astype(np.float32))
        records["background"][rows] = _background_hashes(greys[rows].astype(np.float32))
    return _encode(np.concatenate([_decode([earlier]), records]))


def merged(*trained_on: str) -> str:
    """What several weights remember between them."""
    return _encode(_decode(trained_on))


def seen(images: Images, trained_on: Sequence[str]) -> np.ndarray:
    """For each image, whether any of these weights trained on it, or on an image of its group."""
    if not any(trained_on):
        return np.zeros(len(images.files), bool)
    return seen_in(find_groups(images), trained_on)


def seen_in(grouping: Grouping, trained_on: Sequence[str]) -> np.ndarray:
    """Where all pictures look alike, only the very files count as seen, or no new one could ever be scored."""
    recalled = recall(grouping.images, trained_on)
    with_groups = spread(recalled.exactly | recalled.roughly, grouping.groups)
    return np.where(grouping.is_dominant, spread(recalled.exactly, grouping.originals), with_groups)


def recall(images: Images, trained_on: Sequence[str], among: np.ndarray | bool = True) -> Recalled:
    """Near copies are sought only `among` these images."""
    records = _decode(trained_on)
    digests = images.digests.astype(np.uint32)
    was_read = images.digests != 0
    exactly = np.isin(digests, records["digest"]) & was_read
    # A file that is at hand is compared by its pixels, in grouping, which is surer than by hashes.
    absent = records[~np.isin(records["digest"], digests)]
    roughly = np.zeros(len(digests), bool)
    unknown = was_read & ~exactly & among
    if len(absent) and unknown.any():
        roughly[unknown] = _match(greys_of(images.appearances)[unknown], absent)
    return Recalled(exactly=exactly, roughly=roughly)


def _match(greys: np.ndarray, records: np.ndarray) -> np.ndarray:
    candidates = search(warped_hashes(greys), records["hash"], range(32))
    matched = np.zeros(len(greys), bool)
    for _ in range(3):  # the nearest few records
        rows = np.flatnonzero(~matched & (candidates.distances.min(axis=1) <= MAX_BITS))
        columns = candidates.distances[rows].argmin(axis=1)
        others = candidates.others[rows, columns]
        warps = warps_of(candidates.poses[rows, columns])
        for part in chunks(len(rows)):
            matched[rows[part]] = _agree(greys[rows[part]], records[others[part]], warps[part])
        is_tried = candidates.others[rows] == others[:, None]
        candidates.distances[rows] = np.where(is_tried, MAX_BITS + 1, candidates.distances[rows])
    return matched


def _agree(greys: np.ndarray, records: np.ndarray, warps: np.ndarray) -> np.ndarray:
    laid = warped(greys, warps)
    distances = np.bitwise_count(_detail_hashes(laid) ^ records["details"])
    doubtful = np.flatnonzero((distances > MAX_DETAIL_BITS) & (distances <= WORTH_ALIGNING))
    pictures = details(greys[doubtful].astype(np.float32))
    refined = list(map(align, pictures, _sketches(records[doubtful]), warps[doubtful]))
    laid[doubtful] = warped(greys[doubtful], np.reshape(refined, (-1, 3, 3)))
    detail_bits = np.bitwise_count(_detail_hashes(laid) ^ records["details"])
    background_bits = np.bitwise_count(_background_hashes(laid) ^ records["background"])
    is_plain = median_deviations(laid[:, MIDDLE, MIDDLE].reshape(-1, WINDOW**2)) < 3 * NOISE  # so its hash is noise
    return (detail_bits <= MAX_DETAIL_BITS) & (is_plain | (background_bits <= MAX_BACKGROUND_BITS))


def _background_hashes(greys: np.ndarray) -> np.ndarray:
    """The signs of 32 low frequencies, once what stands out from the usual shades is blanked."""
    pixels = greys[:, MIDDLE, MIDDLE].reshape(-1, WINDOW**2)
    pixels = (pixels - np.median(pixels, axis=1, keepdims=True)) / (median_deviations(pixels)[:, None] + 2 * NOISE)
    usual = (pixels * np.exp(-np.square(pixels) / 8) + 0.1 * np.tanh(pixels)).reshape(-1, WINDOW, WINDOW)
    low = cosines(6, WINDOW)
    bits = (low @ usual @ low.T).reshape(-1, 36)[:, 1:33] > 0
    return np.packbits(bits, axis=1).view("<u4")[:, 0]


def _detail_hashes(greys: np.ndarray) -> np.ndarray:
    low = cosines(_FINE_SIDE, WINDOW)
    frequencies = low @ details(greys)[:, MIDDLE, MIDDLE] @ low.T
    return pack(np.take(frequencies.reshape(-1, _FINE_SIDE**2), _FINE, axis=1) > 0)


def _sketches(records: np.ndarray) -> np.ndarray:
    """The waves that the bits stand for, added up. That is enough of a window to align another image with."""
    frequencies = np.zeros((len(records), _FINE_SIDE**2), np.float32)
    frequencies[:, _COARSE] = unpack(records["hash"]) - 0.5
    frequencies[:, _FINE] = unpack(records["details"]) - 0.5
    low = cosines(_FINE_SIDE, WINDOW)
    return low.T @ frequencies.reshape(-1, _FINE_SIDE, _FINE_SIDE) @ low


def _encode(records: np.ndarray) -> str:
    return _PREFIX + base64.b64encode(np.unique(records).tobytes()).decode() if len(records) else ""


def _decode(trained_on: Sequence[str]) -> np.ndarray:
    parts = [np.zeros(0, _RECORD)]
    for text in set(trained_on) - {"", UNKNOWN}:
        try:
            parts.append(np.frombuffer(base64.b64decode(text.removeprefix(_PREFIX), validate=True), _RECORD))
        except ValueError:
            raise UserError(
                "The weights' record of their training images is damaged, or a newer release wrote it. "
                "Copy the file again, or upgrade detector."
            ) from None
    return np.concatenate(parts)
