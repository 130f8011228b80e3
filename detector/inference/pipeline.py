"""From images to rows of detections in their own pixels: the one loop behind `predict`, `stream` and `val`."""

import logging
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from detector.config.card import Preprocess, Thresholds
from detector.errors import UserError
from detector.inference.engine import Engine, State
from detector.media.images import Picture
from detector.postprocess.merging import merge_views
from detector.preprocess.letterbox import Placement, check_size, letterbox
from detector.preprocess.tiles import tile_windows
from detector.runtime import limits
from detector.runtime.background import read_ahead

log = logging.getLogger(__name__)

HELD_BYTES = 256 * 2**20  # of decoded images that wait for their batch: eight 4K frames, but not two 48 MP photos
CONFIDENT = 0.25  # weaker boxes never raise `max_det`, as any image has hundreds of them
_MAX_DET_GROWTH = 4

Conf = float | Mapping[str, float] | None  # the lowest score to keep: one for all classes, or by class name


class Input(NamedTuple):
    key: Any  # comes back with the detections
    picture: Picture
    continues: bool = False  # whether it is the next frame of the same video
    held: int = 0  # bytes that `key` keeps in memory


class Detected(NamedTuple):
    key: Any
    size: tuple[int, int]
    rows: np.ndarray  # [detections, 6]: xyxy in the image's pixels, score and class, best first
    is_full: bool  # whether `max_det` may have left out boxes that the caller wants


class _View(NamedTuple):
    """One input of the network."""

    canvas: np.ndarray
    placement: Placement


class _Prepared(NamedTuple):
    """An image as one view, or as its tiles and then the whole."""

    key: Any
    size: tuple[int, int]
    continues: bool
    held: int
    views: Iterator[_View]
    windows: np.ndarray | None  # each view's xyxy, if there are tiles


class _ViewResult(NamedTuple):
    rows: np.ndarray
    is_full: bool


class Pipeline:
    """A call changes nothing in it, so threads and streams can share one."""

    def __init__(
        self,
        engine: Engine,
        imgsz: tuple[int, int] | None = None,
        preprocess: Preprocess | None = None,
        max_det_is_given: bool = False,
    ) -> None:
        """`max_det_is_given` says that the user chose the card's `max_det`, so that `predict` never raises it."""
        self.engine = engine
        self.imgsz = imgsz or engine.card.imgsz
        self.preprocess = preprocess or engine.card.preprocess
        self.max_det = engine.card.postprocess.max_det
        self.max_det_is_given = max_det_is_given
        check_size(self.imgsz, engine.stride)
        if engine.fixed and self.imgsz != engine.card.imgsz:
            height, width = engine.card.imgsz
            raise UserError(
                f"This ONNX file takes only {height}x{width} px. Leave --imgsz out, or export "
                "again at that size or with --dynamic."
            )

    @property
    def min_side(self) -> int:
        """What a JPEG may be reduced to as it is decoded, or 0."""
        return max(self.imgsz) if self.preprocess.reduce_jpeg and not self.preprocess.tile else 0

    def with_tile(self, tile: int) -> "Pipeline":
        preprocess = self.preprocess.model_copy(update={"tile": tile})
        return Pipeline(self.engine, self.imgsz, preprocess, self.max_det_is_given)

    def letterbox(self, pixels: np.ndarray, size: tuple[int, int] | None = None) -> tuple[np.ndarray, Placement]:
        return letterbox(pixels, self.imgsz, self.engine.stride if self.preprocess.rect else 0, size)

    def detect(
        self, inputs: Iterable[Input], conf: float, batch: int, ahead: int = 0
    ) -> Generator[Detected, None, None]:
        """For scoring, at the card's `max_det`. Another thread prepares `ahead` inputs while the network runs."""
        return _Call(self, conf, batch, labels=None, highest_max_det=self.max_det).detect(inputs, ahead)

    def predict(
        self,
        inputs: Iterable[Input],
        conf: Conf,
        batch: int,
        ahead: int = 0,
        labels: Sequence[int] | None = None,
    ) -> Generator[Detected, None, None]:
        """As `detect`, for an application: only the classes in `labels` count, and a crowd raises `max_det`.

        A class that `conf` says nothing of has the card's threshold.
        """
        thresholds = np.array(self._thresholds(conf).of(self.engine.card.classes))
        conf = float(thresholds.min())
        highest_max_det = self.max_det if self.max_det_is_given else max(self.max_det, limits.MAX_DET)
        call = _Call(self, conf, batch, labels, highest_max_det)
        full_images = 0
        for detected in call.detect(inputs, ahead):
            full_images += detected.is_full
            rows = detected.rows
            is_kept = rows[:, 4] >= thresholds[rows[:, 5].astype(int)]
            yield detected._replace(rows=rows[is_kept])
        if full_images:
            log.warning(
                f"{full_images:,} images or frames reached the limit of {call.max_det_reached:,} detections, so more "
                f"may score {conf:g} or higher. Raise --conf or --max-det, or use --tile, as each tile has that limit."
            )

    def _thresholds(self, conf: Conf) -> Thresholds:
        stored = self.engine.card.thresholds
        if conf is None:
            return stored
        if isinstance(conf, Mapping):
            return Thresholds(overall=stored.overall, by_class={**stored.by_class, **conf})
        return Thresholds(overall=conf)


