"""Run a file in ONNX Runtime against the model that it came from."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor

from detector.deploy.decoding import BOXES, LOGITS
from detector.deploy.selection import KEPT, VOTERS
from detector.deploy.verify_postprocessing import is_raw_output, is_selection, is_voted
from detector.errors import RunError, first_line
from detector.inference.onnx_engine import OnnxHeader, as_input, make_feed, open_session
from detector.inference.onnx_layouts import OUTPUT, as_anchors, output_count
from detector.inference.onnx_network import cut_postprocessing, free_size
from detector.model.detector import Detector
from detector.model.memory import Stream
from detector.ops.anchors import make_anchors
from detector.postprocess.candidates import voter_count
from detector.postprocess.tensors import all_anchors, boxes_and_logits

Video = list[np.ndarray]  # uint8 [batch, height, width, 3] inputs of one shape, which a frame memory runs through
Tensors = dict[str, np.ndarray]  # a file's output and some of its inner tensors, for one input

_TOP_ANCHORS = 100
_TOP_ANCHORS_OF_LEVEL = 20


@dataclass(frozen=True)
class Difference:
    """Absolute up to a value of 8, and in proportion above that.

    For fp32 it is the largest at any anchor. Rounding moves the background a lot, and to no effect. So for fp16 and
    int8 it is a mean over the top anchors, which can become detections.
    """

    box: float  # of a box's side, in strides
    logit: float

    def within(self, limit: "Difference") -> bool:
        return self.box <= limit.box and self.logit <= limit.logit  # NaN is within nothing


TOLERANCES = {
    "fp32": Difference(box=0.005, logit=0.005),
    "fp16": Difference(box=0.1, logit=0.3),
    "int8": Difference(box=0.5, logit=1.0),
}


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


def verify(content: bytes, model: Detector, header: OnnxHeader, batches: Sequence[np.ndarray]) -> Difference:
    """Return the difference over uint8 [batch, height, width, 3] inputs, or raise if the file is wrong."""
    videos = [list(video) for _, video in groupby(batches, key=np.shape)]
    differences = []
    for video, results in zip(videos, _run_file(content, videos, header), strict=True):
        memory = Stream()
        for images, tensors in zip(video, results, strict=True):
            boxes = torch.from_numpy(tensors[BOXES])
            logits = torch.from_numpy(tensors[LOGITS])
            differences.append(_difference(model, header, images, memory, boxes, logits))
            memory = Stream(memory.next_states)
            _check_postprocessing(tensors, all_anchors(boxes, logits).numpy(), header, input_shape(images))

    difference = _summary(differences, np.mean if header.precision == "int8" else np.max)
    limit = TOLERANCES[header.precision]
    if not difference.within(limit):
        raise RunError(
            f"its boxes differ from the model's by {difference.box:.3g} strides and its logits by "
            f"{difference.logit:.3g}, where {header.precision} allows {limit.box:g} and {limit.logit:g}"
        )
    return difference


def reshapes(graph: onnx.ModelProto, model: Detector, header: OnnxHeader) -> bool:
    """Whether a static file's network is still right at other shapes, once `free_size` has freed it."""
    height, width = header.imgsz
    half_height = max(height // 2 // model.stride, 1) * model.stride
    network = copy.deepcopy(graph)
    try:
        cut_postprocessing(network, model.levels)
        free_size(network, header.imgsz)
        session = open_session(network.SerializeToString())
        for size in ((height, width), (half_height, width), (height, model.stride)):
            images = made_up_images(1, size)
            maps = [torch.from_numpy(output) for output in session.run(None, make_feed(session, images))]
            difference = _difference(model, header, images, None, *boxes_and_logits(maps, model.levels))
            if not difference.within(TOLERANCES[header.precision]):
                return False
    except Exception:  # ONNX Runtime's errors share no other base
        return False
    return True


def _run_file(content: bytes, videos: list[Video], header: OnnxHeader) -> list[list[Tensors]]:
    """The output comes from the file as it is written, and the rest from a copy that also gives its inner tensors."""
    votes = voter_count(header.postprocess) and not header.raw
    names = [BOXES, LOGITS, VOTERS, KEPT] if votes else [BOXES, LOGITS]
    count = output_count(header.layout)
    results: list[list[Tensors]] = []
    try:
        graph = onnx.load_from_string(content)
        onnx.checker.check_model(graph)
        graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        written = open_session(content)
        probed = open_session(graph.SerializeToString())
        for video in videos:
            results.append([])
            state = None
            for images in video:
                feed = make_feed(written, images, state)
                outputs = written.run(None, feed)
                state = outputs[count:]
                output = as_anchors(outputs[:count], header.layout) if header.raw else outputs[0]
                inner = dict(zip(names, probed.run(names, feed), strict=True))
                results[-1].append({OUTPUT: output} | inner)
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise RunError(f"it does not run in ONNX Runtime: {first_line(error)}") from None
    return results


def _check_postprocessing(tensors: Tensors, anchors: np.ndarray, header: OnnxHeader, shape: list[int]) -> None:
    output = tensors[OUTPUT]
    kept = tensors.get(KEPT, output)
    selected = is_raw_output(output, anchors) if header.raw else is_selection(kept, anchors, header.postprocess)
    if not selected:
        raise RunError(f"at {shape}, its output is not made of its own best boxes and scores")
    if KEPT in tensors and not is_voted(output, kept, tensors[VOTERS], header.postprocess):
        raise RunError(f"at {shape}, its boxes are not those that box voting gives")


def input_shape(images: np.ndarray) -> list[int]:
    return [len(images), 3, *images.shape[1:3]]


@torch.no_grad()
def _difference(
    model: Detector, header: OnnxHeader, images: np.ndarray, memory: Stream | None, boxes: Tensor, logits: Tensor
) -> Difference:
    """The reference is not folded, so a fault in folding shows too."""
    features = model.features(torch.from_numpy(as_input(images)), memory)
    maps = model.head.branch(header.postprocess.nms)(features)
    true_boxes, true_logits = boxes_and_logits(maps, model.levels)
    if boxes.shape != true_boxes.shape or logits.shape != true_logits.shape:
        raise RunError(f"at {input_shape(images)}, it gives {[*logits.shape]} scores, not {[*true_logits.shape]}")

    if header.layout == "split":  # its boxes end at the input's edges
        far_edges = torch.tensor([[images.shape[2]], [images.shape[1]]]).repeat(2, 1)
        boxes, true_boxes = (sides.clamp(min=0).minimum(far_edges) for sides in (boxes, true_boxes))

    anchors = make_anchors(images.shape[1:3], model.levels, boxes.device)
    true_distances = (true_boxes - anchors.points.repeat(2, 1)) / anchors.strides
    box_errors = _in_proportion((boxes - true_boxes) / anchors.strides, true_distances)
    logit_errors = _in_proportion(logits - true_logits, true_logits)
    if header.precision == "fp32":
        return Difference(box=float(box_errors.max()), logit=float(logit_errors.max()))
    if header.precision == "int8":
        return _mean_at_top(box_errors, logit_errors, true_logits, _TOP_ANCHORS)

    # The file's own scores count too, or a false detection would pass. So does each level, whatever this image holds.
    either_logits = torch.maximum(logits, true_logits)
    by_level = []
    for stride in model.levels:
        level = ..., anchors.strides[0] == stride
        by_level.append(
            _mean_at_top(box_errors[level], logit_errors[level], either_logits[level], _TOP_ANCHORS_OF_LEVEL)
        )
    return _summary(by_level, np.max)


def _mean_at_top(box_errors: Tensor, logit_errors: Tensor, logits: Tensor, count: int) -> Difference:
    """Over the anchors with the highest `logits`, each with its best class."""
    best_logits, labels = logits.max(1, keepdim=True)
    top_anchors = best_logits.topk(min(count, best_logits.shape[2])).indices
    return Difference(
        box=float(box_errors.take_along_dim(top_anchors, 2).mean()),
        logit=float(logit_errors.gather(1, labels).take_along_dim(top_anchors, 2).mean()),
    )


def _summary(parts: Sequence[Difference], reduce: Callable[[list[float]], Any]) -> Difference:
    return Difference(
        box=float(reduce([part.box for part in parts])), logit=float(reduce([part.logit for part in parts]))
    )


def _in_proportion(errors: Tensor, values: Tensor) -> Tensor:
    return errors.abs() / (values.abs() / 8).clamp(min=1)
