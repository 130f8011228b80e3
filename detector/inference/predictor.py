"""From images to detections in their own pixels, whatever runs the network."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from detector.config.settings import as_pair
from detector.data.images import read_image
from detector.data.levels import Levels
from detector.errors import UserError
from detector.inference.frames import Frame
from detector.inference.pages import list_pages
from detector.ops.categories import Category, Id
from detector.ops.decoding import Decoding
from detector.ops.letterbox import Placement, check_size, letterbox
from detector.runtime.files import existing
from detector.runtime.memory import reporting_out_of_memory

log = logging.getLogger(__name__)

HELD_BYTES = 256 * 2**20  # of decoded images that wait for their batch: eight 4K frames, but not two 48 MP photos

ImageLike = str | Path | np.ndarray
T = TypeVar("T")


class Engine(Protocol):
    classes: list[Category]
    size: tuple[int, int]  # the input that it was trained or exported at
    stride: int
    fixed: bool  # whether it takes no other size
    decoding: Decoding
    pixel_levels: Levels  # how it was shown images of more than 8 bits

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From uint8 RGB [batch, height, width, 3] to [batch, rows, 6]: xyxy, score and class, best first."""


@dataclass(frozen=True)
class Detection:
    """One object that the model found."""

    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in the image's pixels
    score: float
    category_id: Id
    name: str


@dataclass(frozen=True)
class Prediction:
    """What the model found in one image or frame, best first."""

    file: str | None
    width: int
    height: int
    detections: list[Detection]
    frame: int | None = None  # of a video, from 0
    time: float | None = None  # seconds since the video's first frame
    page: int | None = None  # of an image that has several, from 0


class Predictor:
    """What `detector.load` returns. A call changes nothing in it, so threads can share one."""

    def __init__(self, engine: Engine, imgsz: tuple[int, int] | int | None = None) -> None:
        self.engine, self.classes = engine, engine.classes
        self.max_det = engine.decoding.max_det
        self.imgsz = as_pair(imgsz, engine.size)
        check_size(self.imgsz, engine.stride)
        if engine.fixed and self.imgsz != engine.size:
            raise UserError(
                f"This ONNX file takes only {engine.size[0]}x{engine.size[1]} px. Leave --imgsz out, or export "
                "again at that size or with --dynamic."
            )

    def predict(self, images: ImageLike | Iterable[ImageLike], conf: float = 0.25, batch: int = 8) -> list[Prediction]:
        """Detect objects in images.

        Args:
            images: One image or several. Each is a file's path, or a uint8 RGB array of [height, width, 3].
            conf: The lowest score to keep.
            batch: How many images go through the network at once.

        Returns:
            One `Prediction` for each image, in order.
        """
        if not 0 <= conf <= 1 or batch < 1:
            raise UserError(f"conf must be from 0 to 1 and batch at least 1, not {conf} and {batch}.")
        single = isinstance(images, str | Path) or (isinstance(images, np.ndarray) and images.ndim < 4)
        listed: Iterable[Any] = [images] if single else images  # type: ignore[assignment]
        named = (
            (None if isinstance(image, np.ndarray) else str(image), _pixels(image, self.engine.pixel_levels))
            for image in listed
        )
        with reporting_out_of_memory(["batch", "imgsz"]):
            found = [self.record(file, size, rows) for file, size, rows in self.detect(named, conf, batch)]
        self.warn_of_cap(sum(len(one.detections) >= self.max_det for one in found), conf)
        return found

    def detect(
        self, images: Iterable[tuple[T, np.ndarray]], conf: float, batch: int, keys_hold_images: bool = False
    ) -> Iterator[tuple[T, tuple[int, int], np.ndarray]]:
        """From (key, image) pairs to each one's key, height and width, and [detections, 6] in its own pixels.

        With `keys_hold_images`, a batch of large images runs before it is full, so that few of them wait in memory.
        """
        waiting: list[tuple[T, np.ndarray, Placement]] = []
        held = 0
        for key, image in images:
            # Letterboxing copies each image as it arrives, so its source is free to refill the same buffer.
            waiting.append((key, *letterbox(image, self.imgsz)))
            held += image.nbytes
            next_would_not_fit = keys_hold_images and held + image.nbytes > HELD_BYTES
            del key, image  # or they stay while the next image is decoded
            if len(waiting) == batch or next_would_not_fit:
                yield from self._run(waiting, conf)
                waiting, held = [], 0
        if waiting:
            yield from self._run(waiting, conf)

    def _run(
        self, batch: list[tuple[T, np.ndarray, Placement]], conf: float
    ) -> Iterator[tuple[T, tuple[int, int], np.ndarray]]:
        keys, inputs, placements = zip(*batch, strict=True)
        for key, placement, rows in zip(keys, placements, self.engine(np.stack(inputs)), strict=True):
            rows = rows[: self.max_det]
            kept = rows[(rows[:, 4] >= conf) & (rows[:, 4] > 0) & np.isfinite(rows).all(1)].astype(np.float64)
            kept[:, :4] = placement.to_image(kept[:, :4])
            kept[:, 2:4] = np.maximum(kept[:, 2:4], kept[:, :2])  # distances are unbounded, so sides can cross
            yield key, placement.size, kept

    def warn_of_cap(self, images: int, conf: float) -> None:
        """`images` is the number in which even the last detection that the model could give reached `conf`."""
        if images:
            log.warning(
                f"{images:,} images or frames reached the limit of {self.max_det:,} detections, so more may score "
                f"{conf:g} or higher. Raise --max-det; for an ONNX file, export it again with that flag."
            )

    def record(
        self, file: str | None, size: tuple[int, int], rows: np.ndarray, frame: Frame | None = None
    ) -> Prediction:
        boxes, scores, labels = rows[:, :4].round(2).tolist(), rows[:, 4].tolist(), rows[:, 5].astype(int)
        detections = [
            Detection(tuple(box), score, *self.classes[label])
            for box, score, label in zip(boxes, scores, labels, strict=True)
        ]
        if frame is None:
            return Prediction(file, size[1], size[0], detections)
        time = None if frame.time is None else round(frame.time, 6)
        return Prediction(file, size[1], size[0], detections, frame.number, time, frame.page)


def _pixels(image: object, levels: Levels) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        path = existing(Path(image), "The image")
        if (pages := len(list_pages(path))) > 1:
            log.warning(f"{path} has {pages:,} pages, and only the first is read. `detector predict` reads them all.")
        return read_image(path, levels=levels)
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise UserError("An image must be a path, or a uint8 RGB array of [height, width, 3].")
    return image


def open_predictor(
    weights: str | Path,
    imgsz: tuple[int, int] | int | None = None,
    device: str | int = "auto",
    nms: bool | None = None,
    max_det: int | None = None,
) -> Predictor:
    if Path(weights).suffix.lower() == ".onnx":
        from detector.inference.onnx_engine import OnnxEngine

        return Predictor(OnnxEngine(existing(weights, "The weights file"), str(device), nms, max_det), imgsz)

    from detector.inference.torch_engine import TorchEngine
    from detector.runtime.hardware import choose_device
    from detector.weights.loading import open_weights

    checkpoint = open_weights(weights)
    checkpoint = replace(checkpoint, decoding=checkpoint.decoding_with(nms, max_det))
    return Predictor(TorchEngine(checkpoint, choose_device(device)), imgsz)
