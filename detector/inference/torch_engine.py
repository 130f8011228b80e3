"""Run a network in PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from detector.inference.engine import State
from detector.model.detector import Detector
from detector.model.memory import Stream
from detector.postprocess.tensors import boxes_and_logits, detections
from detector.runtime.hardware import memory_format, network_input, using_threads
from detector.stored.checkpoint import Checkpoint


class TorchEngine:
    runtime = "PyTorch"
    fixed = False

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, model: Detector | None = None, threads: int | None = None
    ) -> None:
        """`model` is the checkpoint's, for a caller that has built it already."""
        self.card = checkpoint.card
        self.device = device
        self.threads = threads
        self.layout = memory_format(device, training=False)
        deployed = (model or checkpoint.model()).deployed(self.card.postprocess.nms)
        self.model = deployed.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.stride = deployed.stride
        self.temporal = deployed.frames > 1

    def inputs(self, images: np.ndarray) -> Tensor:
        return network_input(torch.from_numpy(images), self.device, self.layout)

    @torch.inference_mode()
    def __call__(
        self,
        images: np.ndarray,
        conf: float,
        state: State | None = None,
        labels: Sequence[int] | None = None,
        max_det: int | None = None,
    ) -> tuple[np.ndarray, State]:
        postprocess = self.card.postprocess
        if max_det is not None:
            postprocess = postprocess.model_copy(update={"max_det": max_det})
        memory = Stream(state)
        with using_threads(self.threads):
            maps = self.model(self.inputs(images), memory)
        boxes, logits = boxes_and_logits(maps, self.model.levels)
        rows = detections(boxes, logits, postprocess, conf=conf, labels=labels)
        return rows.cpu().numpy(), memory.next_states
