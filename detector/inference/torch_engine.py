"""Run a network in PyTorch."""

import numpy as np
import torch
from torch import Tensor

from detector.model.detector import Detector
from detector.model.postprocess import boxes_and_logits, detections
from detector.runtime.hardware import memory_format, network_input
from detector.weights.checkpoint import Checkpoint


class TorchEngine:
    fixed = False

    def __init__(self, checkpoint: Checkpoint, device: torch.device, model: Detector | None = None) -> None:
        """`model` is the checkpoint's, for a caller that has built it already."""
        self.classes, self.size = checkpoint.classes, (checkpoint.imgsz, checkpoint.imgsz)
        self.decoding, self.pixel_levels = checkpoint.decoding, checkpoint.pixel_levels
        self.device, self.layout = device, memory_format(device, training=False)
        deployed = (model or checkpoint.model()).deployed(self.decoding.nms)
        self.model = deployed.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.stride = deployed.stride

    def inputs(self, images: np.ndarray) -> Tensor:
        return network_input(torch.from_numpy(images), self.device, self.layout)

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        maps = self.model(self.inputs(images))
        return detections(*boxes_and_logits(maps, self.model.levels), self.decoding).cpu().numpy()
