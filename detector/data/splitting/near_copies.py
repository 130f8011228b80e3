"""Pairs of images that show the same thing. Hashes suggest the pairs, and their aligned miniatures decide."""

from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from detector.data.splitting.appearance import MIDDLE, SIDE, greys_of, hashes_of
from detector.data.splitting.hash_search import (
    FROM_PIXELS,
    NO_MATCH,
    TO_PIXELS,
    Groups,
    chunks,
    search,
    warped,
    warped_hashes,
    warps_of,
)

# Correlations of two miniatures' details. Copies mostly pass 0.95, and other photos of one place stay under 0.8.
BEYOND_DOUBT = 0.99
ALIKE = 0.89
WORTH_ALIGNING = 0.45

# How far most pixels may differ: as a share of the image's contrast, within bounds in grey levels.
_COPY_ERROR = 0.12
_FRAME_ERROR = 0.27
_MIN_ERROR = 1.6
_MAX_COPY_ERROR = 2.5

MAX_BITS = 16  # by which the hashes of a pair that is compared may differ
MAX_BITS_AMONG_MANY = 11  # where some hash is always within more, by chance
NOISE = 2  # grey levels in a miniature that say nothing of the scene
_TABLES = 16  # in each search
MANY = 10_000  # images, past which fewer pairs are tried for each

_OFFSETS = np.arange(SIDE) - (SIDE - 1) / 2
_CIRCLE = np.flatnonzero(np.hypot(_OFFSETS, _OFFSETS[:, None]) <= 13)  # the pixels that a rotation keeps


class Links(NamedTuple):
    """Pairs of images, by position."""

    firsts: np.ndarray
    seconds: np.ndarray

    @classmethod
    def joined(cls, *parts: "Links") -> "Links":
        none = np.zeros(0, np.int64)
        firsts = np.concatenate([none, *(part.firsts for part in parts)])
        seconds = np.concatenate([none, *(part.seconds for part in parts)])
        return cls(firsts, seconds)

    @classmethod
    def between_equals(cls, keys: np.ndarray, rows: np.ndarray) -> "Links":
        """Link those of `rows` whose keys are equal."""
        _, firsts, numbers = np.unique(keys[rows], return_index=True, return_inverse=True)
        return cls(rows, rows[firsts[numbers]])

    def among(self, rows: np.ndarray) -> "Links":
        """For links that were found among `rows` of the images, the positions in all."""
        return Links(rows[self.firsts], rows[self.seconds])

    def take(self, rows: np.ndarray) -> "Links":
        return Links(self.firsts[rows], self.seconds[rows])

    def groups(self, count: int) -> np.ndarray:
        """For each of `count` images, a number that it shares with all that it is linked to, however indirectly."""
        from scipy.sparse import coo_array  # slow to import
        from scipy.sparse.csgraph import connected_components

        graph = coo_array((np.ones(len(self.firsts), bool), (self.firsts, self.seconds)), shape=(count, count))
        return connected_components(graph, directed=False)[1]


class Comparison(NamedTuple):
    """One flag for each pair."""

    alike: np.ndarray  # as frames are between which things have moved
    copies: np.ndarray


