"""Box voting (Gidaris and Komodakis, 2015): a box that NMS keeps becomes the mean of those that it suppresses.

The one2many branch predicts an object from about ten anchors, and their mean is nearer to it than the best one is.
Rows are NumPy arrays or tensors alike, so that both engines share one formula.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from detector.config.card import Postprocess
from detector.postprocess.candidates import MIN_VOTER_FRACTION, rival_groups, voted_count

# An area in pixels overflows float16 from a side of 256. At this scale, which as a power of two rounds nothing, areas
# stay in its normal range for sides from 1 to 16,384 px.
AREA_SCALE = 1 / 128
_BLOCK = 512  # kept rows that are compared with the voters at once, which bounds the memory


def after_voting(kept: Any, voters: Any, postprocess: Postprocess, concatenate: Callable[..., Any] = np.concat) -> Any:
    """The [..., n, 6] rows with their voted boxes. `voters` are [..., m, 6], and both are best first."""
    voted = min(kept.shape[-2], voted_count(postprocess))
    blocks = [kept[..., first : min(first + _BLOCK, voted), :] for first in range(0, voted, _BLOCK)]
    boxes = [_voted_boxes(block, voters, postprocess) for block in blocks]
    boxes.append(kept[..., voted:, :4])
    return concatenate([concatenate(boxes, -2), kept[..., 4:]], -1)


def _voted_boxes(kept: Any, voters: Any, postprocess: Postprocess) -> Any:
    """The mean of each row's voters, weighted by score. A row with no voter keeps its box."""
    kept_boxes = kept[..., :4] * AREA_SCALE
    voter_boxes = voters[..., :4] * AREA_SCALE
    kept_scores = kept[..., :, None, 4]
    voter_scores = voters[..., None, :, 4]
    kept_groups = rival_groups(kept[..., :, None, 5], postprocess)
    voter_groups = rival_groups(voters[..., None, :, 5], postprocess)

    near_in_score = (voter_scores <= kept_scores) & (voter_scores >= MIN_VOTER_FRACTION * kept_scores)
    counted = _overlapping(kept_boxes, voter_boxes, postprocess.iou) & (kept_groups == voter_groups) & near_in_score
    weights = counted * voter_scores  # [..., n, m]
    total = weights.sum(-1)[..., None]
    unvoted = total == 0
    return (weights @ voter_boxes + unvoted * kept_boxes) / (total + unvoted) / AREA_SCALE


def _overlapping(kept: Any, voters: Any, iou: float) -> Any:
    """Whether each pair of xyxy boxes has an IoU above `iou`, as [..., n, m]."""
    x0, y0, x1, y1 = (kept[..., :, None, side] for side in range(4))
    u0, v0, u1, v1 = (voters[..., None, :, side] for side in range(4))
    shared_width = x1.clip(max=u1) - x0.clip(min=u0)
    shared_height = y1.clip(max=v1) - y0.clip(min=v0)
    shared = shared_width.clip(min=0) * shared_height  # at most 0 for boxes that lie apart
    fraction = iou / (1 + iou)  # of the sum of both areas, which needs no division for each pair
    return shared > fraction * _area(x0, y0, x1, y1) + fraction * _area(u0, v0, u1, v1)


def _area(x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
    return (x1 - x0).clip(min=0) * (y1 - y0).clip(min=0)
