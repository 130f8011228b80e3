"""What a model found in one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detector.errors import UserError, missing_extra, unknown
from detector.inference.pipeline import Found
from detector.media.frames import Frame
from detector.ops.categories import Category, Id, class_name
from detector.viz.drawing import draw_boxes
from detector.viz.fonts import legible_names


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
    _origin: ClassVar[Origin] = Origin()  # set on each instance, and no field, so that it is in no JSON or comparison

    @property
    def boxes(self) -> np.ndarray:
        """[detections, 4]: xyxy in the image's pixels."""
        return np.array([found.box for found in self.detections], np.float64).reshape(-1, 4)

    @property
    def scores(self) -> np.ndarray:
        return np.array([found.score for found in self.detections], np.float64)

    @property
    def class_ids(self) -> np.ndarray:
        """Positions in `model.names`. The data set's own id is each detection's `category_id`."""
        positions = {category.name: position for position, category in enumerate(self._origin.classes)}
        return np.array([positions[found.name] for found in self.detections], np.int64)

    def filter(self, classes: str | Sequence[str]) -> "Prediction":
        """The same, with only the detections of the named classes."""
        names = {self._origin.classes[position].name for position in find_classes(classes, self._origin.classes)}
        return with_detections(self, [found for found in self.detections if found.name in names])

    def plot(self, image: np.ndarray | None = None) -> np.ndarray:
        """A copy of the image with the boxes drawn: RGB, or BGR after `bgr=True`.

        Args:
            image: What to draw on, in that same order. Only `predict` on an iterator needs it, as it keeps no frames.
        """
        classes, pixels, bgr = self._origin
        if image is None and pixels is None:
            raise UserError("`predict` keeps no image that an iterator gave it. Pass it to `plot`, or use `stream`.")
        order = slice(None, None, -1 if bgr else 1)
        rgb = pixels() if image is None and pixels else np.asarray(image)[..., order]
        names = legible_names(classes)
        captions = [f"{names[label]} {score:.2f}" for label, score in zip(self.class_ids, self.scores, strict=True)]
        return np.ascontiguousarray(draw_boxes(rgb, self.boxes, self.class_ids.tolist(), captions)[..., order])

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for its trackers, zones and annotators."""
        try:
            import supervision
        except ImportError:
            raise missing_extra("to_supervision", "supervision") from None
        names = np.array([found.name for found in self.detections], str)
        return supervision.Detections(self.boxes, None, self.scores, self.class_ids, data={"class_name": names})


def _of(prediction: Prediction, origin: Origin) -> Prediction:
    vars(prediction)["_origin"] = origin
    return prediction


def with_detections(prediction: Prediction, detections: list[Detection]) -> Prediction:
    return _of(replace(prediction, detections=detections), prediction._origin)


def make_prediction(found: Found, file: str | None, frame: Frame | None, origin: Origin) -> Prediction:
    boxes, scores, labels = found.rows[:, :4].round(2).tolist(), found.rows[:, 4].tolist(), found.rows[:, 5].astype(int)
    detections = [
        Detection(tuple(box), score, *origin.classes[label])
        for box, score, label in zip(boxes, scores, labels, strict=True)
    ]
    place = (frame.number, None if frame.time is None else round(frame.time, 6), frame.page) if frame else (None,) * 3
    return _of(Prediction(file, found.size[1], found.size[0], detections, *place), origin)


def find_classes(wanted: str | Sequence[str] | None, classes: Sequence[Category]) -> list[int]:
    """The positions of the named classes, or of all for None."""
    positions = {category.name: position for position, category in enumerate(classes)}
    names = positions if wanted is None else [wanted] if isinstance(wanted, str) else wanted
    for name in names:
        if not isinstance(name, str) or class_name(name) not in positions:
            raise UserError(f"classes: {unknown('class', name, positions)}")
    return [positions[class_name(name)] for name in names]
