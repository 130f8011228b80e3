"""Images that look alike or overlap. Miniatures show that much, but never that one is a copy."""

from contextlib import suppress
from typing import Any

import cv2
import numpy as np

from detector.data.splitting.appearance import MIDDLE, NOISE, SIDE, blurred, chunks, cosines, details, frequencies
from detector.data.splitting.hash_search import FROM_PIXELS, TO_PIXELS, propose, warp_of, warped, warped_hashes
from detector.data.splitting.pairs import MANY, Pairs, connect, nearest
from detector.ops.ranks import ranks

# Correlations of two miniatures' details. Copies mostly pass 0.95, and other photos of one place stay under 0.8.
ALIKE = 0.9
WORTH_ALIGNING = 0.3
# Distances between two outlines, each of length 1.
NEAR = 0.45
SAME_OUTLINE = 0.02  # as of dark frames, whose details are mostly noise
SAME_OVERLAP = 0.4  # the most that two tiles may differ, as a fraction of what they do two pixels further on

_OFFSETS = np.arange(SIDE) - (SIDE - 1) / 2
CIRCLE = np.hypot(_OFFSETS, _OFFSETS[:, None]) <= 13  # the pixels that a rotation keeps


def find_alike(greys: np.ndarray, hashes: np.ndarray) -> Pairs:
    """Enough pairs to connect the images that look alike once they are aligned."""
    queries = warped_hashes(greys)
    alike = similar_outlines(greys, np.arange(len(greys)), 0, SAME_OUTLINE)
    for attempt in range(2 if len(greys) > MANY else 4):
        groups = connect(len(greys), alike)
        by_hashes = propose(queries, hashes, groups, attempt)
        proposed = Pairs.joined(by_hashes, similar_outlines(greys, groups, attempt, NEAR))
        for rows in chunks(len(proposed.firsts)):
            alike = Pairs.joined(alike, _aligned_and_alike(greys, proposed.take(rows)))
    return alike


def find_overlaps(greys: np.ndarray) -> Pairs:
    """Tiles that were cut from one picture with an overlap, side by side or one above the other."""
    beside = _overlaps_in_x(greys)
    above = _overlaps_in_x(greys.swapaxes(1, 2))
    swap = np.eye(3)[[1, 0, 2]]
    return Pairs.joined(beside, above._replace(warps=swap @ above.warps @ swap))


def order_by_looks(greys: np.ndarray) -> np.ndarray:
    """An order in which similar images lie together, as frames would in time."""
    from scipy.sparse import csr_array  # slow to import
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    outlines = frequencies(greys, 6)
    firsts, seconds, _ = nearest(outlines, outlines, 5)
    return reverse_cuthill_mckee(csr_array((np.ones(len(firsts)), (firsts, seconds))))


def similar_outlines(greys: np.ndarray, groups: np.ndarray, attempt: int, limit: float) -> Pairs:
    """Images of different groups with a similar outline. Hashes miss these where a scene has little but a horizon.

    Later attempts take so few images of a group that their nearest cannot all be its own.
    """
    order = np.lexsort((np.random.default_rng(attempt).random(len(groups)), groups))
    sample = order[ranks(groups[order]) < 3]
    outlines = frequencies(greys[sample], 5)[:, 1:]
    outlines /= np.linalg.norm(outlines, axis=1, keepdims=True) + 1
    pairs = nearest(outlines, outlines, 2 if len(greys) > MANY else 5, limit).among(sample)
    return pairs.take(groups[pairs.firsts] != groups[pairs.seconds])


def _aligned_and_alike(greys: np.ndarray, pairs: Pairs) -> Pairs:
    firsts = greys[pairs.firsts].astype(np.float32)
    seconds = greys[pairs.seconds].astype(np.float32)
    warps = pairs.warps.copy()
    likeness = _likeness(warped(firsts, warps), seconds)
    doubtful = np.flatnonzero((likeness >= WORTH_ALIGNING) & (likeness < ALIKE))
    for row in doubtful:
        warps[row] = _aligned(firsts[row], seconds[row], warps[row])
    likeness[doubtful] = _likeness(warped(firsts[doubtful], warps[doubtful]), seconds[doubtful])
    return pairs._replace(warps=warps).take(likeness >= ALIKE)


def _aligned(first: np.ndarray, second: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Refine the warp, on the middle of the second miniature."""
    from_window = FROM_PIXELS @ warp_of(x=MIDDLE.start, y=MIDDLE.start)
    matrix = (TO_PIXELS @ warp @ from_window).astype(np.float32)
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 2e-3
    no_mask: Any = None  # OpenCV takes None here, though its type hints do not say so
    with suppress(cv2.error):  # the two have nothing in common
        window = second[MIDDLE, MIDDLE]
        _, matrix[:2] = cv2.findTransformECC(window, first, matrix[:2].copy(), cv2.MOTION_AFFINE, criteria, no_mask, 1)
    return FROM_PIXELS @ matrix @ np.linalg.inv(from_window)


def _likeness(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """The correlation of each pair's details."""
    firsts = details(firsts)[:, CIRCLE]
    seconds = details(seconds)[:, CIRCLE]
    return np.vecdot(firsts, seconds) / np.sqrt(np.vecdot(firsts, firsts) * np.vecdot(seconds, seconds) + 1)


def _overlaps_in_x(greys: np.ndarray) -> Pairs:
    """The left edge of each miniature is sought among the columns of all others."""
    low = cosines(13, SIDE)
    columns = np.concatenate([blurred(greys[rows], 0.9).mT @ low.T for rows in chunks(len(greys))])
    inner_columns = columns[:, 4:].reshape(-1, len(low))
    seconds, hits, _ = nearest(columns[:, 1], inner_columns, 2 if len(greys) > MANY else 12, limit=2 * SIDE)
    firsts = hits // (SIDE - 4)
    firsts, seconds = np.divmod(np.unique((firsts * len(greys) + seconds)[firsts != seconds]), len(greys))
    patterns = columns[..., 1:] * np.arange(1, len(low), dtype=np.float32) ** 0.75  # so that fine detail counts too
    patterns /= np.linalg.norm(patterns, axis=2, keepdims=True) + 10 * NOISE
    shifts = [_shift_between(patterns[firsts[rows]], patterns[seconds[rows]]) for rows in chunks(len(firsts))]
    pairs = Pairs(firsts, seconds, np.array([warp_of(x=x) for x in range(SIDE)])[np.concatenate(shifts)])
    return pairs.take(pairs.warps[:, 0, 2] > 0)


def _shift_between(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """The shift at which the columns agree, or 0. Plain areas agree at any, so those beside it must be far worse."""
    squares = np.vecdot(firsts, firsts)[:, :, None] + np.vecdot(seconds, seconds)[:, None] - 2 * firsts @ seconds.mT
    distances = np.sqrt(squares.clip(0))  # between every two columns
    errors = np.transpose([distances.diagonal(-x, 1, 2).mean(axis=1) for x in range(SIDE)]) + 0.02
    shifts = errors[:, 2:-2].argmin(axis=1) + 2
    before, least, after = (errors[np.arange(len(errors)), shifts + step] for step in (-2, 0, 2))
    return np.where(least <= SAME_OVERLAP * np.minimum((before + after) / 2, 1), shifts, 0)
