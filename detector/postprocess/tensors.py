"""From the deployed network's maps to detections, in PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detector.config.card import Postprocess
from detector.ops.anchors import decode, expected_distances, make_anchors
from detector.postprocess.candidates import (
    NO_CANDIDATE,
    best_class_only,
    candidate_count,
    min_score,
    rival_groups,
    voter_count,
)
from detector.postprocess.nms import nms_scores
from detector.postprocess.voting import after_voting


def boxes_and_logits(maps: Sequence[Tensor], levels: Sequence[int]) -> tuple[Tensor, Tensor]:
    """xyxy in pixels, [batch, 4, anchors], and logits, [batch, classes, anchors]."""
    flat_maps = [level_map.flatten(2) for level_map in maps]
    sides = torch.cat(flat_maps[: len(levels)], dim=2)
    logits = torch.cat(flat_maps[len(levels) :], dim=2)
    size = (maps[0].shape[2] * levels[0], maps[0].shape[3] * levels[0])
    anchors = make_anchors(size, levels, maps[0].device)
    return decode(expected_distances(sides), anchors.points, anchors.strides), logits


def all_anchors(boxes: Tensor, logits: Tensor) -> Tensor:
    """[batch, anchors, 4 + classes] rows of xyxy and scores."""
    return torch.cat([boxes, logits.sigmoid()], dim=1).transpose(1, 2)


def detections(
    boxes: Tensor,
    logits: Tensor,
    postprocess: Postprocess,
    conf: float = 0.0,
    labels: Sequence[int] | None = None,
) -> Tensor:
    """[batch, max_det, 6] rows of xyxy, score and class, best first. Spare rows have the score 0.

    Rows under `conf` may be left out. `labels` are the only classes to keep.
    """
    if labels is not None:
        logits = _keep_classes(logits, labels, postprocess)
    candidates = _best_pairs(boxes, logits, postprocess)
    reaching = (candidates[..., 4] >= min_score(postprocess, conf)).sum(1)
    candidates = candidates[:, : max(int(reaching.max()), 1)]
    kept = _select(candidates, postprocess, conf)
    if voters := voter_count(postprocess):
        kept = after_voting(kept, candidates[:, :voters], postprocess, torch.cat)
    return torch.nn.functional.pad(kept, (0, 0, 0, postprocess.max_det - kept.shape[1]))


def _keep_classes(logits: Tensor, labels: Sequence[int], postprocess: Postprocess) -> Tensor:
    allowed = torch.zeros(logits.shape[1], dtype=torch.bool, device=logits.device)
    allowed[list(labels)] = True
    allowed = allowed[logits.argmax(1, keepdim=True)] if best_class_only(postprocess) else allowed[:, None]
    return logits.masked_fill(~allowed, NO_CANDIDATE)


def _best_pairs(boxes: Tensor, logits: Tensor, postprocess: Postprocess) -> Tensor:
    """The candidates: the best (anchor, class) pairs, as [batch, n, 6] rows, best first."""
    count = candidate_count(postprocess)
    # The best pairs all lie in the anchors with the best top scores, and those are far fewer to search.
    top_logits, anchors = _top(logits.amax(1), count)
    shortlisted = logits.mT.take_along_dim(anchors[..., None], 1)
    if best_class_only(postprocess):
        labels = shortlisted.argmax(2)
    else:
        classes = logits.shape[1]
        top_logits, pairs = _top(shortlisted.flatten(1), count)
        anchors = anchors.gather(1, pairs // classes)
        labels = pairs % classes
    top_boxes = boxes.mT.take_along_dim(anchors[..., None], 1)
    return torch.cat([top_boxes, top_logits.sigmoid()[..., None], labels[..., None].float()], dim=2)


def _select(candidates: Tensor, postprocess: Postprocess, conf: float) -> Tensor:
    """The best candidates that any NMS keeps, with their own anchors' boxes."""
    scores = candidates[..., 4]
    if postprocess.nms:
        groups = rival_groups(candidates[..., 5], postprocess)
        scores = nms_scores(candidates, groups, postprocess.iou, postprocess.max_det, conf)
    scores, ranks = _top(scores, postprocess.max_det)
    rows = candidates.take_along_dim(ranks[..., None], 1)
    return torch.cat([rows[..., :4], scores[..., None], rows[..., 5:]], dim=2)


def _top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` of the largest [batch, n] values, and their places."""
    return values.topk(min(count, values.shape[1]))
