"""Draw what each attention layer looks at. This runs a pass of its own, so ordinary prediction pays nothing."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detector.errors import UserError
from detector.inference.predictor import Predictor
from detector.inference.torch_engine import TorchEngine
from detector.model.attention.base import Explanation
from detector.model.detector import Detector
from detector.ops.letterbox import Placement, letterbox
from detector.viz.figures import new_figure, save_figure

log = logging.getLogger(__name__)


def explain(model: Detector, images: Tensor, point: tuple[float, float]) -> dict[str, Explanation]:
    """Every layer's account of the cell under `point`, which is x and y in the pixels of a batch of one."""
    explanations = {}

    def record(name: str, stride: int) -> Any:
        def hook(layer: Any, inputs: tuple[Tensor, Tensor]) -> None:
            height, width = inputs[0].shape[2:]
            column, row = min(int(point[0] // stride), width - 1), min(int(point[1] // stride), height - 1)
            explanations[name] = layer.explain(*inputs, row * width + column)

        return hook

    with ExitStack() as hooks, torch.no_grad():
        for name, node in model.named_nodes.items():
            for number, slot in enumerate(node.slots, 1):
                label = f"{name}-{slot.kind}" + (f"-{number}" if len(node.slots) > 1 else "")
                hooks.enter_context(slot.layer.register_forward_pre_hook(record(label, node.wiring.stride)))
        model.features(images)
    return explanations


class AttentionMaps:
    def __init__(self, predictor: Predictor, detection: int, point: tuple[float, float] | None) -> None:
        assert isinstance(predictor.engine, TorchEngine)
        self.engine, self.imgsz, self.detection, self.point = predictor.engine, predictor.imgsz, detection, point
        if not self.engine.model.architecture.spec.attention:
            raise UserError("--attention-maps: this model has no attention. Leave the flag out.")

    def __call__(self, image: np.ndarray, rows: np.ndarray, picture: Path) -> None:
        """Write `<picture's stem>.<node>-<kind>.png` for each layer."""
        height, width = image.shape[:2]
        if self.point:
            x, y = self.point
            if not (0 <= x <= width and 0 <= y <= height):
                log.warning(f"{picture.name} gets no maps: --point lies outside its {width}x{height} pixels.")
                return
        elif self.detection < len(rows):
            x, y = rows[self.detection, :4].reshape(2, 2).mean(0)
        else:
            log.warning(f"{picture.name} has no detection number {self.detection}, so its maps explain the centre.")
            x, y = width / 2, height / 2
        framed, placement = letterbox(image, self.imgsz)
        point = tuple(placement.to_input(np.array([x, y, x, y]))[:2])
        for name, found in explain(self.engine.model, self.engine.inputs(framed[None]), point).items():
            if found.maps is not None or found.gates is not None:
                _draw(framed, placement, point, name, found, picture.with_name(f"{picture.stem}.{name}.png"))


def _draw(image: np.ndarray, placement: Placement, point: Any, name: str, found: Explanation, path: Path) -> None:
    maps = [] if found.maps is None else list(found.maps.cpu().numpy())
    count = len(maps) + (found.gates is not None)
    columns, rows = min(count, 4), -(-count // 4)
    figure = new_figure(4.4 * columns, 3.8 * rows)
    for head, weights in enumerate(maps, 1):
        axes = figure.add_subplot(rows, columns, head, title=f"{name}, head {head}", xticks=[], yticks=[])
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