class _Call:
    """What one call of a `Pipeline` was asked, and what it remembers from image to image."""

    def __init__(
        self, pipeline: Pipeline, conf: float, batch: int, labels: Sequence[int] | None, highest_max_det: int
    ) -> None:
        self.pipeline = pipeline
        self.engine = pipeline.engine
        self.tile = pipeline.preprocess.tile
        self.conf = conf
        self.batch = 1 if self.engine.temporal or self.engine.fixed else batch  # neither gains from waiting
        self.labels = labels
        self.highest_max_det = highest_max_det
        self.max_det_reached = 0  # the largest that an image has filled
        self._has_raised_max_det = False
        self._states: dict[tuple[Any, ...], State] = {}  # of the last frame, by view

    def detect(self, inputs: Iterable[Input], ahead: int) -> Generator[Detected, None, None]:
        waiting: list[_Prepared] = []
        if self.tile:  # such images are big
            ahead = min(ahead, 1)
        # Unlike a generator's variables, `map` holds no image while the next is decoded.
        with read_ahead(map(self._prepare, inputs), ahead) as images:
            for image in images:
                waiting.append(image)
                next_would_not_fit = sum(other.held for other in waiting) + image.held > HELD_BYTES
                is_tiled = image.windows is not None
                del image
                if len(waiting) >= self.batch or next_would_not_fit or is_tiled:
                    yield from self._run(waiting)
                    waiting = []
            yield from self._run(waiting)

    def _prepare(self, image: Input) -> _Prepared:
        """An image that may wait for its batch is copied, so that its source is free to refill the same buffer."""
        picture = image.picture
        height, width = picture.size
        windows = None
        if self.tile and max(height, width) > self.tile:
            windows = np.vstack([tile_windows(picture.size, self.tile), [0, 0, width, height]])
            views = self._views(picture.pixels, windows)
        else:
            views = iter([_View(*self.pipeline.letterbox(picture.pixels, picture.size))])
        return _Prepared(
            key=image.key, size=picture.size, continues=image.continues, held=image.held, views=views, windows=windows
        )

    def _views(self, pixels: np.ndarray, windows: np.ndarray) -> Iterator[_View]:
        """Each is made only when the network is ready for it, as together they can be many times the image."""
        for x0, y0, x1, y1 in windows:
            yield _View(*self.pipeline.letterbox(pixels[y0:y1, x0:x1]))

    def _run(self, images: list[_Prepared]) -> Iterator[Detected]:
        views = (view for image in images for view in image.views)
        if self.engine.temporal and images:
            results = self._advance(list(views), images[0].continues)
        else:
            results = self._in_batches(views)
        results_in_order = iter(results)
        for image in images:
            if image.windows is None:
                rows, is_full = next(results_in_order)
            else:
                rows, is_full = self._merged(list(islice(results_in_order, len(image.windows))), image.windows)
            yield Detected(key=image.key, size=image.size, rows=rows, is_full=is_full)

    def _merged(self, results: list[_ViewResult], windows: np.ndarray) -> _ViewResult:
        for result, (left, top, _, _) in zip(results, windows, strict=True):
            result.rows[:, :4] += [left, top, left, top]
        rows = merge_views([result.rows for result in results], windows, self.tile, self.engine.card.postprocess)
        return _ViewResult(rows=rows, is_full=any(result.is_full for result in results[:-1]))

    def _in_batches(self, views: Iterator[_View]) -> list[_ViewResult]:
        """Only inputs of one shape share a batch, so that no image's result depends on its neighbours."""
        results: list[_ViewResult] = []
        while batch := list(islice(views, self.batch)):
            by_shape = defaultdict(list)
            for position, view in enumerate(batch):
                by_shape[view.canvas.shape].append(position)
            outputs: dict[int, np.ndarray] = {}
            for positions in by_shape.values():
                rows, _ = self._forward([batch[position] for position in positions])
                outputs.update(zip(positions, rows, strict=True))
            results += [self._result(view, outputs[position]) for position, view in enumerate(batch)]
        return results

    def _advance(self, views: list[_View], continues: bool) -> list[_ViewResult]:
        """One frame. Each of its views has a memory of its own, which a change of shape also clears."""
        earlier_states = self._states if continues else {}
        self._states = {}
        results = []
        for position, view in enumerate(views):
            key = position, len(views), view.canvas.shape
            state = earlier_states.get(key)
            rows, self._states[key] = self._forward([view], state)
            results.append(self._result(view, rows[0], state))
        return results

    def _forward(
        self, views: list[_View], state: State | None = None, max_det: int | None = None
    ) -> tuple[np.ndarray, State]:
        images = np.stack([view.canvas for view in views])
        return self.engine(images, self.conf, state, self.labels, max_det)

    def _result(self, view: _View, rows: np.ndarray, state: State | None = None) -> _ViewResult:
        """From the engine's rows for one view to detections in its pixels."""
        max_det = self.pipeline.max_det
        rows = rows[:max_det]
        # Fewer rows than were asked for are all that the engine can give.
        while len(rows) == max_det < self.highest_max_det and rows[-1, 4] >= max(self.conf, CONFIDENT):
            max_det = min(_MAX_DET_GROWTH * max_det, self.highest_max_det)
            more_rows, _ = self._forward([view], state, max_det=max_det)
            rows = more_rows[0]
            self._say_max_det_is_raised()

        scores = rows[:, 4]
        kept = rows[(scores >= self.conf) & (scores > 0) & np.isfinite(rows).all(1)].astype(np.float64)
        kept[:, :4] = view.placement.to_image(kept[:, :4])
        kept[:, 2:4] = np.maximum(kept[:, 2:4], kept[:, :2])  # distances are unbounded, so sides can cross
        is_full = len(kept) == len(rows) >= self.pipeline.max_det
        if is_full:
            self.max_det_reached = max(self.max_det_reached, len(rows))
        return _ViewResult(rows=kept, is_full=is_full)

    def _say_max_det_is_raised(self) -> None:
        if not self._has_raised_max_det:
            log.info(
                f"Confident boxes fill the model's maximum of {self.pipeline.max_det:,} detections, so such images are "
                "run again with a higher one. --max-det sets one for all."
            )
        self._has_raised_max_det = True
