"""Box voting (Gidaris and Komodakis, 2015): a box that NMS keeps becomes the mean of those that it suppresses.

The one2many branch predicts an object from about ten anchors, and their mean is nearer to it than the best one is.
"""

from typing import Any

# Of the kept box's score. Because it is a share, a threshold on the scores can still spare most of the work.
LEAST_SHARE = 0.25


def voted_boxes(kept: Any, voters: Any, iou: float) -> Any:
    """The new xyxy of [..., n, 6] rows, weighted by score. A row with no voter among [..., m, 6] keeps its box.

    Both are NumPy arrays, or both are tensors, so that every engine and the ONNX file share one formula.
    """
    x0, y0, x1, y1, score, label = (kept[..., :, None, column] for column in range(6))
    u0, v0, u1, v1, scores, labels = (voters[..., None, :, column] for column in range(6))
    shared = _area(x0.clip(min=u0), y0.clip(min=v0), x1.clip(max=u1), y1.clip(max=v1))
    overlapping = shared * (1 + iou) > iou * _area(x0, y0, x1, y1) + iou * _area(u0, v0, u1, v1)
    counted = overlapping & (labels == label) & (scores <= score) & (scores >= LEAST_SHARE * score)
    weights = counted * scores
    total = weights.sum(-1)[..., None]
    shift = weights @ voters[..., :4] - total * kept[..., :4]
    return kept[..., :4] + shift / (total + (total == 0))


def _area(x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
    return (x1 - x0).clip(min=0) * (y1 - y0).clip(min=0)
