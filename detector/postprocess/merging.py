"""Merge the detections of overlapping tiles, and of the whole image, into one list.

Two boxes from different views are one object if they agree wherever both views can see. A box that a tile's edge cuts
is only a part of an object: it yields to a view that sees more, or is joined to the parts in other tiles.
Only boxes that lie near each other are ever compared, so time and memory follow the number of boxes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from detector.config.card import Postprocess
from detector.ops.boxes import area, intersection, iou

AGREE = 0.5  # the IoU, within both views, of two boxes of one object
_EXACT = 0.95  # an agreement that goes before any scores, or a box might join the one around it
_EDGE = 0.01  # of a tile's side: a box this near its edge is cut by it
_LARGE = 0.6  # of a tile's side. The whole image counts only for larger objects, as it is too coarse for the rest.
_SURE = 0.25  # of an object's best score: views with less have no say in its box
_INWARDS = np.array([1, 1, -1, -1])


class _Boxes(NamedTuple):
    xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    cut: np.ndarray  # [boxes, 4]: the sides that are a tile's edge, and not the object's


class _Grid:
    """Finds the boxes that lie near a box."""

    def __init__(self, boxes: np.ndarray, cell: float) -> None:
        self._cell = cell
        self._members: dict[tuple[int, int], list[int]] = defaultdict(list)
        for position, box in enumerate(boxes):
            for key in self._cells(box):
                self._members[key].append(position)

    def near(self, box: np.ndarray) -> np.ndarray:
        """The rising positions of all boxes that touch this one, and of some more."""
        positions: set[int] = set()
        for key in self._cells(box):
            positions.update(self._members.get(key, ()))
        return np.array(sorted(positions), int)

    def _cells(self, box: np.ndarray) -> Iterator[tuple[int, int]]:
        x0, y0, x1, y1 = (int(side // self._cell) for side in box.tolist())
        return product(range(x0, x1 + 1), range(y0, y1 + 1))


def merge_views(
    detections: Sequence[np.ndarray], windows: np.ndarray, tile: int, postprocess: Postprocess
) -> np.ndarray:
    """`detections` has each view's [n, 6] in the image's pixels, and `windows` its xyxy. The whole image comes last."""
    tiles = _Grid(windows[:-1], tile)
    views = [_of_tile(rows, view, windows, tiles, tile) for view, rows in enumerate(detections[:-1])]
    views.append(_of_whole_image(detections[-1], tile))
    boxes = _Boxes(*map(np.concatenate, zip(*views, strict=True)))
    if not len(boxes.scores):
        return np.zeros((0, 6))

    agnostic = postprocess.agnostic
    pairs = _agreeing_pairs(views, windows, tiles, agnostic)
    view_of = np.repeat(np.arange(len(views)), [len(view.scores) for view in views])
    objects = _joined(boxes, _clusters(pairs, view_of.tolist()), margin=_EDGE * tile)
    neighbours = _Grid(objects.xyxy, tile / 4)
    kept = _nms(objects, ~_parts_of_others(objects, neighbours), neighbours, postprocess.iou, agnostic)
    return np.column_stack([objects.xyxy, objects.scores, objects.labels])[kept]


def _take(boxes: _Boxes, rows: np.ndarray | list[int]) -> _Boxes:
    return _Boxes(*(column[rows] for column in boxes))


def _of_whole_image(rows: np.ndarray, tile: int) -> _Boxes:
    longer_sides = (rows[:, 2:4] - rows[:, :2]).max(1)
    large = rows[longer_sides > _LARGE * tile]
    return _Boxes(xyxy=large[:, :4], scores=large[:, 4], labels=large[:, 5], cut=np.zeros((len(large), 4), bool))


def _of_tile(rows: np.ndarray, view: int, windows: np.ndarray, tiles: _Grid, tile: int) -> _Boxes:
    """Without the cut boxes that another tile holds with room on every side."""
    window = windows[view]
    whole = windows[-1]
    margin = _EDGE * tile
    cut = (np.abs(rows[:, :4] - window) <= margin) & (window != whole)
    boxes = _Boxes(xyxy=rows[:, :4], scores=rows[:, 4], labels=rows[:, 5], cut=cut)
    if not cut.any():
        return boxes
    others = windows[tiles.near(window)]
    rooms = others + _INWARDS * 2 * margin * (others != whole)
    inside = ((boxes.xyxy[:, None] - rooms) * _INWARDS >= 0).all(2)  # [boxes, other tiles]
    seen_better = cut.any(1) & inside.any(1)
    return _take(boxes, ~seen_better)


def _agreeing_pairs(views: list[_Boxes], windows: np.ndarray, tiles: _Grid, agnostic: bool) -> np.ndarray:
    """[pairs, 2] positions among all views' boxes, in the order in which to join them."""
    starts = np.cumsum([0, *(len(view.scores) for view in views)])
    pairs = [np.zeros((0, 2), int)]
    priorities = [np.zeros(0)]
    for first, second in _overlapping_views(views, windows, tiles):
        top_left = np.maximum(windows[first, :2], windows[second, :2])
        bottom_right = np.minimum(windows[first, 2:], windows[second, 2:])
        first_seen = _clipped(views[first].xyxy, top_left, bottom_right)
        second_seen = _clipped(views[second].xyxy, top_left, bottom_right)
        agreement = iou(first_seen, second_seen)
        if not agnostic:
            agreement *= views[first].labels[:, None] == views[second].labels
        rows, columns = np.nonzero(agreement > AGREE)
        if not len(rows):
            continue
        first_scores = views[first].scores[rows]
        second_scores = views[second].scores[columns]
        alike = np.minimum(first_scores, second_scores) >= _SURE * np.maximum(first_scores, second_scores)
        exact = alike & (agreement[rows, columns] > _EXACT)
        # A box fills a corner of four tiles as well as the one around it does, so larger agreements come first.
        priorities.append(np.where(exact, 1 + area(first_seen[rows]), first_scores * second_scores))
        pairs.append(np.column_stack([starts[first] + rows, starts[second] + columns]))
    return np.concatenate(pairs)[np.argsort(-np.concatenate(priorities), kind="stable")]


