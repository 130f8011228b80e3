"""What a model found in one image."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detector.errors import UserError, missing_extra, unknown
from detector.inference.pipeline import Detected
from detector.media.frames import Frame
from detector.ops.categories import Category, Id, class_name
from detector.viz.drawing import draw_boxes, encode_image, shrunk
from detector.viz.fonts import legible_names

NOTEBOOK_SIDE = 1280  # px. A notebook stores its pictures in its own file.


@dataclass(frozen=True)
class Detection:
    """One object that the model found."""

    box: tuple[float, float, float, float]  # xyxy in the image's pixels
    score: float
    category_id: Id
    name: str


class Origin(NamedTuple):
    """What a `Prediction` knows beyond its JSON."""

    classes: Sequence[Category] = ()
    pixels: Callable[[], np.ndarray] | None = None  # gives the image again, as RGB
    bgr: bool = False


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
    dropped: int | None = None  # of a live source: the frames so far that were skipped, to keep up with it
    _origin: ClassVar[Origin] = Origin()  # set on each instance, and no field, so that it is in no JSON or comparison

    @property
    def boxes(self) -> np.ndarray:
        """[detections, 4]: xyxy in the image's pixels."""
        return np.array([detection.box for detection in self.detections], np.float64).reshape(-1, 4)

    @property
    def scores(self) -> np.ndarray:
        return np.array([detection.score for detection in self.detections], np.float64)

    @property
    def class_ids(self) -> np.ndarray:
        """Positions in `model.names`. The data set's own id is each detection's `category_id`."""
        positions = {category.name: position for position, category in enumerate(self._origin.classes)}
        return np.array([positions[detection.name] for detection in self.detections], np.int64)

    def filter(self, classes: str | Sequence[str]) -> "Prediction":
        """The same, with only the detections of the named classes."""
        labels = find_classes(classes, self._origin.classes)
        if labels is None:
            return self
        return with_detections(self, list(compress(self.detections, np.isin(self.class_ids, labels))))

    def plot(self, image: np.ndarray | None = None) -> np.ndarray:
        """A copy of the image with the boxes drawn: RGB, or BGR after `bgr=True`.

        Args:
            image: What to draw on, in that same order. Only `predict` on an iterator needs it, as it keeps no frames.
        """
        origin = self._origin
        order = slice(None, None, -1 if origin.bgr else 1)
        if image is not None:
            rgb = np.asarray(image)[..., order]
        elif origin.pixels:
            rgb = origin.pixels()
        else:
            raise UserError("`predict` keeps no image that an iterator gave it. Pass it to `plot`, or use `stream`.")
        return np.ascontiguousarray(draw(self, rgb)[..., order])

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows. With no image to draw on, it shows the text."""
        if not self._origin.pixels:
            return None
        picture = draw(self, self._origin.pixels())
        return encode_image(shrunk(picture, NOTEBOOK_SIDE), ".png")

    def to_json(self) -> str:
        """One line, as `detector predict` writes it to `predictions.jsonl`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return json.dumps({name: value for name, value in values.items() if value is not None}, default=vars)

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for its trackers, zones and annotators."""
        try:
            import supervision
        except ImportError:
            raise missing_extra("to_supervision", "supervision") from None
        names = np.array([detection.name for detection in self.detections], str)
        return supervision.Detections(
            xyxy=self.boxes, confidence=self.scores, class_id=self.class_ids, data={"class_name": names}
        )


def _with_origin(prediction: Prediction, origin: Origin) -> Prediction:
    vars(prediction)["_origin"] = origin
    return prediction


def draw(prediction: Prediction, rgb: np.ndarray, in_place: bool = False) -> np.ndarray:
    names = legible_names(prediction._origin.classes)
    labels = prediction.class_ids.tolist()
    captions = [f"{names[label]} {score:.2f}" for label, score in zip(labels, prediction.scores, strict=True)]
    return draw_boxes(rgb, prediction.boxes, labels, captions, in_place)


def with_detections(prediction: Prediction, detections: list[Detection]) -> Prediction:
    return _with_origin(replace(prediction, detections=detections), prediction._origin)


def make_prediction(detected: Detected, file: str | None, frame: Frame | None, origin: Origin) -> Prediction:
    boxes = detected.rows[:, :4].round(2).tolist()
    detections = []
    for box, (score, label) in zip(boxes, detected.rows[:, 4:].tolist(), strict=True):
        category = origin.classes[int(label)]
        detections.append(Detection(box=tuple(box), score=score, category_id=category.id, name=category.name))
    height, width = detected.size
    prediction = Prediction(file=file, width=width, height=height, detections=detections)
    if frame:
        time = None if frame.time is None else round(frame.time, 6)
        prediction = replace(prediction, frame=frame.number, time=time, page=frame.page, dropped=frame.dropped)
    return _with_origin(prediction, origin)


def find_classes(
    names: str | Sequence[str] | None, classes: Sequence[Category], argument: str = "classes"
) -> list[int] | None:
    """The positions of the named classes. None stands for all. An error names the caller's `argument`."""
    if names is None:
        return None
    positions = {category.name: position for position, category in enumerate(classes)}
    labels = []
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str) or class_name(name) not in positions:
            raise UserError(f"{argument}: {unknown('class', name, positions)}")
        labels.append(positions[class_name(name)])
    return labels
