"""Run a network in PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from detector.model.deployed import Deployed, best_rows
from detector.model.detector import Detector
from detector.ops.categories import Category


class TorchEngine:
    fixed = False
    max_det = 300

    def __init__(self, model: Detector, classes: Sequence[Category], imgsz: int, device: torch.device) -> None:
        self.model = Deployed(model).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.classes, self.size, self.stride, self.device = list(classes), (imgsz, imgsz), model.stride, device

    def inputs(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2).float() / 255

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        return best_rows(self.model(self.inputs(images))).cpu().numpy()
