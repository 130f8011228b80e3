"""Stills that look like frames of one video: things have moved between them, or the camera has."""

import numpy as np

from detector.data.splitting.appearance import SIDE
from detector.data.splitting.hash_search import chunks, cosines
from detector.data.splitting.near_copies import MANY, Links, compare, correlation

SAME_GREY = 2  # levels by which a pixel may differ between frames
SAME_BACKGROUND = 0.3  # the share of pixels that must agree in place, and not a little to one side
_SEARCHES = 24
_PROBES = 5  # pixels that each search sorts the images by
_NEAREST = 4
_NEAR = 0.25  # the distance between two layouts, each of length 1
_NEAR_A_CLIP = 0.45  # for an image that has neighbours already, and so may be where a camera starts to pan
_LONG_CLIP = 12  # frames


def link_frames(greys: np.ndarray, copies: Links) -> Links:
    """Pairs beyond what `copies` connects."""
    links = _link_backgrounds(greys, copies.groups(len(greys)))
    # The later rounds take so few images of a group that their nearest cannot all be its own.
    rounds = [1] if len(greys) > MANY else [len(greys), _NEAREST - 1, 1]
    for number, per_group in enumerate(rounds):
        groups = Links.joined(copies, links).groups(len(greys))
        links = Links.joined(links, _link_nearest(greys, groups, per_group, with_lone=number == 0))
    return links


def look_like_frames(greys: np.ndarray, pairs: Links) -> np.ndarray:
    alike = _share_backgrounds(greys[:, ::2, ::2], pairs)
    alike[~alike] = compare(greys, pairs.take(~alike)).alike
    return alike


def order_by_looks(greys: np.ndarray) -> np.ndarray:
    """An order in which similar images lie together, as frames would in time."""
    from scipy.sparse import csr_array  # slow to import
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    pixels = greys[:, ::2, ::2].reshape(len(greys), -1).astype(np.float32)
    pixels -= pixels.mean(axis=0)
    _, directions = np.linalg.eigh(pixels.T @ pixels)
    pairs = _nearest(pixels @ directions[:, -12:], np.arange(len(pixels)), np.inf)
    graph = csr_array((np.ones(len(pairs.firsts)), pairs), shape=(len(greys), len(greys)))
    return reverse_cuthill_mckee(graph)


def _link_nearest(greys: np.ndarray, groups: np.ndarray, per_group: int, with_lone: bool) -> Links:
    """Compare some images of each group with the most similar in other groups.

    Hashes miss these where a scene has little but a horizon, as most of their bits are then noise.
    """
    order = np.argsort(groups, kind="stable")
    places = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    sample = order[places < per_group]
    low = cosines(5, SIDE)
    layouts = np.concatenate([low @ greys[sample[rows]] @ low.T for rows in chunks(len(sample))])
    layouts = layouts.reshape(len(sample), -1)[:, 1:]
    layouts /= np.linalg.norm(layouts, axis=1, keepdims=True) + 1
    has_company = np.bincount(groups)[groups[sample]] > 1
    pairs = _nearest(layouts, np.flatnonzero(has_company), _NEAR_A_CLIP)
    if with_lone:  # a lone image has the same neighbours in every round
        pairs = Links.joined(pairs, _nearest(layouts, np.flatnonzero(~has_company), _NEAR))
    pairs = pairs.among(sample)
    pairs = pairs.take(groups[pairs.firsts] != groups[pairs.seconds])
    if len(greys) > MANY:  # one pair for each group, to bound the work
        pairs = pairs.take(np.unique(groups[pairs.firsts], return_index=True)[1][:MANY])
    return pairs.take(compare(greys, pairs).alike | _are_strays(greys, groups, pairs))


def _are_strays(greys: np.ndarray, groups: np.ndarray, pairs: Links) -> np.ndarray:
    """A lone image that is nearly a frame of a long clip is most likely one, spoilt by a flash or a shutter."""
    sizes = np.bincount(groups)[groups]
    strays = (sizes[pairs.firsts] == 1) & (sizes[pairs.seconds] >= _LONG_CLIP)
    strays[strays] = correlation(greys[pairs.firsts[strays]], greys[pairs.seconds[strays]]) >= 0.9
    return strays


def _nearest(points: np.ndarray, rows: np.ndarray, max_distance: float) -> Links:
    """Each of `rows` with its nearest points, in order."""
    from scipy.spatial import KDTree

    # A tree cannot part equal points, and would compare them all with each other.
    points = points + np.random.default_rng(0).normal(0, 1e-5, points.shape)
    slack = 3 if len(points) > MANY else 0  # an exact search is slow in many dimensions
    _, nearest = KDTree(points).query(points[rows], _NEAREST + 1, slack, distance_upper_bound=max_distance)
    numbers, places = np.nonzero(nearest < len(points))
    return Links(rows[numbers], nearest[numbers, places])


def _link_backgrounds(greys: np.ndarray, groups: np.ndarray) -> Links:
    """A camera that stands still gives the same background in the same place, whatever moves in front of it."""
    sparse = np.ascontiguousarray(greys[:, ::2, ::2])
    pixels = sparse.reshape(len(sparse), -1)
    random = np.random.default_rng(0)
    parts = []
    for _ in range(_SEARCHES):
        probed = pixels[:, random.choice(pixels.shape[1], _PROBES, replace=False)].astype(np.int64)
        shades = (probed + random.integers(8)) // 8
        keys = shades @ 64 ** np.arange(_PROBES)
        order = np.argsort(keys, kind="stable")
        is_pair = (np.diff(keys[order]) == 0) & (np.diff(groups[order]) != 0)
        pairs = Links(order[:-1][is_pair], order[1:][is_pair])
        parts.append(pairs.take(_share_backgrounds(sparse, pairs)))
    return Links.joined(*parts)


def _share_backgrounds(sparse: np.ndarray, pairs: Links) -> np.ndarray:
    """A plain background agrees with any other of its shade, shifted or not, and so is no evidence."""
    shared = np.zeros(len(pairs.firsts), bool)
    for rows in chunks(len(shared)):
        firsts = sparse[pairs.firsts[rows]].astype(np.int16)
        seconds = sparse[pairs.seconds[rows]].astype(np.int16)
        sideways = _agreement(firsts[:, :, 2:], seconds[:, :, :-2])
        downwards = _agreement(firsts[:, 2:], seconds[:, :-2])
        shared[rows] = _agreement(firsts, seconds) >= np.maximum(sideways, downwards) + SAME_BACKGROUND
    return shared


def _agreement(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    return (np.abs(firsts - seconds) <= SAME_GREY).mean(axis=(1, 2))
