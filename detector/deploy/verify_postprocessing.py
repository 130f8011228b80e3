"""Whether a file's post-processing subgraph made the right choice among the file's own anchors.

Ties may reorder. Under NMS a tie, or an IoU at the threshold, also changes which boxes stay. So rows are not compared
with ours, but judged by what is true of any correct result.
"""

import math

import numpy as np

from detector.config.card import Postprocess
from detector.ops.boxes import area, iou
from detector.postprocess.arrays import best_pairs
from detector.postprocess.candidates import LOWEST_SCORE, rival_groups
from detector.postprocess.voting import after_voting

_BOX_SLACK = 0.02  # px
_IOU_SLACK = 0.02
_MAX_PAIRS = 4_000_000  # that one comparison forms. Under a large `max_det`, a sample of the rows is judged.


def is_raw_output(output: np.ndarray, anchors: np.ndarray) -> bool:
    return _close(output, anchors) and _close_scores(output[..., 4:], anchors[..., 4:])


def is_selection(kept: np.ndarray, anchors: np.ndarray, postprocess: Postprocess) -> bool:
    """Whether [batch, n, 6] rows are the best of [batch, anchors, 4 + classes], after any NMS."""
    if len(kept) != len(anchors):
        return False
    for rows, image_anchors in zip(_padded(kept, postprocess), anchors, strict=True):
        candidates = best_pairs(image_anchors, postprocess)
        if postprocess.nms:
            best = _is_suppressed(rows, candidates, postprocess)
        else:
            best = _close_scores(rows[:, 4], _padded(candidates[None], postprocess)[0, :, 4])
        real_rows = _sample(rows[rows[:, 4] > 0], len(image_anchors))
        if not (best and all(_is_an_anchors(row, image_anchors) for row in real_rows)):
            return False
    return True


def is_voted(output: np.ndarray, kept: np.ndarray, voters: np.ndarray, postprocess: Postprocess) -> bool:
    """A box is not judged if one of its voters has an IoU so near the threshold that rounding decides."""
    kept = _padded(kept, postprocess)
    if output.shape != kept.shape:
        return False
    loose = after_voting(kept, voters, postprocess.model_copy(update={"iou": postprocess.iou - 1e-3}))
    strict = after_voting(kept, voters, postprocess.model_copy(update={"iou": postprocess.iou + 1e-3}))
    settled = (loose == strict).all(2)
    same_boxes = np.allclose(output[settled, :4], strict[settled, :4], atol=_BOX_SLACK)
    return same_boxes and _close_scores(output[..., 4:], kept[..., 4:])


def _is_suppressed(rows: np.ndarray, candidates: np.ndarray, postprocess: Postprocess) -> bool:
    """The rows are in order, no two rivals overlap, and each candidate above the last row overlaps a stronger one."""
    kept = rows[rows[:, 4] > 0]
    kept_groups = rival_groups(kept[:, 5], postprocess)
    in_order = (np.diff(rows[:, 4]) <= 0).all()

    ranks = _sample(np.arange(len(kept)), len(kept))
    later_rivals = (kept_groups[ranks, None] == kept_groups) & (ranks[:, None] < np.arange(len(kept)))
    apart = (iou(kept[ranks, :4], kept[:, :4])[later_rivals] < postprocess.iou + _IOU_SLACK).all()

    # A candidate that ties with the last may have lost its place among them to another.
    min_score = max(rows[-1, 4], candidates[:, 4].min(initial=1), LOWEST_SCORE)
    strong = candidates[(candidates[:, 4] > _just_above(np.asarray(min_score))) & (area(candidates[:, :4]) > 1)]
    strong = _sample(strong, len(kept))
    rivals = rival_groups(strong[:, 5:], postprocess) == kept_groups
    stronger_rivals = rivals & (strong[:, 4:5] <= _just_above(kept[:, 4]))
    overlaps = (iou(strong[:, :4], kept[:, :4]) * stronger_rivals).max(1, initial=0)
    explained = (overlaps > postprocess.iou - _IOU_SLACK).all()
    return bool(in_order and apart and explained)


def _is_an_anchors(row: np.ndarray, anchors: np.ndarray) -> bool:
    """Whether an anchor has this box, and this score for this class."""
    if row[5] not in range(anchors.shape[1] - 4):
        return False
    same_left = anchors[np.abs(anchors[:, 0] - row[0]) <= _BOX_SLACK]  # a quick first cut
    same_box = same_left[np.isclose(same_left[:, :4], row[:4], atol=_BOX_SLACK).all(1)]
    return bool(np.isclose(same_box[:, 4 + int(row[5])], row[4], rtol=1e-2, atol=1e-6).any())


def _padded(rows: np.ndarray, postprocess: Postprocess) -> np.ndarray:
    return np.pad(rows, ((0, 0), (0, max(postprocess.max_det - rows.shape[1], 0)), (0, 0)))


def _sample(rows: np.ndarray, partners: int) -> np.ndarray:
    return rows[:: max(math.ceil(len(rows) * partners / _MAX_PAIRS), 1)]


def _just_above(scores: np.ndarray) -> np.ndarray:
    return scores * 1.001 + 1e-6


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-4, atol=1e-3)


def _close_scores(first: np.ndarray, second: np.ndarray) -> bool:
    """Also in proportion, since all of a model's scores on a made-up image may be under 0.001."""
    return _close(first, second) and np.allclose(first, second, rtol=1e-2, atol=1e-6)
