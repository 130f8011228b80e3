"""From the deployed network's maps to detections. PyTorch runs this, and the ONNX file ends with it.

Anchors stay on the last axis, as the convolutions leave them, so that only the rows kept are ever transposed.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from detector.ops.anchors import decode, make_anchors
from detector.ops.boxes import MAX_DETECTIONS


def boxes_and_logits(maps: Sequence[Tensor], levels: Sequence[int]) -> tuple[Tensor, Tensor]:
    """xyxy in pixels, [batch, 4, anchors], and logits, [batch, classes, anchors]."""
    flat = [x.flatten(2) for x in maps]
    anchors = make_anchors((maps[0].shape[2] * levels[0], maps[0].shape[3] * levels[0]), levels, maps[0].device)
    boxes = decode(torch.cat(flat[: len(levels)], dim=2), anchors.points, anchors.strides)
    return boxes, torch.cat(flat[len(levels) :], dim=2)


def all_anchors(boxes: Tensor, logits: Tensor) -> Tensor:
    """The output of a `--raw` file: [batch, anchors, 4 + classes] rows of xyxy and scores."""
    return torch.cat([boxes, logits.sigmoid()], dim=1).transpose(1, 2)


def top_detections(boxes: Tensor, logits: Tensor, pad: bool = True) -> Tensor:
    """The best (anchor, class) pairs, as [batch, 300, 6] rows of xyxy, score and class, best first.

    `pad` serves an input with fewer anchors than rows. The spare rows get the score 0.
    """
    count = MAX_DETECTIONS
    # The best pairs all lie in the anchors with the best top scores, and those are far fewer to search.
    tops = logits.amax(1)
    if pad:
        tops = torch.cat([tops, tops.new_full((tops.shape[0], count), -1e30)], dim=1)
    top_indices = tops.topk(count).indices[:, None]
    real = top_indices < logits.shape[2]
    top_indices = top_indices * real.long() if pad else top_indices
    scores = logits.gather(2, top_indices.expand(-1, logits.shape[1], -1)).sigmoid()
    scores, pairs = (scores * real.float() if pad else scores).flatten(1).topk(count)
    ranks = pairs[:, None] % count
    labels = ((pairs[:, None] - ranks).float() / count).round()  # `//` would export as seven operators
    rows = [boxes.gather(2, top_indices.gather(2, ranks).expand(-1, 4, -1)), scores[:, None], labels]
    return torch.cat(rows, dim=1).transpose(1, 2)
