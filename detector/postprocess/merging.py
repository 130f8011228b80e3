"""Merge the detections of overlapping tiles, and of the whole image, into one list.

Two boxes from different views are one object if they agree wherever both views can see. A box that a tile's edge cuts
is only a part of an object: it yields to a view that sees more, or is joined to the parts in other tiles.
"""

from itertools import combinations

import cv2
import numpy as np

from detector.ops.boxes import area, intersection, iou

AGREE = 0.5  # the IoU, within both views, of two boxes of one object
_EDGE = 0.01  # of a tile's side: a box this near its edge is cut by it
_LARGE = 0.6  # of a tile's side. The whole image counts only for larger objects, as it is too coarse for the rest.


def merge_views(
    found: list[np.ndarray], windows: np.ndarray, size: tuple[int, int], tile: int, nms_iou: float
) -> np.ndarray:
    """`found` has each view's [detections, 6] in the image's pixels, and `windows` its xyxy."""
    whole = np.array([0, 0, size[1], size[0]])
    parts = []
    for view, (rows, window) in enumerate(zip(found, windows, strict=True)):
        cut = (np.abs(rows[:, :4] - window) <= _EDGE * tile) & (window != whole)
        if (window == whole).all():
            keep = (rows[:, 2:4] - rows[:, :2]).max(1) > _LARGE * tile
        else:
            keep = ~_seen_better(rows, cut, windows[(windows != whole).any(1)], whole, _EDGE * tile)
        parts.append(np.column_stack([rows, cut.any(1), np.full(len(rows), view)])[keep])
    table = np.concatenate(parts)  # xyxy, score, class, whether it is cut, view
    if not len(table):
        return table[:, :6]
    merged = np.array([_joined(table[members]) for members in _clusters(table, windows)])
    merged = merged[~_parts_of_others(merged)]
    xywh = np.column_stack([merged[:, :2], merged[:, 2:4] - merged[:, :2]])
    kept = cv2.dnn.NMSBoxesBatched(xywh, merged[:, 4], merged[:, 5].astype(int), 0.0, nms_iou)  # type: ignore[arg-type]
    return merged[list(kept), :6]


def _seen_better(rows: np.ndarray, cut: np.ndarray, tiles: np.ndarray, whole: np.ndarray, margin: float) -> np.ndarray:
    """Whether a box is cut, and another tile holds it with room on every side."""
    rooms = tiles + np.array([1, 1, -1, -1]) * 2 * margin * (tiles != whole)
    inside = (rows[:, None, :2] >= rooms[:, :2]).all(2) & (rows[:, None, 2:4] <= rooms[:, 2:]).all(2)
    return cut.any(1) & inside.any(1)


def _clusters(table: np.ndarray, windows: np.ndarray) -> list[list[int]]:
    """Rows that are one object. The surest pairs join first, and no view gives two rows to one object."""
    by_view = [np.flatnonzero(table[:, 7] == view) for view in range(len(windows))]
    overlapping, pairs = intersection(windows, windows) > 0, []
    for first, second in combinations(range(len(windows)), 2):
        if overlapping[first, second]:
            both = windows[[first, second]]
            low, high = np.tile(both[:, :2].max(0), 2), np.tile(both[:, 2:].min(0), 2)
            a, b = table[by_view[first]], table[by_view[second]]
            agreed = (iou(a[:, :4].clip(low, high), b[:, :4].clip(low, high)) > AGREE) & (a[:, 5:6] == b[:, 5])
            pairs += [(by_view[first][i], by_view[second][j]) for i, j in np.argwhere(agreed)]
    clusters = [[row] for row in range(len(table))]  # by row: members of one share a list
    for one, other in sorted(pairs, key=lambda pair: -table[pair[0], 4] * table[pair[1], 4]):
        members = clusters[one] + clusters[other]
        if len(set(table[members, 7])) == len(members):
            for row in members:
                clusters[row] = members
    return [members for row, members in enumerate(clusters) if row == members[0]]


def _joined(members: np.ndarray) -> np.ndarray:
    """The mean box, by score, of the views that are sure and saw it whole. Failing those, the hull of its parts."""
    best = members[members[:, 4].argmax(), :7].copy()
    sure = members[members[:, 4] >= best[4] / 4]
    if len(uncut := sure[sure[:, 6] == 0]):
        best[:4], best[6] = np.average(uncut[:, :4], axis=0, weights=uncut[:, 4] ** 2), 0
    else:
        best[:2], best[2:4] = sure[:, :2].min(0), sure[:, 2:4].max(0)
    return best


def _parts_of_others(merged: np.ndarray) -> np.ndarray:
    """Whether a box that is still cut lies in a much larger, fairly sure one. A part may well have the wrong class."""
    parts, rows = np.zeros(len(merged), bool), np.flatnonzero(merged[:, 6])
    sizes = area(merged[:, :4])
    for row in rows:
        larger = (sizes > 1.5 * sizes[row]) & (merged[:, 4] > merged[row, 4] / 2)
        parts[row] = (intersection(merged[row, None, :4], merged[larger, :4]) > 0.8 * sizes[row]).any()
    return parts
