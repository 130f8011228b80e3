"""Draw what each attention layer looks at. This runs a pass of its own, so ordinary prediction pays nothing."""

import copy
import logging
import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from detector.errors import UserError
from detector.inference.pipeline import Pipeline
from detector.inference.results import Prediction
from detector.inference.torch_engine import TorchEngine
from detector.media.frames import Frame
from detector.model.attention.base import Explanation
from detector.model.attention.temporal import Temporal
from detector.model.detector import Detector, Slot
from detector.model.gradient_map import gradient_map
from detector.model.memory import Stream
from detector.model.user_blocks import any_layout
from detector.preprocess.letterbox import Placement
from detector.viz.figures import new_figure, render

log = logging.getLogger(__name__)

_COLUMNS = 4


class _Panel(NamedTuple):
    """One map over the image that it concerns."""

    title: str
    image: np.ndarray
    weights: Tensor


def _labelled_slots(model: Detector) -> dict[str, tuple[Slot, int]]:
    """Each with its stride."""
    slots = {}
    for name, node in model.named_nodes.items():
        for slot in node.slots:
            same_kind = [other for other in node.slots if other.kind == slot.kind]
            number = f"-{same_kind.index(slot) + 1}" if len(same_kind) > 1 else ""
            slots[f"{name}-{slot.kind}{number}"] = slot, node.wiring.stride
    return slots


def explain(model: Detector, images: Tensor, point: tuple[float, float], memory: Stream) -> dict[str, Explanation]:
    """Every layer's account of the position under `point`, which is x and y in the pixels of a batch of one."""
    explanations = {}

    def record(name: str, stride: int) -> Any:
        def hook(layer: Any, inputs: tuple[Any, ...]) -> None:
            height, width = inputs[0].shape[2:]
            column = min(int(point[0] // stride), width - 1)
            row = min(int(point[1] // stride), height - 1)
            memories = [memory.fork() for memory in inputs[2:]]  # so that the layer's own pass is unchanged
            with any_layout():
                explanations[name] = layer.explain(*inputs[:2], row * width + column, *memories)

        return hook

    with ExitStack() as hooks, torch.no_grad():
        for label, (slot, stride) in _labelled_slots(model).items():
            hooks.enter_context(slot.layer.register_forward_pre_hook(record(label, stride)))
        model.features(images, memory)
    return explanations


class AttentionMaps:
    def __init__(self, pipeline: Pipeline, detection: int, point: tuple[float, float] | None) -> None:
        assert isinstance(pipeline.engine, TorchEngine)
        self.engine = pipeline.engine
        self.letterbox = pipeline.letterbox
        self.detection = detection
        self.point = point
        # Hooks would also fire in the thread that predicts.
        self.model = copy.deepcopy(self.engine.model)
        self.slots = {label: slot for label, (slot, _) in _labelled_slots(self.model).items()}
        if not self.slots:
            raise UserError("--attention-maps: this model has no attention. Leave the flag out.")
        self.states: list[Tensor] | None = None
        self.frames: deque[np.ndarray] = deque(maxlen=self.model.frames)  # the newest first

    def __call__(
        self, frame: Frame, image: np.ndarray, prediction: Prediction, stem: str
    ) -> Iterator[tuple[str, bytes]]:
        """`<stem>.<node>-<kind>.png` and its content, for each layer. Of video, only the temporal layers are drawn."""
        canvas, placement = self.letterbox(image)
        if not (frame.continues and self.frames and self.frames[0].shape == canvas.shape):
            self.states = None
            self.frames.clear()
        self.frames.appendleft(canvas)

        chosen = self._chosen_point(prediction, stem)
        x, y, _, _ = placement.to_input(np.array((chosen or (0, 0)) * 2))
        inputs = self.engine.inputs(canvas[None])
        memory = Stream(self.states)
        explanations = explain(self.model, inputs, (x, y), memory)  # with no point too, to advance the memory
        self.states = memory.next_states
        if not chosen:
            return
        if frame.number is not None:
            stem = f"{stem}_{frame.number:06}"
        for name, explanation in explanations.items():
            if frame.number is None or isinstance(self.slots[name].layer, Temporal):
                panels = self._panels(name, explanation, inputs, (x, y))
                yield f"{stem}.{name}.png", _draw(name, panels, explanation.gates, placement, (x, y))

    def _chosen_point(self, prediction: Prediction, stem: str) -> tuple[float, float] | None:
        width = prediction.width
        height = prediction.height
        if self.point and not (0 <= self.point[0] <= width and 0 <= self.point[1] <= height):
            log.warning(f"{stem} gets no maps: --point lies outside its {width}x{height} pixels.")
            return None
        if self.point:
            return self.point
        if self.detection < len(prediction.detections):
            x0, y0, x1, y1 = prediction.detections[self.detection].box
            return (x0 + x1) / 2, (y0 + y1) / 2
        log.warning(f"{stem} has no detection number {self.detection}, so its maps explain the centre.")
        return width / 2, height / 2

    def _panels(self, name: str, explanation: Explanation, inputs: Tensor, point: tuple[float, float]) -> list[_Panel]:
        slot = self.slots[name]
        canvas = self.frames[0]
        if explanation.maps is None and explanation.gates is None:  # a plugin with no `explain`
            return [_Panel(f"{name}, by gradient", canvas, gradient_map(self.model, slot, inputs, point))]
        if explanation.maps is None:
            return []
        if not isinstance(slot.layer, Temporal):
            return [_Panel(f"{name}, head {head}", canvas, weights) for head, weights in enumerate(explanation.maps, 1)]
        panels = []
        for age, (earlier, weights) in enumerate(zip(self.frames, explanation.maps, strict=False)):
            panels.append(_Panel(f"{name}, {age} frames ago: {weights.sum():.0%}", earlier, weights))
        return panels


def _draw(
    name: str, panels: list[_Panel], gates: Tensor | None, placement: Placement, point: tuple[float, float]
) -> bytes:
    count = len(panels) + (gates is not None)
    columns = min(count, _COLUMNS)
    rows = math.ceil(count / _COLUMNS)
    figure = new_figure(4.4 * columns, 3.8 * rows)
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number, title=panel.title, xticks=[], yticks=[])
        extent = (0, panel.image.shape[1], panel.image.shape[0], 0)
        axes.imshow(panel.image, extent=extent)
        heat = axes.imshow(panel.weights.cpu().numpy(), "inferno", extent=extent, alpha=0.65, vmin=0)
        figure.colorbar(heat, shrink=0.7)
        axes.plot(*point, marker="+", color="cyan", markersize=14, markeredgewidth=2)
        axes.set_xlim(placement.left, placement.left + placement.scaled[1])
        axes.set_ylim(placement.top + placement.scaled[0], placement.top)
    if gates is not None:
        axes = figure.add_subplot(rows, columns, count, title=name, xlabel="channel", ylabel="gate", ylim=(0, 1))
        axes.bar(range(len(gates)), gates.cpu().numpy(), width=1)
    return render(figure)
