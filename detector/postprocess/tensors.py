"""From the deployed network's maps to detections. PyTorch runs this, and the ONNX file ends with it.

Anchors stay on the last axis, as the convolutions leave them, so that only the rows kept are ever transposed.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from detector.config.card import Postprocess
from detector.ops.anchors import decode, expected_distances, make_anchors
from detector.postprocess.candidates import candidate_count, votes
from detector.postprocess.nms import nms_scores
from detector.postprocess.voting import voted_boxes

Nms = Callable[[Tensor, Tensor, float, int], Tensor]


def boxes_and_logits(maps: Sequence[Tensor], levels: Sequence[int]) -> tuple[Tensor, Tensor]:
    """xyxy in pixels, [batch, 4, anchors], and logits, [batch, classes, anchors]."""
    flat = [x.flatten(2) for x in maps]
    anchors = make_anchors((maps[0].shape[2] * levels[0], maps[0].shape[3] * levels[0]), levels, maps[0].device)
    boxes = decode(expected_distances(torch.cat(flat[: len(levels)], dim=2)), anchors.points, anchors.strides)
    return boxes, torch.cat(flat[len(levels) :], dim=2)


def all_anchors(boxes: Tensor, logits: Tensor) -> Tensor:
    """The output of a `--raw` file: [batch, anchors, 4 + classes] rows of xyxy and scores."""
    return torch.cat([boxes, logits.sigmoid()], dim=1).transpose(1, 2)


def detections(
    boxes: Tensor, logits: Tensor, postprocess: Postprocess, pad: bool = True, nms: Nms = nms_scores
) -> Tensor:
    """[batch, max_det, 6] rows of xyxy, score and class, best first. Spare rows have the score 0.

    `pad` serves an input whose anchors may be fewer than the candidates.
    """
    kept, voters = select(boxes, logits, postprocess, pad, nms)
    return after_voting(kept, voters, postprocess.iou) if votes(postprocess) else kept


def select(boxes: Tensor, logits: Tensor, postprocess: Postprocess, pad: bool, nms: Nms) -> tuple[Tensor, Tensor]:
    """The `detections` with their own anchors' boxes, and the candidates that may vote on those."""
    rows = candidates = _top_pairs(
        boxes, logits, candidate_count(postprocess), pad, postprocess.multi_label or not postprocess.nms
    )
    if postprocess.nms:
        xyxy, scores, labels = rows[:, :4], rows[:, 4], rows[:, 5:]
        # Moving each class's boxes to a place of their own makes one NMS class-wise.
        apart = xyxy + labels * (2 * xyxy.abs().amax((1, 2), keepdim=True) + 1)
        scores, kept = nms(apart.mT, scores, postprocess.iou, postprocess.max_det).topk(postprocess.max_det)
        rows = rows.gather(2, kept[:, None].expand(-1, 6, -1))
        rows = torch.cat([rows[:, :4], scores[:, None], rows[:, 5:]], dim=1)
    return rows.transpose(1, 2), candidates[:, :, : postprocess.voters].transpose(1, 2)


def after_voting(kept: Tensor, voters: Tensor, iou: float) -> Tensor:
    return torch.cat([voted_boxes(kept, voters, iou), kept[..., 4:]], dim=2)


def _top_pairs(boxes: Tensor, logits: Tensor, count: int, pad: bool, multi_label: bool) -> Tensor:
    """The best (anchor, class) pairs, as [batch, 6, count]."""
    # The best pairs all lie in the anchors with the best top scores, and those are far fewer to search.
    tops = logits.amax(1)
    if pad:
        tops = torch.cat([tops, tops.new_full((tops.shape[0], count), -1e30)], dim=1)
    top_indices = tops.topk(count).indices[:, None]
    real = top_indices < logits.shape[2]
    top_indices = top_indices * real.long() if pad else top_indices
    scores = logits.gather(2, top_indices.expand(-1, logits.shape[1], -1)).sigmoid()
    scores = scores * real.float() if pad else scores
    if multi_label:
        scores, pairs = scores.flatten(1).topk(count)
        ranks = pairs[:, None] % count
        labels = ((pairs[:, None] - ranks).float() / count).round()  # `//` would export as seven operators
        top_indices = top_indices.gather(2, ranks)
    else:
        scores, labels = scores.amax(1), scores.argmax(1, keepdim=True).float()
    return torch.cat([boxes.gather(2, top_indices.expand(-1, 4, -1)), scores[:, None], labels], dim=1)
