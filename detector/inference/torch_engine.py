"""Run a network in PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from detector.model.detector import Detector
from detector.model.postprocess import boxes_and_logits, top_detections
from detector.ops.categories import Category


class TorchEngine:
    fixed = False

    def __init__(self, model: Detector, classes: Sequence[Category], imgsz: int, device: torch.device) -> None:
        self.model = model.deployed().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.classes, self.size, self.stride, self.device = list(classes), (imgsz, imgsz), model.stride, device

    def inputs(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2).float() / 255

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        maps = self.model(self.inputs(images))
        return top_detections(*boxes_and_logits(maps, self.model.levels)).cpu().numpy()
