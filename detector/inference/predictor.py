"""A model in a program: what `detector.load` returns."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detector.config.card import given_flags
from detector.config.schema import parse
from detector.config.settings import LoadSettings, PredictorSettings, as_pair
from detector.errors import UserError
from detector.inference.pipeline import Input, Pipeline
from detector.inference.results import Origin, Prediction, find_classes, make_prediction
from detector.media.discovery import find_sources
from detector.media.forms import as_picture, is_one_picture
from detector.media.frames import Frame, Source
from detector.media.pages import list_pages
from detector.media.sources import is_video, read_frames
from detector.runtime.files import existing
from detector.runtime.memory import reporting_out_of_memory

log = logging.getLogger(__name__)

Classes = str | Sequence[str] | None


class Predictor:
    """What `detector.load` returns. A call changes nothing in it, so threads and streams can share one."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.imgsz, self.classes = pipeline, pipeline.imgsz, pipeline.engine.card.classes

    @property
    def names(self) -> list[str]:
        """The class names. `Prediction.class_ids` are positions in this list."""
        return [category.name for category in self.classes]

    @property
    def module(self) -> Any:
        """The `torch.nn.Module` that runs, with BatchNorm folded. It gives each level's distances, then its logits."""
        if (model := getattr(self._pipeline.engine, "model", None)) is None:
            raise UserError("An ONNX file holds no torch.nn.Module. Load the .safetensors weights.")
        return model

    def predict(
        self,
        images: Any,
        conf: float = 0.25,
        batch: int = 8,
        *,
        classes: Classes = None,
        bgr: bool = False,
        tile: int | None = None,
    ) -> list[Prediction]:
        """Detect objects in still images.

        Args:
            images: One or several of: a file, a folder, a pattern, an array, a tensor, a PIL image, a file's bytes.
                Arrays and tensors are grey, RGB or RGBA, as integers or as floats in 0 to 1.
            conf: The lowest score to keep.
            batch: How many images go through the network at once.
            classes: The names of the only classes to keep.
            bgr: Whether arrays are in OpenCV's order.
            tile: Work on overlapping tiles of this many pixels, or on none for 0. The default is the weights' own.

        Returns:
            One `Prediction` for each image, in order.
        """
        pipeline = self._pipeline_for(conf, batch, tile)
        single = is_one_picture(images) or isinstance(images, str | os.PathLike) or not isinstance(images, Iterable)
        listed = [images] if single else images
        # What the caller holds anyway can be drawn on later. An iterator may refill one buffer, or never end.
        inputs = self._stills(listed, pipeline, bgr, keep=hasattr(listed, "__len__"))
        return list(self._predictions(pipeline, inputs, conf, batch, classes, bgr))

    def stream(
        self,
        source: Any,
        conf: float = 0.25,
        batch: int = 1,
        *,
        classes: Classes = None,
        bgr: bool = False,
        tile: int | None = None,
    ) -> Iterator[Prediction]:
        """Detect objects in one video, a frame at a time and in bounded memory. A frame memory lasts for this call.

        Args:
            source: A video file, a stream's URL, a camera's number, a folder or pattern of frames, or an iterable of
                pictures in any form that `predict` takes. The other arguments are as there.

        Yields:
            One `Prediction` for each frame, in order.
        """
        pipeline = self._pipeline_for(conf, batch, tile)
        find_classes(classes, self.classes)
        if isinstance(source, str | os.PathLike | int) and not isinstance(source, bool):
            inputs = self._frames(find_sources([str(source)])[0], pipeline)
        else:
            listed = [source] if is_one_picture(source) or not isinstance(source, Iterable) else source
            inputs = self._as_video(self._stills(listed, pipeline, bgr, keep=False))
        return self._predictions(pipeline, inputs, conf, batch, classes, bgr)

    def _pipeline_for(self, conf: float, batch: int, tile: int | None) -> Pipeline:
        if not 0 <= conf <= 1 or batch < 1:
            raise UserError(f"conf must be from 0 to 1 and batch at least 1, not {conf} and {batch}.")
        if tile is None:
            return self._pipeline
        tile = parse(PredictorSettings, {"tile": tile}, "Settings").tile
        return Pipeline(self._pipeline.engine, self.imgsz, self._pipeline.preprocess.model_copy(update={"tile": tile}))

    def _stills(self, images: Iterable[Any], pipeline: Pipeline, bgr: bool, keep: bool) -> Iterator[Input]:
        """An input's key is its file, its frame, and how to get its pixels again."""
        pixel_range = pipeline.engine.card.preprocess.pixel_range
        for given in images:
            named = isinstance(given, str | os.PathLike)
            for image in _image_files(given) if named else [given]:
                file = None if not named else str(given) if os.path.isfile(given) else str(image)
                again = partial(_pixels, image, pixel_range, bgr) if keep or named else None
                yield Input((file, None, again), as_picture(image, pixel_range, bgr, pipeline.least_side))

    def _frames(self, sources: list[Source], pipeline: Pipeline) -> Iterator[Input]:
        def fail(message: str) -> None:
            raise UserError(message)

        pixel_range, stills = pipeline.engine.card.preprocess.pixel_range, not any(map(is_video, sources))
        with closing(read_frames(sources, fail, pixel_range, pipeline.least_side)) as frames:
            for number, (frame, picture) in enumerate(frames):
                reduced = picture.pixels.shape[:2] != picture.size
                again = partial(_pixels, frame.source if reduced else picture.pixels, pixel_range, False)
                key = str(frame.source), replace(frame, number=number) if stills else frame, again
                yield Input(key, picture, frame.continues or stills, picture.pixels.nbytes)

    def _as_video(self, stills: Iterator[Input]) -> Iterator[Input]:
        for number, ((file, _, again), picture, _, _) in enumerate(stills):
            again = again or partial(np.asarray, picture.pixels.copy())
            yield Input((file, Frame(Path(), number=number), again), picture, True, picture.pixels.nbytes)

    def _predictions(
        self, pipeline: Pipeline, inputs: Iterator[Input], conf: float, batch: int, classes: Classes, bgr: bool
    ) -> Iterator[Prediction]:
        labels, capped = find_classes(classes, self.classes), 0
        with reporting_out_of_memory(["batch", "imgsz"]):
            for found in pipeline.detect(inputs, conf, batch):
                file, frame, again = found.key
                capped += found.capped
                kept = found._replace(rows=found.rows[np.isin(found.rows[:, 5], labels)])
                yield make_prediction(kept, file, frame, Origin(self.classes, again, bgr))
        warn_of_cap(capped, pipeline.max_det, conf)


