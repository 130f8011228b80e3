"""From the deployed network's maps to detections. PyTorch runs this, and the ONNX file ends with it.

Many runtimes compute a whole file in float16. So indices stay integers here, and no float passes 65,504.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from detector.config.card import Postprocess
from detector.ops.anchors import decode, expected_distances, make_anchors
from detector.postprocess.candidates import best_class_only, candidate_count, min_score, rival_groups, voter_count
from detector.postprocess.nms import nms_scores
from detector.postprocess.voting import after_voting

Nms = Callable[[Tensor, Tensor, float, int], Tensor]  # as `nms_scores`

NO_CANDIDATE = -1e4  # the logit of padding, and of a class that is filtered out
_USUAL_ANCHORS = 8400  # at 640 px. This stands for their number where the size is free.


def boxes_and_logits(maps: Sequence[Tensor], levels: Sequence[int]) -> tuple[Tensor, Tensor]:
    """xyxy in pixels, [batch, 4, anchors], and logits, [batch, classes, anchors]."""
    flat_maps = [level_map.flatten(2) for level_map in maps]
    sides = torch.cat(flat_maps[: len(levels)], dim=2)
    logits = torch.cat(flat_maps[len(levels) :], dim=2)
    size = (maps[0].shape[2] * levels[0], maps[0].shape[3] * levels[0])
    anchors = make_anchors(size, levels, maps[0].device)
    return decode(expected_distances(sides), anchors.points, anchors.strides), logits


def all_anchors(boxes: Tensor, logits: Tensor) -> Tensor:
    """The output of a `--raw` file: [batch, anchors, 4 + classes] rows of xyxy and scores."""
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
    candidates = best_pairs(boxes, logits, postprocess)
    reaching = (candidates[..., 4] >= min_score(postprocess, conf)).sum(1)
    candidates = candidates[:, : max(int(reaching.max()), 1)]
    kept = select(candidates, postprocess, partial(nms_scores, conf=conf))
    return finish(kept, candidates, postprocess)


def _keep_classes(logits: Tensor, labels: Sequence[int], postprocess: Postprocess) -> Tensor:
    allowed = torch.zeros(logits.shape[1], dtype=torch.bool, device=logits.device)
    allowed[list(labels)] = True
    allowed = allowed[logits.argmax(1, keepdim=True)] if best_class_only(postprocess) else allowed[:, None]
    return logits.masked_fill(~allowed, NO_CANDIDATE)


def best_pairs(boxes: Tensor, logits: Tensor, postprocess: Postprocess) -> Tensor:
    """The candidates: the best (anchor, class) pairs, as [batch, n, 6] rows, best first."""
    count = candidate_count(postprocess)
    logits = logits.transpose(1, 2)  # so that an anchor's classes are reduced and copied as one run
    anchor_count = logits.shape[1]
    if best_class_only(postprocess):
        top_logits, anchors = _top(logits.amax(2), count)
        labels = _take_rows(logits, anchors).argmax(2)
    elif count < (anchor_count if isinstance(anchor_count, int) else _USUAL_ANCHORS):
        # The best pairs all lie in the anchors with the best top scores, and those are far fewer to search.
        best_logits, shortlist = _top(logits.amax(2), count)
        shortlisted = _take_rows(logits, shortlist)
        if not isinstance(anchor_count, int):
            shortlisted = torch.minimum(shortlisted, best_logits[..., None])  # so that padding stays padding
        top_logits, ranks, labels = _top_pairs(shortlisted, count)
        anchors = shortlist.gather(1, ranks)
    else:
        top_logits, anchors, labels = _top_pairs(logits, count)
    scores = top_logits.sigmoid() * (top_logits > NO_CANDIDATE)  # a runtime's sigmoid need not reach 0
    top_boxes = boxes.gather(2, anchors[:, None].expand(-1, 4, -1)).transpose(1, 2)
    return torch.cat([top_boxes, scores[..., None], labels[..., None].float()], dim=2)


def select(candidates: Tensor, postprocess: Postprocess, nms: Nms) -> Tensor:
    """The best candidates that any NMS keeps, with their own anchors' boxes."""
    scores = candidates[..., 4]
    if postprocess.nms:
        scores = nms(candidates, rival_groups(candidates[..., 5], postprocess), postprocess.iou, postprocess.max_det)
    scores, ranks = _top(scores, postprocess.max_det)
    rows = _take_rows(candidates, ranks)
    return torch.cat([rows[..., :4], scores[..., None], rows[..., 5:]], dim=2)


def finish(kept: Tensor, candidates: Tensor, postprocess: Postprocess) -> Tensor:
    """The kept rows after any box voting, with spare rows up to `max_det`."""
    if voters := voter_count(postprocess):
        kept = after_voting(kept, candidates[:, :voters], postprocess, torch.cat)
    if spare := postprocess.max_det - kept.shape[1]:
        kept = torch.nn.functional.pad(kept, (0, 0, 0, spare))
    return kept


def _top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` of the largest [batch, n] values, and their places.

    In a file of free size, n is unknown and TopK's count must be fixed. There, padding has the place 0.
    """
    available = values.shape[1]
    if isinstance(available, int):
        return values.topk(min(count, available))
    padding = values.new_full((values.shape[0], count), NO_CANDIDATE)
    top_values, places = torch.cat([values, padding], dim=1).topk(count)
    return top_values, places * (places < available)


def _top_pairs(logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The largest of [batch, n, classes] logits, with their places among the n and their classes."""
    classes = logits.shape[2]
    top_logits, pairs = _top(logits.flatten(1), count)
    places = pairs // classes
    return top_logits, places, pairs - places * classes


def _take_rows(rows: Tensor, places: Tensor) -> Tensor:
    """From [batch, all, columns] to [batch, n, columns], at the [batch, n] `places`."""
    batch, count, _ = rows.shape
    first_places = count * torch.arange(batch, device=rows.device)[:, None]
    return torch.nn.functional.embedding(first_places + places, rows.flatten(0, 1))  # exports as a plain Gather
