"""From the network's maps to detections in NumPy, for ONNX files. It gives what `tensors` gives, without torch."""

from collections.abc import Sequence

import cv2
import numpy as np

from detector.config.card import Postprocess
from detector.postprocess.candidates import best_class_only, candidate_count, min_score, rival_groups, voter_count
from detector.postprocess.voting import after_voting

_DIRECTIONS = np.array([[-1], [-1], [1], [1]])  # of the left, top, right and bottom sides from an anchor point


def decode_maps(maps: Sequence[np.ndarray], levels: Sequence[int], conf: float = 0) -> np.ndarray:
    """From one image's maps of distances, then of logits, to the [anchors, 4 + classes] that reach `conf`."""
    odds = max(conf, 1e-30) / max(1 - conf, 1e-30)
    min_logit = np.log(odds) - 1e-3  # with room for rounding
    rows = []
    for stride, sides, logits in zip(levels, maps[: len(levels)], maps[len(levels) :], strict=True):
        y, x = np.nonzero(logits.max(0) >= min_logit)
        points = np.array([x, y, x, y]) + 0.5
        boxes = (points + _DIRECTIONS * _expected_distances(sides[:, y, x])) * stride
        scores = 1 / (1 + np.exp(-logits[:, y, x].clip(min=-80)))
        rows.append(np.vstack([boxes, scores]).T)
    return np.concatenate(rows)


def _expected_distances(sides: np.ndarray) -> np.ndarray:
    """From [4 x bins, anchors] to [4, anchors]. With one bin, a side is its distance already."""
    bins = len(sides) // 4
    if bins == 1:
        return sides
    logits = sides.reshape(4, bins, sides.shape[1])
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return np.arange(bins) @ weights / weights.sum(1)


def best_rows(
    anchors: np.ndarray, postprocess: Postprocess, conf: float = 0, labels: Sequence[int] | None = None
) -> np.ndarray:
    """From one image's [anchors, 4 + classes] to [max_det, 6], as `tensors.detections` does for a batch."""
    candidates = best_pairs(anchors, postprocess, min_score(postprocess, conf), labels)
    kept = candidates[candidates[:, 4] >= conf]
    if postprocess.nms:
        kept = kept[_nms(kept, postprocess)]
    kept = kept[: postprocess.max_det]
    if voters := voter_count(postprocess):
        kept = after_voting(kept, candidates[:voters], postprocess)
    return np.pad(kept, ((0, postprocess.max_det - len(kept)), (0, 0)))


def best_pairs(
    anchors: np.ndarray, postprocess: Postprocess, conf: float = 0, labels: Sequence[int] | None = None
) -> np.ndarray:
    """The candidates: the best (anchor, class) pairs that reach `conf`, as [n, 6] rows, best first."""
    anchors = anchors[anchors[:, 4:].max(1) >= conf]
    scores = anchors[:, 4:]
    classes = np.arange(scores.shape[1])
    eligible = (scores >= conf) & (scores > 0)
    if best_class_only(postprocess):
        eligible &= classes == scores.argmax(1)[:, None]
    if labels is not None:
        eligible &= np.isin(classes, labels)
    pairs = np.flatnonzero(eligible)
    pair_scores = scores[eligible]
    best = _top(pair_scores, candidate_count(postprocess))
    best_anchors, best_labels = np.divmod(pairs[best], len(classes))
    return np.column_stack([anchors[best_anchors, :4], pair_scores[best], best_labels])


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of up to `count` of the best scores, best first. Ties keep their order."""
    places = np.arange(len(scores)) if len(scores) <= count else np.argpartition(-scores, count - 1)[:count]
    return places[np.lexsort((places, -scores[places]))]


def _nms(rows: np.ndarray, postprocess: Postprocess) -> np.ndarray:
    """Whether NMS keeps each of the [n, 6] rows."""
    xywh = np.column_stack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
    groups = rival_groups(rows[:, 5], postprocess)
    kept = np.zeros(len(rows), bool)
    for group in np.unique(groups):  # one at a time, as NMS is quadratic
        members = np.flatnonzero(groups == group)
        survivors = cv2.dnn.NMSBoxes(xywh[members], rows[members, 4], 0.0, postprocess.iou)  # type: ignore[arg-type]
        kept[members[list(survivors)]] = True
    return kept
