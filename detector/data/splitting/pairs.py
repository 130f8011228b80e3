"""Pairs of images, and the groups that they connect. A *numbering* gives each image the number of its group."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detector.data.splitting.appearance import chunks

MANY = 5_000  # images, past which searches are less thorough


class Pairs(NamedTuple):
    """Images by their positions."""

    firsts: np.ndarray
    seconds: np.ndarray
    warps: np.ndarray  # [pairs, 3, 3]: from positions in the second miniature to the first, counted from the centres

    @classmethod
    def in_place(cls, firsts: np.ndarray, seconds: np.ndarray) -> "Pairs":
        return cls(firsts, seconds, np.broadcast_to(np.eye(3), (len(firsts), 3, 3)))

    @classmethod
    def joined(cls, *parts: "Pairs") -> "Pairs":
        none = cls.in_place(np.zeros(0, np.int64), np.zeros(0, np.int64))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    @classmethod
    def of_equals(cls, keys: np.ndarray) -> "Pairs":
        """Enough pairs to connect equal keys. An empty key or 0 is unknown, and equals no other."""
        rows = np.flatnonzero(keys.astype(bool))
        _, firsts, numbers = np.unique(keys[rows], return_index=True, return_inverse=True)
        return cls.in_place(rows, rows[firsts[numbers]])

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(self.firsts[rows], self.seconds[rows], self.warps[rows])

    def where(self, test: Callable[["Pairs"], np.ndarray]) -> "Pairs":
        """Those that pass a test, which is given a few at a time."""
        return self.take(np.concatenate([test(self.take(rows)) for rows in chunks(len(self.firsts))]))

    def among(self, rows: np.ndarray) -> "Pairs":
        """For pairs that were found among `rows` of the images, the positions in all."""
        return Pairs(rows[self.firsts], rows[self.seconds], self.warps)


def connect(count: int, *parts: Pairs) -> np.ndarray:
    """The numbering of `count` images in which all that pairs connect, however indirectly, are one group."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    firsts, seconds, _ = Pairs.joined(*parts)
    graph = coo_array((np.ones(len(firsts), bool), (firsts, seconds)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def group_sizes(numbering: np.ndarray) -> np.ndarray:
    """For each image, the size of its group."""
    return np.bincount(numbering)[numbering]


def spread(marked: np.ndarray, numbering: np.ndarray) -> np.ndarray:
    """Whether each image is in a group with one that is marked."""
    return np.isin(numbering, numbering[marked])


def nearest(queries: np.ndarray, points: np.ndarray, count: int, limit: float = np.inf, norm: float = 2) -> Pairs:
    """Each query with its `count` nearest points within `limit`, the nearest first."""
    from scipy.spatial import KDTree

    # A tree cannot part equal points, and would compare them all with each other.
    points = points + np.random.default_rng(0).normal(0, 1e-5, points.shape)
    slack = 3 if len(queries) > MANY and norm == 2 else 0  # an exact search is slow in many dimensions
    _, found = KDTree(points).query(queries, range(1, count + 1), slack, norm, limit)
    rows, ranks = np.nonzero(found < len(points))
    return Pairs.in_place(rows, found[rows, ranks])
