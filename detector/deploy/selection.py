"""The nodes that choose a file's detections: top-k, NMS and box voting, as `arrays.best_rows` does at `LOWEST_SCORE`.

Many runtimes compute a whole file in float16. So indices stay integers here, and no float passes 65,504. No shape but
that of NMS's own output depends on the image.
"""

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from detector.config.card import Postprocess
from detector.deploy.decoding import BOXES, LOGITS, Maps
from detector.deploy.graph_builder import GraphBuilder, Value
from detector.postprocess.candidates import (
    LOWEST_SCORE,
    MIN_VOTER_FRACTION,
    NO_CANDIDATE,
    best_class_only,
    candidate_count,
    min_score,
    voted_count,
    voter_count,
)
from detector.postprocess.voting import AREA_SCALE

# What box voting starts from, which the check reads: [batch, n, 6] each.
VOTERS = "decode/voters"
KEPT = "decode/kept"
TOP_K_LIMIT = 3840  # the largest count that TensorRT's TopK takes


class _Rows(NamedTuple):
    """Detections to be, best first."""

    length: int
    anchors: Value  # [batch, length] each
    scores: Value
    labels: Value


def add_selection(op: GraphBuilder, maps: Maps, postprocess: Postprocess, name: str) -> None:
    """From `BOXES` and `LOGITS` to [batch, max_det, 6] rows of xyxy, score and class. Spare rows have the score 0."""
    candidates = _best_pairs(op, maps, postprocess)
    kept = _after_nms(op, candidates, maps.classes, postprocess) if postprocess.nms else candidates
    columns = _columns(op, kept)
    if voter_count(postprocess):
        op.Transpose(columns, perm=[0, 2, 1], name=KEPT)
        columns = _after_voting(op, columns, kept.length, candidates, postprocess)
    if spare := postprocess.max_det - kept.length:
        columns = op.Pad(columns, [0, 0, 0, 0, 0, spare])
    op.Transpose(columns, perm=[0, 2, 1], name=name)


def _best_pairs(op: GraphBuilder, maps: Maps, postprocess: Postprocess) -> _Rows:
    is_per_anchor = best_class_only(postprocess)
    logits = op.ReduceMax(LOGITS, [1], keepdims=0) if is_per_anchor else op.Flatten(LOGITS, axis=1)
    if postprocess.nms:
        # Most of the candidates are too weak to matter. As equals, they take no time to sort.
        logits = op.Clip(logits, math.log(min_score(postprocess, LOWEST_SCORE)) - 0.1)

    count = candidate_count(postprocess)
    if maps.anchor_count is None:
        scores, pairs = _top_of_any_size(op, logits, count)
    else:
        count = min(count, maps.anchor_count * (1 if is_per_anchor else maps.classes))
        top_logits, pairs = _top(op, logits, count)
        scores = op.Sigmoid(top_logits)

    if is_per_anchor:
        labels = op.GatherElements(op.ArgMax(LOGITS, axis=1, keepdims=0), pairs, axis=1)
        return _Rows(length=count, anchors=pairs, scores=scores, labels=labels)
    anchor_count = maps.anchor_count or op.size_of(LOGITS, 2)
    labels = op.Div(pairs, anchor_count)
    return _Rows(length=count, anchors=op.Sub(pairs, op.Mul(labels, anchor_count)), scores=scores, labels=labels)


def _top(op: GraphBuilder, values: Value, count: int) -> tuple[Value, Value]:
    """The largest of [batch, n] values and their places, in rounds. Each round is struck out before the next."""
    top_values = []
    top_places: list[Value] = []
    for taken in range(0, count, TOP_K_LIMIT):
        if top_places:
            struck_out = op.Expand([2 * NO_CANDIDATE], op.Shape(top_places[-1]))
            values = op.ScatterElements(values, top_places[-1], struck_out, axis=1)
        round_values, round_places = op.TopK(values, [min(count - taken, TOP_K_LIMIT)], axis=1, outputs=2)
        top_values.append(round_values)
        top_places.append(round_places)
    if len(top_values) == 1:
        return top_values[0], top_places[0]
    return op.Concat(*top_values, axis=1), op.Concat(*top_places, axis=1)


def _top_of_any_size(op: GraphBuilder, logits: Value, count: int) -> tuple[Value, Value]:
    """Scores and places. TopK's count must be fixed, so there is padding, with the score 0 and the place 0."""
    top_logits, places = _top(op, op.Pad(logits, [0, 0, 0, count], NO_CANDIDATE), count)
    is_real = op.Less(places, op.size_of(logits, 1))
    scores = op.Mul(op.Sigmoid(top_logits), op.as_float(is_real))  # a runtime's sigmoid need not reach 0
    return scores, op.Mul(places, op.Cast(is_real, to=TensorProto.INT64))


