"""The networks that can teach. Each turns one image into a map of features that covers it edge to edge."""

from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from detector.errors import UserError, first_line, missing_extra
from detector.preprocess.letterbox import fitted
from detector.runtime.files import file_digest
from detector.runtime.hardware import network_input
from detector.stored.checkpoint import Checkpoint
from detector.weights.download import locate_weights
from detector.weights.loading import open_weights

DINOV2 = "dinov2"


class Teacher(Protocol):
    key: str  # changes with anything that changes its features

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        """The rows and columns of its map, for an image of this height and width."""

    def load(self, device: torch.device) -> None:
        """Called only if features are needed that the cache does not hold."""

    def __call__(self, image: np.ndarray) -> Tensor:
        """From uint8 RGB to [rows, columns, channels]."""


def open_teacher(name: str | Path, imgsz: int) -> Teacher:
    return Dinov2(imgsz) if str(name) == DINOV2 else TrainedDetector(name, imgsz)


def teacher_weights(name: str | Path) -> Checkpoint | None:
    """None for a teacher that is no detector."""
    if str(name) == DINOV2:
        return None
    if not Path(name).suffix:
        raise UserError(f"--teacher {name} is neither `{DINOV2}` nor a weights file.")
    return open_weights(name)


def teacher_identity(name: str | Path) -> str:
    """What a run stores, so that it never resumes under another teacher."""
    return file_digest(locate_weights(name)) if teacher_weights(name) else DINOV2


def _cells(size: tuple[int, int], longest: int) -> tuple[int, int]:
    return fitted(size, (longest, longest))


def _resized(image: np.ndarray, grid: tuple[int, int], cell: int, device: torch.device) -> Tensor:
    """Stretched by under half a cell, where padding would give cells that show nothing."""
    height = grid[0] * cell
    width = grid[1] * cell
    interpolation = cv2.INTER_AREA if image.shape[0] > height else cv2.INTER_LINEAR
    pixels = cv2.resize(image, (width, height), interpolation=interpolation)
    return network_input(torch.from_numpy(pixels[None]), device, torch.channels_last)


class Dinov2:
    """DINOv2-small (Oquab et al., 2023), whose weights are under the Apache 2.0 licence."""

    REPOSITORY = "timm/vit_small_patch14_dinov2.lvd142m"
    PATCH = 14

    def __init__(self, imgsz: int) -> None:
        self.cells = min(max(imgsz // 13, 16), 37)  # along the longer side. It was trained at 16 and at 37.
        self.key = f"{self.REPOSITORY}/{self.cells}"

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        return _cells(size, self.cells)

    def load(self, device: torch.device) -> None:
        try:
            import timm
            from huggingface_hub import hf_hub_download
        except ImportError:
            raise missing_extra(f"--teacher {DINOV2}", "timm") from None
        try:
            file = hf_hub_download(self.REPOSITORY, "model.safetensors")
        except Exception as error:  # the hub client raises many unrelated types
            raise UserError(
                f"--teacher {DINOV2}: {self.REPOSITORY} could not be downloaded ({first_line(error)}). "
                "Check the connection to huggingface.co, or copy that model into HF_HOME from another machine."
            ) from None
        with torch.device("meta"):
            model: Any = timm.create_model("vit_small_patch14_dinov2", num_classes=0, dynamic_img_size=True)
        model.load_state_dict(safetensors.torch.load_file(file), assign=True)
        self.model = model.eval().to(device)
        self.device = device
        self.mean = torch.tensor(model.pretrained_cfg["mean"], device=device)[:, None, None]
        self.std = torch.tensor(model.pretrained_cfg["std"], device=device)[:, None, None]

    def __call__(self, image: np.ndarray) -> Tensor:
        grid = self.grid(image.shape[:2])
        images = _resized(image, grid, self.PATCH, self.device)
        tokens = self.model.forward_features((images - self.mean) / self.std)
        return tokens[0, self.model.num_prefix_tokens :].unflatten(0, grid)


class TrainedDetector:
    """The maps that its head reads, joined at stride 8."""

    CELL = 8
    STRIDE = 32

    def __init__(self, weights: str | Path, imgsz: int) -> None:
        self.weights = weights
        self.cells = imgsz // self.STRIDE
        self.key = f"{teacher_identity(weights)}/{self.cells}"

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        rows, columns = _cells(size, self.cells)
        return rows * self.STRIDE // self.CELL, columns * self.STRIDE // self.CELL

    def load(self, device: torch.device) -> None:
        self.model = open_weights(self.weights).model().deployed(nms=True).to(device)
        self.device = device

    def __call__(self, image: np.ndarray) -> Tensor:
        grid = self.grid(image.shape[:2])
        images = _resized(image, grid, self.CELL, self.device)
        if self.model.stride > self.STRIDE:
            whole_strides = [side + -side % self.model.stride for side in images.shape[2:]]
            images = nn.functional.interpolate(images, whole_strides)
        # Each level's features get the same length, so that none drowns the others.
        levels = [nn.functional.normalize(x.float(), dim=1) for x in self.model.features(images)]
        joined = torch.cat([nn.functional.interpolate(x, grid, mode="bilinear") for x in levels], dim=1)
        return joined[0].permute(1, 2, 0)