def _overlapping_views(views: list[_Boxes], windows: np.ndarray, tiles: _Grid) -> Iterator[tuple[int, int]]:
    """Each pair once, if both have boxes."""
    whole = len(views) - 1
    for first in range(whole):
        if len(views[first].scores):
            near = tiles.near(windows[first])
            overlapping = near[intersection(windows[first, None], windows[near])[0] > 0]
            for second in [*overlapping.tolist(), whole]:
                if second > first and len(views[second].scores):
                    yield first, second


def _clipped(xyxy: np.ndarray, top_left: np.ndarray, bottom_right: np.ndarray) -> np.ndarray:
    corners = xyxy.reshape(-1, 2, 2)
    return np.minimum(np.maximum(corners, top_left), bottom_right).reshape(-1, 4)


def _clusters(pairs: np.ndarray, view_of: list[int]) -> list[list[int]]:
    """The boxes of each object. No view gives two boxes to one object."""
    cluster_of = [[box] for box in range(len(view_of))]  # the members of a cluster share one list
    for first, second in pairs.tolist():
        if cluster_of[first] is cluster_of[second]:
            continue
        members = cluster_of[first] + cluster_of[second]
        if len({view_of[box] for box in members}) == len(members):
            for box in members:
                cluster_of[box] = members
    return [members for box, members in enumerate(cluster_of) if box == members[0]]


def _joined(boxes: _Boxes, clusters: list[list[int]], margin: float) -> _Boxes:
    """One box for each cluster, with the score and class of its best member."""
    objects = _take(boxes, [max(members, key=boxes.scores.__getitem__) for members in clusters])
    for position, members in enumerate(clusters):
        if len(members) > 1:
            sure = [box for box in members if boxes.scores[box] >= _SURE * objects.scores[position]]
            objects.xyxy[position], objects.cut[position] = _one_box(_take(boxes, sure), margin)
    return objects


def _one_box(members: _Boxes, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean, by score, of the views that saw it whole, or else the hull of its parts. And its sides that are cut."""
    uncut = ~members.cut.any(1)
    if uncut.any():
        weights = members.scores[uncut] ** 2
        return weights @ members.xyxy[uncut] / weights.sum(), np.zeros(4, bool)
    hull = np.concatenate([members.xyxy[:, :2].min(0), members.xyxy[:, 2:].max(0)])
    sees_side = ~members.cut & (np.abs(members.xyxy - hull) <= margin)
    return hull, ~sees_side.any(0)


def _parts_of_others(objects: _Boxes, neighbours: _Grid) -> np.ndarray:
    """Whether a box that is still cut lies in a much larger, fairly sure one. A part may well have the wrong class."""
    is_part = np.zeros(len(objects.scores), bool)
    areas = area(objects.xyxy)
    for position in np.flatnonzero(objects.cut.any(1)):
        near = neighbours.near(objects.xyxy[position])
        larger = areas[near] > 1.5 * areas[position]
        sure = objects.scores[near] > objects.scores[position] / 2
        shared = intersection(objects.xyxy[position, None], objects.xyxy[near[larger & sure]])
        is_part[position] = (shared > 0.8 * areas[position]).any()
    return is_part


def _nms(objects: _Boxes, candidates: np.ndarray, neighbours: _Grid, max_iou: float, agnostic: bool) -> list[int]:
    """The positions that are kept, best first. The libraries' NMS compares every box with every other."""
    remaining = candidates.copy()
    kept = []
    for position in np.argsort(-objects.scores, kind="stable").tolist():
        if not remaining[position]:
            continue
        kept.append(position)
        remaining[position] = False
        rivals = neighbours.near(objects.xyxy[position])
        rivals = rivals[remaining[rivals] & (agnostic | (objects.labels[rivals] == objects.labels[position]))]
        if len(rivals):
            overlaps = iou(objects.xyxy[position, None], objects.xyxy[rivals])[0]
            remaining[rivals[overlaps > max_iou]] = False
    return kept
