"""From images to detections in their own pixels, whatever runs the network."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from detector.boxes import Category, Id, Placement, check_size, letterbox
from detector.data.images import read_image
from detector.errors import UserError
from detector.files import existing
from detector.settings import as_pair

ImageLike = str | Path | np.ndarray


class Engine(Protocol):
    classes: list[Category]
    size: tuple[int, int]  # the input that it was trained or exported at
    stride: int
    fixed: bool  # whether it takes no other size

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From uint8 RGB [batch, height, width, 3] to [batch, rows, 6]: corners, score and class, best first."""


@dataclass(frozen=True)
class Detection:
    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in the image's pixels
    score: float
    category_id: Id
    name: str


@dataclass(frozen=True)
class Prediction:
    file: str | None
    width: int
    height: int
    detections: list[Detection]
    frame: int | None = None  # of a video, from 0


class Predictor:
    """What `detector.load` returns."""

    def __init__(self, engine: Engine, imgsz: tuple[int, int] | int | None = None) -> None:
        self.engine, self.classes = engine, engine.classes
        self.imgsz = as_pair(imgsz, engine.size)
        check_size(self.imgsz, engine.stride)
        if engine.fixed and self.imgsz != engine.size:
            raise UserError(
                f"This ONNX file takes only {engine.size[0]}x{engine.size[1]} px. Leave --imgsz out, or export "
                "again at that size or with --dynamic."
            )

    def predict(self, images: ImageLike | Iterable[ImageLike], conf: float = 0.25, batch: int = 8) -> list[Prediction]:
        """Detect objects in image files, or in uint8 RGB arrays of [height, width, 3]."""
        if not 0 <= conf <= 1 or batch < 1:
            raise UserError(f"conf must be from 0 to 1 and batch at least 1, not {conf} and {batch}.")
        single = isinstance(images, str | Path) or (isinstance(images, np.ndarray) and images.ndim < 4)
        waiting = iter([images] if single else images)  # type: ignore[arg-type]
        predictions = []
        while chunk := list(islice(waiting, batch)):
            pixels = [_pixels(image) for image in chunk]
            found = self.rows([letterbox(image, self.imgsz) for image in pixels], conf)
            for source, image, rows in zip(chunk, pixels, found, strict=True):
                predictions.append(self.record(None if isinstance(source, np.ndarray) else str(source), image, rows))
        return predictions

    def rows(self, framed: Sequence[tuple[np.ndarray, Placement]], conf: float) -> list[np.ndarray]:
        """For each letterboxed image, [detections, 6] in its own pixels."""
        results = []
        for rows, (_, placement) in zip(self.engine(np.stack([image for image, _ in framed])), framed, strict=True):
            kept = rows[(rows[:, 4] >= conf) & (rows[:, 4] > 0) & np.isfinite(rows).all(1)].astype(np.float64)
            kept[:, :4] = placement.to_image(kept[:, :4])
            kept[:, 2:4] = np.maximum(kept[:, 2:4], kept[:, :2])  # distances are unbounded, so corners can cross
            results.append(kept)
        return results

    def record(self, file: str | None, image: np.ndarray, rows: np.ndarray, frame: int | None = None) -> Prediction:
        detections = [
            Detection((x0, y0, x1, y1), score, *self.classes[int(label)])
            for (x0, y0, x1, y1), (score, label) in zip(
                rows[:, :4].round(2).tolist(), rows[:, 4:].tolist(), strict=True
            )
        ]
        return Prediction(file, image.shape[1], image.shape[0], detections, frame)


def _pixels(image: object) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(existing(Path(image), "The image"))
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise UserError("An image must be a path, or a uint8 RGB array of [height, width, 3].")
    return image


def open_predictor(
    weights: str | Path, imgsz: tuple[int, int] | int | None = None, device: str | int = "auto"
) -> Predictor:
    if Path(weights).suffix.lower() == ".onnx":
        from detector.inference.onnx_engine import OnnxEngine

        return Predictor(OnnxEngine(existing(weights, "The weights file"), str(device)), imgsz)

    from detector.hardware import choose_device
    from detector.inference.torch_engine import TorchEngine
    from detector.weights import open_weights

    checkpoint = open_weights(weights)
    return Predictor(
        TorchEngine(checkpoint.model(), checkpoint.classes, checkpoint.imgsz, choose_device(device)), imgsz
    )
