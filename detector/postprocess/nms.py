"""Non-maximum suppression (NMS) in PyTorch, with an output of one shape for a whole batch."""

import torch
from torch import Tensor


def nms_scores(candidates: Tensor, groups: Tensor, iou: float, max_det: int, conf: float = 0.0) -> Tensor:
    """The [batch, n] scores of [batch, n, 6] rows, best first, with 0 for each that NMS does not keep.

    A box suppresses only those of its own one of the [batch, n] `groups`.
    """
    from torchvision.ops import batched_nms  # takes a second to import

    kept_scores = torch.zeros_like(candidates[..., 4])
    for image, rows in enumerate(candidates):
        scores = rows[:, 4]
        boxes = rows[:, :4] - rows[:, :4].nan_to_num().min()  # `batched_nms` takes coordinates to be positive
        reaching = int(((scores >= conf) & (scores > 0)).sum())
        # NMS is quadratic, and a weaker box never changes a stronger one's fate, so the best few often suffice.
        for count in sorted({min(3 * max_det, reaching), reaching}):
            kept = batched_nms(boxes[:count], scores[:count], groups[image, :count], iou)[:max_det]
            if len(kept) == max_det:
                break
        kept_scores[image, kept] = scores[kept]
    return kept_scores