def _pixels(image: Any, pixel_range: Any, bgr: bool) -> np.ndarray:
    return as_picture(image, pixel_range, bgr).pixels


def _image_files(given: str | os.PathLike[str]) -> Iterator[Path]:
    named = [Path(given)] if os.path.isfile(given) else find_sources([os.fspath(given)])[0]
    for path in named:
        if not isinstance(path, Path) or (is_video(path) and path.suffix.lower() != ".gif"):
            raise UserError(f"{path} is a video, a stream or a camera. `predict` takes stills, so use `stream`.")
        if (pages := len(list_pages(path))) > 1:
            log.warning(f"{path} has {pages:,} pages, and only the first is read. `stream` reads them all.")
        yield path


def warn_of_cap(images: int, max_det: int, conf: float) -> None:
    if images:
        log.warning(
            f"{images:,} images or frames reached the limit of {max_det:,} detections, so more may score {conf:g} or "
            "higher. Raise --max-det; for an ONNX file, export it again with that flag."
        )


def open_pipeline(weights: str | Path, settings: LoadSettings) -> Pipeline:
    engine: Any
    if Path(weights).suffix.lower() == ".onnx":
        from detector.inference.onnx_engine import OnnxEngine

        path = existing(weights, "The weights file")
        engine = OnnxEngine(path, str(settings.device), **given_flags(settings))
    else:
        from detector.inference.torch_engine import TorchEngine
        from detector.runtime.hardware import choose_device
        from detector.weights.loading import open_weights

        checkpoint = open_weights(weights).with_flags(settings)
        engine = TorchEngine(checkpoint, choose_device(settings.device))
    return Pipeline(engine, as_pair(settings.imgsz, engine.card.imgsz))
