"""Run a network in PyTorch."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from detector.inference.engine import State
from detector.model.detector import Detector
from detector.model.memory import Stream
from detector.postprocess.nms import nms_scores
from detector.postprocess.tensors import boxes_and_logits, detections
from detector.runtime.hardware import memory_format, network_input
from detector.stored.checkpoint import Checkpoint


class TorchEngine:
    fixed = False

    def __init__(self, checkpoint: Checkpoint, device: torch.device, model: Detector | None = None) -> None:
        """`model` is the checkpoint's, for a caller that has built it already."""
        self.card = checkpoint.card
        self.device, self.layout = device, memory_format(device, training=False)
        deployed = (model or checkpoint.model()).deployed(self.card.postprocess.nms)
        self.model = deployed.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.stride = deployed.stride
        self.temporal = deployed.frames > 1

    def inputs(self, images: np.ndarray) -> Tensor:
        return network_input(torch.from_numpy(images), self.device, self.layout)

    @torch.inference_mode()
    def __call__(self, images: np.ndarray, conf: float, state: State | None = None) -> tuple[np.ndarray, State]:
        memory = Stream(state)
        boxes, logits = boxes_and_logits(self.model(self.inputs(images), memory), self.model.levels)
        rows = detections(boxes, logits, self.card.postprocess, nms=partial(nms_scores, conf=conf))
        return rows.cpu().numpy(), memory.next_states
