"""A model in a program: what `detector.load` returns."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detector.config.card import PixelRange, given_flags
from detector.config.schema import parse
from detector.config.settings import LoadSettings, PredictorSettings, as_pair
from detector.errors import UserError, brief
from detector.inference.engine import Engine
from detector.inference.pipeline import Conf, Input, Pipeline
from detector.inference.results import Origin, Prediction, find_classes, make_prediction
from detector.media.discovery import find_sources
from detector.media.forms import as_picture, is_one_picture
from detector.media.frames import Frame, Source
from detector.media.images import list_pages
from detector.media.sources import is_video, read_frames
from detector.runtime.files import existing
from detector.runtime.memory import reporting_out_of_memory

log = logging.getLogger(__name__)

Classes = str | Sequence[str] | None


class _Key(NamedTuple):
    """What travels with an image through the pipeline."""

    file: str | None
    frame: Frame | None
    pixels: Callable[[], np.ndarray] | None  # gives the image again, for `Prediction.plot`


class Predictor:
    """What `detector.load` returns. A call changes nothing in it, so threads and streams can share one."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.imgsz = pipeline.imgsz
        self.classes = pipeline.engine.card.classes

    @property
    def names(self) -> list[str]:
        """The class names. `Prediction.class_ids` are positions in this list."""
        return [category.name for category in self.classes]

    @property
    def thresholds(self) -> dict[str, float]:
        """The lowest score that is kept of each class, unless a call gives `conf`."""
        return dict(zip(self.names, self._pipeline.engine.card.thresholds.of(self.classes), strict=True))

    @property
    def module(self) -> Any:
        """The `torch.nn.Module` that runs, with BatchNorm folded. It gives each level's distances, then its logits."""
        model = getattr(self._pipeline.engine, "model", None)
        if model is None:
            raise UserError("An ONNX file has no torch.nn.Module. Load the .safetensors weights.")
        return model

    def predict(
        self,
        images: Any,
        conf: Conf = None,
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
            conf: The lowest score to keep, as one number or by class name. Other classes have theirs in `thresholds`.
            batch: How many images go through the network at once.
            classes: The names of the only classes to keep.
            bgr: Whether arrays are in OpenCV's order.
            tile: Work on overlapping tiles of this many pixels, or on none for 0. The default is the weights' own.

        Returns:
            One `Prediction` for each image, in order.
        """
        conf = self._checked_conf(conf)
        pipeline = self._pipeline_for(batch, tile)
        labels = find_classes(classes, self.classes)
        listed = _listed(images)
        # What the caller holds anyway can be drawn on later. An iterator may refill one buffer, or never end.
        inputs = _stills(listed, pipeline, bgr, keep=hasattr(listed, "__len__"))
        return list(self._predictions(pipeline, inputs, conf, batch, labels, bgr))

    def stream(
        self,
        source: Any,
        conf: Conf = None,
        batch: int = 1,
        *,
        classes: Classes = None,
        bgr: bool = False,
        tile: int | None = None,
        insecure: bool = False,
    ) -> Iterator[Prediction]:
        """Detect objects in one video, a frame at a time and in bounded memory. A frame memory lasts for this call.

        Args:
            source: A video file, a stream's URL, a camera's number, a folder or pattern of frames, or an iterable of
                pictures in any form that `predict` takes. The other arguments are as there.
            insecure: Accept any certificate from an https or rtsps source, as from a camera with a self-signed one.

        Yields:
            One `Prediction` for each frame, in order. A caller that is slower than a live source gets its newest frame.
        """
        conf = self._checked_conf(conf)
        pipeline = self._pipeline_for(batch, tile)
        labels = find_classes(classes, self.classes)
        if isinstance(source, str | os.PathLike | int) and not isinstance(source, bool):
            sources, _ = find_sources([str(source)], insecure=insecure)
            inputs = _frames(sources, pipeline)
        else:
            inputs = _as_video(_stills(_listed(source), pipeline, bgr, keep=False))
        return self._predictions(pipeline, inputs, conf, batch, labels, bgr)

    def _checked_conf(self, conf: Conf) -> Conf:
        if not isinstance(conf, Mapping):
            return None if conf is None else _as_score(conf)
        labels = find_classes(list(conf), self.classes, argument="conf") or []
        return {self.classes[label].name: _as_score(score) for label, score in zip(labels, conf.values(), strict=True)}

    def _pipeline_for(self, batch: int, tile: int | None) -> Pipeline:
        if batch < 1:
            raise UserError(f"batch must be at least 1, not {batch}.")
        if tile is None:
            return self._pipeline
        return self._pipeline.with_tile(parse(PredictorSettings, {"tile": tile}, "Settings").tile)

    def _predictions(
        self,
        pipeline: Pipeline,
        inputs: Iterator[Input],
        conf: Conf,
        batch: int,
        labels: list[int] | None,
        bgr: bool,
    ) -> Iterator[Prediction]:
        with reporting_out_of_memory(["batch", "imgsz"]):
            for detected in pipeline.predict(inputs, conf, batch, labels=labels):
                key: _Key = detected.key
                origin = Origin(classes=self.classes, pixels=key.pixels, bgr=bgr)
                yield make_prediction(detected, key.file, key.frame, origin)


def _as_score(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    raise UserError(f"conf must be from 0 to 1, as one number or a dict by class name, not {brief(value)}.")


def _listed(images: Any) -> Iterable[Any]:
    is_single = is_one_picture(images) or isinstance(images, str | os.PathLike) or not isinstance(images, Iterable)
    return [images] if is_single else images


def _stills(images: Iterable[Any], pipeline: Pipeline, bgr: bool, keep: bool) -> Iterator[Input]:
    """With `keep`, the results hold on to pictures that have no file."""
    pixel_range = pipeline.preprocess.pixel_range

    def as_input(image: Any, file: str | None) -> Input:
        pixels = partial(_pixels, image, pixel_range, bgr) if keep or file else None
        return Input(_Key(file=file, frame=None, pixels=pixels), as_picture(image, pixel_range, bgr, pipeline.min_side))

    for given in images:
        if isinstance(given, str | os.PathLike):
            for path in _image_files(given):
                yield as_input(path, file=str(given if os.path.isfile(given) else path))
        else:
            yield as_input(given, file=None)


def _image_files(given: str | os.PathLike[str]) -> Iterator[Path]:
    sources, _ = find_sources([os.fspath(given)])
    for path in sources:
        if not isinstance(path, Path) or is_video(path):
            raise UserError(f"{path} is a video, a stream or a camera. `predict` takes stills, so use `stream`.")
        if (pages := len(list_pages(path))) > 1:
            log.warning(f"{path} has {pages:,} pages, and only the first is read. `stream` reads them all.")
        yield path


def _frames(sources: list[Source], pipeline: Pipeline) -> Iterator[Input]:
    """Sources that are all stills are the frames of one video."""
    pixel_range = pipeline.preprocess.pixel_range
    all_stills = not any(map(is_video, sources))
    with closing(read_frames(sources, pixel_range, pipeline.min_side)) as frames:
        for number, (frame, picture) in enumerate(frames):
            is_reduced = picture.pixels.shape[:2] != picture.size
            key = _Key(
                file=str(frame.source),
                frame=replace(frame, number=number) if all_stills else frame,
                pixels=partial(_pixels, frame.source if is_reduced else picture.pixels, pixel_range),
            )
            yield Input(key, picture, continues=frame.continues or all_stills, held=picture.pixels.nbytes)


def _as_video(stills: Iterator[Input]) -> Iterator[Input]:
    for number, still in enumerate(stills):
        pixels = still.key.pixels or partial(np.asarray, still.picture.pixels.copy())
        key = _Key(file=still.key.file, frame=Frame(Path(), number=number), pixels=pixels)
        yield Input(key, still.picture, continues=True, held=still.picture.pixels.nbytes)


def _pixels(image: Any, pixel_range: PixelRange, bgr: bool = False) -> np.ndarray:
    return as_picture(image, pixel_range, bgr).pixels


def open_pipeline(weights: str | Path, settings: LoadSettings) -> Pipeline:
    engine = _open_engine(weights, settings)
    return Pipeline(engine, as_pair(settings.imgsz, engine.card.imgsz), max_det_is_given=settings.max_det is not None)


def _open_engine(weights: str | Path, settings: LoadSettings) -> Engine:
    if Path(weights).suffix.lower() == ".onnx":
        from detector.inference.onnx_engine import OnnxEngine

        file = existing(weights, "The weights file")
        return OnnxEngine(file, str(settings.device), settings.threads, **given_flags(settings))

    from detector.inference.torch_engine import TorchEngine
    from detector.runtime.hardware import choose_device
    from detector.weights.loading import open_weights

    checkpoint = open_weights(weights).with_flags(settings)
    return TorchEngine(checkpoint, choose_device(settings.device), threads=settings.threads)
