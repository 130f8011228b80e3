"""Draw what each attention layer looks at. This runs a pass of its own, so ordinary prediction pays nothing."""

import copy
import logging
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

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
from detector.preprocess.letterbox import Placement
from detector.viz.figures import new_figure, save_figure

log = logging.getLogger(__name__)


def _labelled_slots(model: Detector) -> dict[str, tuple[Slot, int]]:
    """Each with its stride."""
    slots = {}
    for name, node in model.named_nodes.items():
        for slot in node.slots:
            alike = [other for other in node.slots if other.kind == slot.kind]
            number = f"-{alike.index(slot) + 1}" if len(alike) > 1 else ""
            slots[f"{name}-{slot.kind}{number}"] = slot, node.wiring.stride
    return slots


def explain(model: Detector, images: Tensor, point: tuple[float, float], memory: Stream) -> dict[str, Explanation]:
    """Every layer's account of the position under `point`, which is x and y in the pixels of a batch of one."""
    explanations = {}

    def record(name: str, stride: int) -> Any:
        def hook(layer: Any, inputs: tuple[Any, ...]) -> None:
            height, width = inputs[0].shape[2:]
            column, row = min(int(point[0] // stride), width - 1), min(int(point[1] // stride), height - 1)
            explanations[name] = layer.explain(*inputs[:2], row * width + column, *(own.fork() for own in inputs[2:]))

        return hook

    with ExitStack() as hooks, torch.no_grad():
        for label, (slot, stride) in _labelled_slots(model).items():
            hooks.enter_context(slot.layer.register_forward_pre_hook(record(label, stride)))
        model.features(images, memory)
    return explanations


class AttentionMaps:
    def __init__(self, pipeline: Pipeline, detection: int, point: tuple[float, float] | None) -> None:
        assert isinstance(pipeline.engine, TorchEngine)
        self.engine, self.letterbox, self.detection, self.point = pipeline.engine, pipeline.letterbox, detection, point
        # Hooks would also fire in the thread that predicts.
        self.model = copy.deepcopy(self.engine.model)
        self.slots = {label: slot for label, (slot, _) in _labelled_slots(self.model).items()}
        if not self.slots:
            raise UserError("--attention-maps: this model has no attention. Leave the flag out.")
        self.states: list[Tensor] | None = None
        self.frames: deque[np.ndarray] = deque(maxlen=self.model.frames)  # the newest first

    def __call__(self, frame: Frame, image: np.ndarray, prediction: Prediction, picture: Path) -> None:
        """Write `<picture's stem>.<node>-<kind>.png` for each layer. Of video, only the temporal layers are drawn."""
        framed, placement = self.letterbox(image)
        if not (frame.continues and self.frames and self.frames[0].shape == framed.shape):
            self.states = None
            self.frames.clear()
        self.frames.appendleft(framed)
        chosen = self._chosen(prediction, picture.name)
        x, y = placement.to_input(np.array((chosen or (0, 0)) * 2))[:2]
        inputs, memory = self.engine.inputs(framed[None]), Stream(self.states)
        explanations, self.states = explain(self.model, inputs, (x, y), memory), memory.next_states
        stem = picture.stem if frame.number is None else f"{picture.stem}_{frame.number:06}"
        for name, found in explanations.items() if chosen else ():
            titles, images = [f"{name}, head {head}" for head in range(1, 1000)], [framed] * 1000
            if isinstance(self.slots[name].layer, Temporal) and found.maps is not None:
                found, images = Explanation(found.maps[: len(self.frames)]), list(self.frames)
                titles = [f"{name}, {age} frames ago: {own.sum():.0%}" for age, own in enumerate(found.maps)]  # type: ignore[arg-type]
            elif frame.number is not None:
                continue
            elif found.maps is None and found.gates is None:  # a plugin with no `explain`
                found = Explanation(gradient_map(self.model, self.slots[name], inputs, (x, y))[None])
                titles = [f"{name}, by gradient"]
            _draw(images, titles, placement, (x, y), name, found, picture.with_name(f"{stem}.{name}.png"))

    def _chosen(self, prediction: Prediction, name: str) -> tuple[float, float] | None:
        width, height = prediction.width, prediction.height
        if self.point and not (0 <= self.point[0] <= width and 0 <= self.point[1] <= height):
            log.warning(f"{name} gets no maps: --point lies outside its {width}x{height} pixels.")
            return None
        if self.point:
            return self.point
        if self.detection < len(prediction.detections):
            return tuple(prediction.boxes[self.detection].reshape(2, 2).mean(0))
        log.warning(f"{name} has no detection number {self.detection}, so its maps explain the centre.")
        return width / 2, height / 2


def _draw(
    images: Sequence[np.ndarray],
    titles: Sequence[str],
    placement: Placement,
    point: Any,
    name: str,
    found: Explanation,
    path: Path,
) -> None:
    maps = [] if found.maps is None else list(found.maps.cpu().numpy())
    count = len(maps) + (found.gates is not None)
    columns, rows = min(count, 4), -(-count // 4)
    figure = new_figure(4.4 * columns, 3.8 * rows)
    for number, (weights, image, title) in enumerate(zip(maps, images, titles, strict=False), 1):
        axes = figure.add_subplot(rows, columns, number, title=title, xticks=[], yticks=[])
        extent = (0, image.shape[1], image.shape[0], 0)
        axes.imshow(image, extent=extent)
        figure.colorbar(axes.imshow(weights, "inferno", extent=extent, alpha=0.65, vmin=0), shrink=0.7)
        axes.plot(*point, marker="+", color="cyan", markersize=14, markeredgewidth=2)
        axes.set_xlim(placement.left, placement.left + placement.scaled[1])
        axes.set_ylim(placement.top + placement.scaled[0], placement.top)
    if found.gates is not None:
        axes = figure.add_subplot(rows, columns, count, title=name, xlabel="channel", ylabel="gate", ylim=(0, 1))
        axes.bar(range(len(found.gates)), found.gates.cpu().numpy(), width=1)
    save_figure(figure, path)
