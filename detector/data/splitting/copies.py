"""Confirm copies by their labels. A copy has the same objects in the same places, and another shot has other objects.

Labels prove nothing where they could agree by chance: with one object before a background that other images have too,
or with objects that are always in the same places. Such an image has no copies but those with the very same pixels.
"""

import numpy as np

from detector.data.records import LAYOUT_SIDE, Images
from detector.data.splitting.appearance import SIDE, detail_hashes, greys_of
from detector.data.splitting.backgrounds import MAX_TWINS
from detector.data.splitting.hash_search import TURNS, warped
from detector.data.splitting.pairs import Pairs, nearest

KEPT_BOXES = 4  # of each image, in its signature
SIGNATURE = np.dtype([("details", "<u8"), ("boxes", "u1", (KEPT_BOXES, 4))])
MAX_DETAIL_BITS = 12  # of 64, by which a copy's hash may differ
MAX_CHANCE = 0.02  # that another of the images has the same boxes


def has_telling_boxes(layouts: np.ndarray, own_background: np.ndarray, with_copies: bool) -> np.ndarray:
    """Whether an image that looks like this one, and has its boxes, must be a copy.

    The images must all differ. `with_copies` says that the copies are sought among them.
    """
    boxes = layouts[:, :KEPT_BOXES]
    is_box = boxes.any(axis=2)
    places = (boxes // 8).view("<u4")[..., 0]
    _, numbers, counts = np.unique(places, return_inverse=True, return_counts=True)
    uses = counts[numbers]  # how many boxes of all the images are in the place of each
    expected_uses = 2 if with_copies else 1
    max_uses = np.where(own_background, MAX_TWINS, expected_uses) + len(boxes) / 250
    has_rare_box = (is_box & (uses <= max_uses[:, None])).any(axis=1)
    # A place that no other image uses is rare, and not impossible.
    frequencies = np.where(is_box, (uses - expected_uses).clip(0) + 0.1, len(boxes)) / len(boxes)
    chances = len(boxes) * frequencies.prod(axis=1)
    return has_rare_box & (own_background | (chances <= MAX_CHANCE))


def signatures_of(images: Images, is_telling: np.ndarray) -> np.ndarray:
    """What `match_signatures` needs of an image. It has no boxes where they would prove nothing."""
    signatures = np.zeros(len(is_telling), SIGNATURE)
    signatures["details"] = detail_hashes(greys_of(images.appearances))
    signatures["boxes"][is_telling] = images.layouts[is_telling, :KEPT_BOXES]
    return signatures


def match_signatures(images: Images, is_telling: np.ndarray, signatures: np.ndarray) -> Pairs:
    """Images with the signatures that they are copies of: flipped, turned, resized, recoloured or compressed."""
    rows = np.flatnonzero(is_telling)
    known = np.flatnonzero(signatures["boxes"].any(axis=(1, 2)))
    greys = greys_of(images.appearances)
    points = _as_points(signatures["boxes"][known])
    matches = []
    for turn in TURNS:
        queries = _as_points(_moved(images.layouts[rows, :KEPT_BOXES], np.linalg.inv(turn)))
        firsts, seconds, _ = nearest(queries, points, MAX_TWINS, limit=1.5, norm=np.inf)
        pairs = Pairs.in_place(rows[firsts], known[seconds])
        hashes = detail_hashes(warped(greys[pairs.firsts], turn))
        matches.append(pairs.take(np.bitwise_count(hashes ^ signatures["details"][pairs.seconds]) <= MAX_DETAIL_BITS))
    return Pairs.joined(*matches)


def with_same_objects(pairs: Pairs, layouts: np.ndarray) -> Pairs:
    """The pairs in which most objects of the part that both images show are in the same places."""

    def agree(pairs: Pairs) -> np.ndarray:
        own = layouts[pairs.firsts].astype(np.float64)
        laid = _moved(layouts[pairs.seconds], pairs.warps)
        sides = (own[..., 2:] - own[..., :2]).max(axis=2)
        gaps = np.abs(_centres(own)[:, :, None] - _centres(laid)[:, None]).max(axis=3)
        is_near = (gaps <= 0.02 * LAYOUT_SIDE + 0.15 * sides[..., None]) & laid.any(axis=2, keepdims=True).mT
        matched = (is_near.any(axis=2) & own.any(axis=2)).sum(axis=1)
        shown = np.maximum(_count_inside(laid), _count_inside(_moved(own, np.linalg.pinv(pairs.warps))))
        return matched > shown / 2

    return pairs.where(agree)


def _moved(layouts: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """The boxes, with two opposite corners of each at their warped positions."""
    warps = np.reshape(warps, (-1, 1, 3, 3))
    corners = layouts.reshape(*layouts.shape[:2], 2, 2) - LAYOUT_SIDE / 2
    shifts = warps[..., None, :2, 2] * LAYOUT_SIDE / SIDE
    moved = corners @ warps[..., :2, :2].swapaxes(2, 3) + shifts + LAYOUT_SIDE / 2
    return np.sort(moved, axis=2).reshape(layouts.shape) * layouts.any(axis=2, keepdims=True)


def _as_points(boxes: np.ndarray) -> np.ndarray:
    """Sorted, as boxes of about one size may be listed in any order."""
    return np.sort(boxes, axis=1).reshape(-1, 4 * KEPT_BOXES)


def _centres(layouts: np.ndarray) -> np.ndarray:
    return (layouts[..., :2] + layouts[..., 2:]) / 2


def _count_inside(layouts: np.ndarray) -> np.ndarray:
    centres = _centres(layouts)
    return ((centres > 0) & (centres < LAYOUT_SIDE)).all(axis=2).sum(axis=1)
