"""Run a network in PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from detector.model.detector import Detector
from detector.model.postprocess import boxes_and_logits, detections
from detector.ops.categories import Category
from detector.ops.decoding import Decoding


class TorchEngine:
    fixed = False

    def __init__(
        self, model: Detector, classes: Sequence[Category], imgsz: int, decoding: Decoding, device: torch.device
    ) -> None:
        self.model = model.deployed(decoding.nms).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.classes, self.size, self.stride, self.device = list(classes), (imgsz, imgsz), model.stride, device
        self.decoding = decoding

    def inputs(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2).float() / 255

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        maps = self.model(self.inputs(images))
        return detections(*boxes_and_logits(maps, self.model.levels), self.decoding).cpu().numpy()