def link_near_copies(appearances: np.ndarray) -> Links:
    """Enough pairs to connect each image with its near copies."""
    count = len(appearances)
    links = Links.joined()
    if count < 2:
        return links
    greys = greys_of(appearances)
    queries = warped_hashes(greys)
    groups = np.arange(count)
    rejected = np.zeros(0, np.int64)  # as codes of pairs
    searches = 2 if count > MANY else 6
    for number in range(searches):
        # In a large set, one image of each group is enough to search again for.
        seekers = np.unique(groups, return_index=True)[1] if count > MANY else np.arange(count)
        tables = range(number * _TABLES, (number + 1) * _TABLES)
        candidates = search(queries[seekers], hashes_of(appearances), tables, Groups(groups[seekers], groups))
        codes = seekers[:, None] * count + candidates.others
        max_bits = MAX_BITS_AMONG_MANY if count > MANY else MAX_BITS
        is_open = (candidates.distances <= max_bits) & ~np.isin(codes, rejected)
        # Each image tries its candidates, the nearest first, until one is wrong. That bounds the work.
        while is_open.any():
            rows = np.flatnonzero(is_open.any(axis=1))
            columns = np.where(is_open[rows], candidates.distances[rows], NO_MATCH).argmin(axis=1)
            proposed = Links(seekers[rows], candidates.others[rows, columns])
            tried, outcomes = _one_for_each_pair_of_groups(proposed, groups, candidates.distances[rows, columns])
            cells = rows[tried], columns[tried]
            is_copy = compare(greys, proposed.take(tried), warps_of(candidates.poses[cells])).copies
            rejected = np.append(rejected, codes[cells][~is_copy])
            links = Links.joined(links, proposed.take(tried[is_copy]))
            groups = links.groups(count)
            is_open[rows[~is_copy[outcomes]]] = False
            is_open &= groups[candidates.others] != groups[seekers, None]
    return links


