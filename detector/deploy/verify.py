"""Run a written file in ONNX Runtime against the model that it came from."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor

from detector.config.card import Postprocess
from detector.deploy.onnx_graph import inner_names
from detector.errors import RunError
from detector.inference.onnx_engine import as_input, make_feed, open_session
from detector.inference.onnx_reshaping import reshapable_network
from detector.model.detector import Detector
from detector.model.memory import Stream
from detector.ops.anchors import make_anchors
from detector.ops.boxes import area, iou
from detector.postprocess.arrays import best_rows
from detector.postprocess.tensors import all_anchors, boxes_and_logits
from detector.postprocess.voting import voted_boxes


@dataclass(frozen=True)
class Difference:
    """Absolute up to a value of 8, and in proportion above that.

    For fp32 and fp16 it is the largest at any anchor. For int8 it is the mean at the model's top 100 anchors an image.
    """

    box: float  # of a box's side, in strides
    logit: float


TOLERANCES = {"fp32": Difference(0.005, 0.005), "fp16": Difference(1.0, 0.5), "int8": Difference(0.5, 1.0)}


def made_up_images(count: int, size: tuple[int, int]) -> np.ndarray:
    """Smooth colour with some sharp edges, for when there is no data."""
    random = np.random.default_rng(0)
    images = []
    for _ in range(count):
        image = cv2.resize(random.integers(60, 200, (6, 6, 3), np.uint8), size[::-1])
        limits = [size[1], size[0], min(size) // 5 + 1, 256, 256, 256]
        for x, y, radius, *colour in random.integers(0, limits, (8, 6)).tolist():
            cv2.circle(image, (x, y), radius, colour, cv2.FILLED)
        images.append(image)
    return np.stack(images)


def verify(
    path: Path, model: Detector, batches: Sequence[np.ndarray], precision: str, postprocess: Postprocess, raw: bool
) -> Difference:
    """Return the difference over uint8 [batch, height, width, 3] inputs, or raise if the file is wrong."""
    try:
        graph = onnx.load(path)
        onnx.checker.check_model(graph)
        inner = inner_names(postprocess, raw)
        graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        written, opened = open_session(path), open_session(graph.SerializeToString())
        results, state = [], None
        for images, continues in zip(batches, _continuing(batches), strict=True):
            feed = make_feed(written, images, state if continues else None)
            output, *state = written.run(None, feed)
            results.append((output, *opened.run(inner, feed)))
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise RunError(f"it does not run in ONNX Runtime: {str(error).strip().splitlines()[0]}") from None

    differences, memory = [], Stream()
    for images, continues, (output, boxes, logits, *voting) in zip(batches, _continuing(batches), results, strict=True):
        boxes, logits, inputs = torch.from_numpy(boxes), torch.from_numpy(logits), as_input(images)
        memory = Stream(memory.next_states if continues else None)
        differences.append(_difference(model, postprocess.nms, inputs, memory, boxes, logits, precision))
        rows = all_anchors(boxes, logits).numpy()
        kept = voting[0] if voting else output
        selected = (_selects(own, anchors, postprocess) for own, anchors in zip(kept, rows, strict=True))
        if not (_equal_rows(output, rows) if raw else len(kept) == len(rows) and all(selected)):
            raise RunError(f"at {list(inputs.shape)}, its output is not made of its own best boxes and scores")
        if voting and not _votes(output, kept, voting[1], postprocess.iou):
            raise RunError(f"at {list(inputs.shape)}, its boxes are not those that box voting gives")
    found = Difference(*(np.max if precision != "int8" else np.mean)(differences, axis=0).tolist())
    limit = TOLERANCES[precision]
    if not (found.box <= limit.box and found.logit <= limit.logit):  # NaN fails too
        raise RunError(
            f"its boxes differ from the model's by {found.box:.3g} strides and its logits by {found.logit:.3g}, where "
            f"{precision} allows {limit.box:g} and {limit.logit:g}"
        )
    return found


def _continuing(batches: Sequence[np.ndarray]) -> list[bool]:
    """Batches of one shape in a row are the frames of one video, and the file runs through it on its own states."""
    return [False, *(earlier.shape == later.shape for earlier, later in pairwise(batches))]


def reshapes(file: onnx.ModelProto, model: Detector, size: tuple[int, int], nms: bool, precision: str) -> bool:
    """Whether a static file's network is still right at other shapes, once `reshapable_network` has freed it."""
    try:
        session = open_session(reshapable_network(copy.deepcopy(file), size, model.levels))
        for shape in (size, (max(size[0] // 2 // model.stride, 1) * model.stride, size[1]), (size[0], model.stride)):
            images = made_up_images(1, shape)
            maps = [torch.from_numpy(x) for x in session.run(None, make_feed(session, images))]
            box, logit = _difference(
                model, nms, as_input(images), None, *boxes_and_logits(maps, model.levels), precision
            )
            if not (box <= TOLERANCES[precision].box and logit <= TOLERANCES[precision].logit):
                return False
    except Exception:  # ONNX Runtime's errors share no other base
        return False
    return True


@torch.no_grad()
def _difference(
    model: Detector, nms: bool, images: np.ndarray, memory: Stream | None, boxes: Tensor, logits: Tensor, precision: str
) -> list[float]:
    """The reference is not folded, so a fault in folding shows too."""
    maps = model.head.branch(nms)(model.features(torch.from_numpy(images), memory))
    wanted_boxes, wanted_logits = boxes_and_logits(maps, model.levels)
    if boxes.shape != wanted_boxes.shape or logits.shape != wanted_logits.shape:
        raise RunError(f"at {[*images.shape]}, it gives {[*logits.shape]} scores, not {[*wanted_logits.shape]}")
    anchors = make_anchors(images.shape[2:], model.levels, boxes.device)
    distances = (wanted_boxes - anchors.points.repeat(2, 1)).abs() / anchors.strides
    box = (boxes - wanted_boxes).abs() / anchors.strides / (distances / 8).clamp(min=1)
    logit = (logits - wanted_logits).abs() / (wanted_logits.abs() / 8).clamp(min=1)
    if precision != "int8":
        return [float(box.max()), float(logit.max())]
    tops, labels = wanted_logits.max(1, keepdim=True)
    top_indices = tops.topk(min(100, tops.shape[2])).indices
    return [float(errors.take_along_dim(top_indices, 2).mean()) for errors in (box, logit.gather(1, labels))]


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-4, atol=1e-3)


def _equal_scores(first: np.ndarray, second: np.ndarray) -> bool:
    """Also in proportion, since all of a model's scores on a made-up image may be under 0.001."""
    return _equal(first, second) and np.allclose(first, second, rtol=1e-2, atol=1e-6)


def _equal_rows(first: np.ndarray, second: np.ndarray) -> bool:
    return _equal(first, second) and _equal_scores(first[..., 4:], second[..., 4:])


def _selects(rows: np.ndarray, anchors: np.ndarray, postprocess: Postprocess) -> bool:
    """Whether the rows have the right scores, each with the box and class of an anchor that has it.

    Ties may reorder. Under NMS a tie, or an IoU at the threshold, also changes which boxes stay, so the rows are
    judged by what any correct NMS gives: they do not overlap, and each stronger candidate overlaps one of them.
    """
    if rows.shape != (postprocess.max_det, 6):
        return False
    if postprocess.nms and not _suppresses(rows, anchors, postprocess):
        return False
    if not postprocess.nms and not _equal_scores(rows[:, 4], best_rows(anchors, postprocess)[:, 4]):
        return False
    for row in rows[rows[:, 4] > 0]:
        same_box = anchors[np.abs(anchors[:, 0] - row[0]) <= 0.02]
        same_box = same_box[np.isclose(same_box[:, :4], row[:4], atol=0.02).all(1)]
        known = row[5] in range(anchors.shape[1] - 4)
        if not (known and np.isclose(same_box[:, 4 + int(row[5])], row[4], 1e-2, 1e-6).any()):
            return False
    return True


def _suppresses(rows: np.ndarray, anchors: np.ndarray, postprocess: Postprocess) -> bool:
    kept, slack = rows[rows[:, 4] > 0], 0.02
    candidates = best_rows(anchors, postprocess.model_copy(update={"iou": 1.0}))
    candidates = candidates[(candidates[:, 4] > rows[-1, 4] * 1.001 + 1e-6) & (area(candidates[:, :4]) > 1)]
    among_kept = np.triu(iou(kept[:, :4], kept[:, :4]) * (kept[:, 5:] == kept[:, 5]), 1)
    rivals = (candidates[:, 5:] == kept[:, 5]) & (candidates[:, 4:5] <= kept[:, 4] * 1.001 + 1e-6)
    explained = (iou(candidates[:, :4], kept[:, :4]) * rivals).max(1, initial=0) > postprocess.iou - slack
    return bool((np.diff(rows[:, 4]) <= 0).all() and (among_kept < postprocess.iou + slack).all() and explained.all())


def _votes(output: np.ndarray, kept: np.ndarray, voters: np.ndarray, threshold: float) -> bool:
    """A box is not judged if one of its voters has an IoU so near the threshold that rounding decides."""
    if output.shape != kept.shape:
        return False
    loose, strict = (voted_boxes(kept, voters, threshold + slack) for slack in (-1e-3, 1e-3))
    settled = (loose == strict).all(2)
    same_boxes = np.allclose(output[settled, :4], strict[settled], atol=0.02)
    return same_boxes and _equal_scores(output[..., 4:], kept[..., 4:])
