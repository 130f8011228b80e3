"""Non-maximum suppression (NMS), with an output of fixed shape so that it can be exported."""

import torch
from torch import Tensor


def nms_scores(boxes: Tensor, scores: Tensor, iou: float, max_det: int, conf: float = 0.0) -> Tensor:
    """The [batch, n] scores, best first, with 0 for each of the xyxy [batch, n, 4] that NMS does not keep."""
    from torchvision.ops import nms  # takes a second to import

    kept = torch.zeros_like(scores)
    for image, (own_boxes, own_scores) in enumerate(zip(boxes, scores, strict=True)):
        own_scores = own_scores[own_scores >= conf]
        # NMS is quadratic, and a weaker box never changes a stronger one's fate, so the best few often suffice.
        for count in sorted({min(3 * max_det, len(own_scores)), len(own_scores)}):
            indices = nms(own_boxes[:count], own_scores[:count], iou)[:max_det]
            if len(indices) == max_det:
                break
        kept[image, indices] = own_scores[indices]
    return kept