def _one_for_each_pair_of_groups(
    proposed: Links, groups: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the nearest proposals, and for every proposal, which of those stands for it."""
    ends = np.sort([groups[proposed.firsts], groups[proposed.seconds]], axis=0).astype(np.int64)
    codes = ends[0] * len(groups) + ends[1]
    order = np.argsort(distances, kind="stable")
    distinct, nearest = np.unique(codes[order], return_index=True)
    return order[nearest], np.searchsorted(distinct, codes)


def compare(greys: np.ndarray, pairs: Links, warps: np.ndarray | None = None) -> Comparison:
    """`warps` lay the first miniature of each pair roughly on the second."""
    count = len(pairs.firsts)
    if warps is None:
        warps = np.tile(np.eye(3), (count, 1, 1))
    likeness = np.empty(count)
    results = Comparison(alike=np.empty(count, bool), copies=np.empty(count, bool))
    for rows in chunks(count):
        laid = warped(greys[pairs.firsts[rows]], warps[rows])
        fixed = greys[pairs.seconds[rows]].astype(np.float32)
        likeness[rows] = correlation(details(laid), details(fixed))
        results.alike[rows], results.copies[rows] = _judge(likeness[rows], laid, fixed)

    # Aligning is the dear step. So the likeliest pairs go first, and a large set stops once that no longer pays.
    doubtful = np.flatnonzero(~results.copies & (likeness >= WORTH_ALIGNING))
    doubtful = doubtful[np.argsort(-likeness[doubtful], kind="stable")]
    poor_chunks = 0
    for chunk in chunks(len(doubtful)):
        tried = doubtful[chunk]
        aligned = _compare_aligned(greys[pairs.firsts[tried]], greys[pairs.seconds[tried]], warps[tried])
        results.alike[tried] |= aligned.alike
        results.copies[tried] = aligned.copies
        poor_chunks += aligned.copies.mean() < 0.1
        if len(greys) > MANY and poor_chunks > len(greys) / MANY:
            break
    return results


def _compare_aligned(moving: np.ndarray, fixed: np.ndarray, warps: np.ndarray) -> Comparison:
    fixed = fixed.astype(np.float32)
    refined = list(map(align, moving, fixed[:, MIDDLE, MIDDLE], warps))
    laid = warped(moving, np.array(refined))
    return _judge(correlation(details(laid), details(fixed)), laid, fixed)


def _judge(likeness: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> Comparison:
    """Similar objects can outweigh two different backgrounds. So where there is doubt, most pixels must agree too."""
    results = Comparison(alike=likeness >= BEYOND_DOUBT, copies=likeness >= BEYOND_DOUBT)
    doubtful = np.flatnonzero(~results.copies & (likeness >= ALIKE))
    doubtful = doubtful[~_backgrounds_differ(firsts[doubtful], seconds[doubtful])]
    blur = _blur(1.2)  # noise and resampling differ in the fine detail alone
    first_pixels = _centred_circles(blur @ firsts[doubtful] @ blur)
    second_pixels = _centred_circles(blur @ seconds[doubtful] @ blur)
    gains = np.vecdot(first_pixels, second_pixels) / (np.vecdot(first_pixels, first_pixels) + 1)
    errors = median_deviations(second_pixels - gains[:, None] * first_pixels)
    contrasts = median_deviations(second_pixels)
    results.copies[doubtful] = errors <= np.clip(_COPY_ERROR * contrasts, _MIN_ERROR, _MAX_COPY_ERROR)
    results.alike[doubtful] = errors <= np.maximum(_MIN_ERROR, _FRAME_ERROR * contrasts)
    return results


def _backgrounds_differ(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Whether both have a pattern in the quarter of the picture with the fewest edges, and not the same one."""
    energy = np.square(_edges(firsts, broad=1.2)) + np.square(_edges(seconds, broad=1.2))
    activity = _circles(_blur(1.2) @ energy @ _blur(1.2))
    quiet = np.argpartition(activity, len(_CIRCLE) // 4, axis=1)[:, : len(_CIRCLE) // 4]
    patterns = []
    for greys in (firsts, seconds):
        pixels = np.take_along_axis(_circles(greys), quiet, axis=1)
        pixels -= np.median(pixels, axis=1, keepdims=True)
        limits = 3 * np.median(np.abs(pixels), axis=1, keepdims=True)  # the inside of a plain object is quiet too
        patterns.append(pixels.clip(-limits, limits))
    spreads = np.sqrt(np.square(patterns).mean(axis=2))
    covariances = (patterns[0] * patterns[1]).mean(axis=1)
    return (spreads.min(axis=0) > 1.5 * NOISE) & (covariances < 0.8 * spreads.prod(axis=0))


def align(grey: np.ndarray, window: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Refine the warp that lays a miniature on the middle of another."""
    matrix = (TO_PIXELS @ warp @ FROM_PIXELS).astype(np.float32)
    matrix[:2, 2] += matrix[:2, :2].sum(axis=1) * MIDDLE.start  # it now starts at the window's corner
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 2e-3
    no_mask: Any = None  # OpenCV takes None here, though its type hints do not say so
    try:
        _, matrix[:2] = cv2.findTransformECC(
            window, grey.astype(np.float32), matrix[:2], cv2.MOTION_AFFINE, criteria, no_mask, gaussFiltSize=1
        )
    except cv2.error:  # the two have nothing in common
        return warp
    matrix[:2, 2] -= matrix[:2, :2].sum(axis=1) * MIDDLE.start
    return FROM_PIXELS @ matrix @ TO_PIXELS


def details(greys: np.ndarray) -> np.ndarray:
    """Edges and texture, each against the contrast around it, so that neither light nor one bright object decides."""
    edges = _edges(greys, broad=2)
    contrast = _blur(2) @ np.square(edges) @ _blur(2)
    return edges / np.sqrt(contrast + NOISE**2)


def _edges(greys: np.ndarray, broad: float) -> np.ndarray:
    """A difference of Gaussians."""
    return _blur(0.6) @ greys @ _blur(0.6) - _blur(broad) @ greys @ _blur(broad)


def correlation(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Of each pair of miniatures, in the middle."""
    firsts = _centred_circles(firsts)
    seconds = _centred_circles(seconds)
    return np.vecdot(firsts, seconds) / np.sqrt(np.vecdot(firsts, firsts) * np.vecdot(seconds, seconds) + 1)


def _circles(greys: np.ndarray) -> np.ndarray:
    return np.take(greys.reshape(-1, SIDE**2), _CIRCLE, axis=1)


def _centred_circles(greys: np.ndarray) -> np.ndarray:
    pixels = _circles(greys)
    return pixels - pixels.mean(axis=1, keepdims=True)


def median_deviations(pixels: np.ndarray) -> np.ndarray:
    return np.median(np.abs(pixels - np.median(pixels, axis=1, keepdims=True)), axis=1)


@cache
def _blur(sigma: float) -> np.ndarray:
    """A symmetric matrix that blurs along one axis."""
    return cv2.GaussianBlur(np.eye(SIDE, dtype=np.float32), (0, 1), sigma, borderType=cv2.BORDER_REFLECT)