def _after_nms(op: GraphBuilder, candidates: _Rows, classes: int, postprocess: Postprocess) -> _Rows:
    """Each class gets a row of scores. Moving classes apart, as is usual, would lose boxes in float16."""
    boxes = op.Transpose(op.Mul(_boxes_of(op, candidates), AREA_SCALE), perm=[0, 2, 1])
    class_scores = op.Unsqueeze(candidates.scores, [1])
    if not postprocess.agnostic:
        labels = op.Cast(op.Unsqueeze(candidates.labels, [1]), to=TensorProto.INT32)
        numbers = op.Cast(np.arange(classes).reshape(1, -1, 1), to=TensorProto.INT32)
        class_scores = op.Mul(op.as_float(op.Equal(labels, numbers)), class_scores)
    selected = op.NonMaxSuppression(boxes, class_scores, [postprocess.max_det], [postprocess.iou], [LOWEST_SCORE])

    places = op.Gather(selected, [0, 2], axis=1)  # of the image, the class and the box
    kept_scores = op.ScatterND(op.Mul(candidates.scores, 0.0), places, op.GatherND(candidates.scores, places))
    count = min(postprocess.max_det, candidates.length)
    scores, ranks = _top(op, kept_scores, count)
    anchors = op.GatherElements(candidates.anchors, ranks, axis=1)
    labels = op.GatherElements(candidates.labels, ranks, axis=1)
    return _Rows(length=count, anchors=anchors, scores=scores, labels=labels)


def _boxes_of(op: GraphBuilder, rows: _Rows) -> Value:
    """[batch, 4, count]."""
    anchors = op.Expand(op.Unsqueeze(rows.anchors, [1]), [1, 4, 1])
    return op.GatherElements(BOXES, anchors, axis=2)


def _columns(op: GraphBuilder, rows: _Rows) -> Value:
    """[batch, 6, count]: xyxy, score and class."""
    scores = op.Unsqueeze(rows.scores, [1])
    labels = op.Unsqueeze(op.as_float(rows.labels), [1])
    return op.Concat(_boxes_of(op, rows), scores, labels, axis=1)


def _after_voting(op: GraphBuilder, kept: Value, count: int, candidates: _Rows, postprocess: Postprocess) -> Value:
    """The [batch, 6, count] columns with their voted boxes."""
    voting = min(voter_count(postprocess), candidates.length)
    voters = _columns(op, _Rows(voting, *(op.first(values, voting, axis=1) for values in candidates[1:])))
    op.Transpose(voters, perm=[0, 2, 1], name=VOTERS)
    voted = min(voted_count(postprocess), count)
    best = op.first(kept, voted, axis=2)
    boxes = _voted_boxes(op, best, voters, postprocess)
    columns = op.Concat(boxes, op.Slice(best, [4], [6], [1]), axis=1)
    if voted == count:
        return columns
    return op.Concat(columns, op.Slice(kept, [voted], [count], [2]), axis=2)


def _voted_boxes(op: GraphBuilder, kept: Value, voters: Value, postprocess: Postprocess) -> Value:
    """As `voting._voted_boxes`, from [batch, 6, n] and [batch, 6, m] to [batch, 4, n]."""
    scale = np.array([AREA_SCALE] * 4 + [1, 1]).reshape(1, 6, 1)
    *kept_sides, kept_scores, kept_labels = _split(op, op.Unsqueeze(op.Mul(kept, scale), [3]))
    *voter_sides, voter_scores, voter_labels = _split(op, op.Unsqueeze(op.Mul(voters, scale), [2]))

    counted = _overlapping(op, kept_sides, voter_sides, postprocess.iou)  # [batch, 1, n, m]
    if not postprocess.agnostic:
        counted = op.And(counted, op.Equal(kept_labels, voter_labels))
    counted = op.And(counted, op.LessOrEqual(voter_scores, kept_scores))
    counted = op.And(counted, op.GreaterOrEqual(voter_scores, op.Mul(kept_scores, MIN_VOTER_FRACTION)))
    weights = op.Mul(op.as_float(counted), voter_scores)

    # A MatMul would be shorter, but runtimes lower its precision, and OpenVINO also that of all that leads to it.
    total = op.ReduceSum(weights, [3])
    sums = op.Concat(*(op.ReduceSum(op.Mul(weights, side), [3]) for side in voter_sides), axis=1)
    unvoted = op.as_float(op.Equal(total, 0.0))
    boxes = op.Div(op.Add(sums, op.Mul(unvoted, op.Concat(*kept_sides, axis=1))), op.Add(total, unvoted))
    return op.Mul(op.Squeeze(boxes, [3]), 1 / AREA_SCALE)


def _split(op: GraphBuilder, columns: Value) -> list[Value]:
    return op.Split(columns, [1] * 6, axis=1, outputs=6)


def _overlapping(op: GraphBuilder, kept: list[Value], voters: list[Value], iou: float) -> Value:
    x0, y0, x1, y1 = kept
    u0, v0, u1, v1 = voters
    shared_width = op.Sub(op.Min(x1, u1), op.Max(x0, u0))
    shared_height = op.Sub(op.Min(y1, v1), op.Max(y0, v0))
    shared = op.Mul(op.Relu(shared_width), shared_height)  # at most 0 for boxes that lie apart
    fraction = iou / (1 + iou)  # of the sum of both areas
    return op.Greater(shared, op.Add(op.Mul(_area(op, *kept), fraction), op.Mul(_area(op, *voters), fraction)))


def _area(op: GraphBuilder, x0: Value, y0: Value, x1: Value, y1: Value) -> Value:
    return op.Mul(op.Relu(op.Sub(x1, x0)), op.Relu(op.Sub(y1, y0)))
