"""From images to rows of detections in their own pixels: the one loop behind `predict`, `stream` and `val`."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from detector.config.card import Preprocess
from detector.errors import UserError
from detector.inference.engine import Engine, State
from detector.media.images import Picture
from detector.postprocess.merging import merge_views
from detector.preprocess.letterbox import Placement, check_size, letterbox
from detector.preprocess.tiles import tile_windows
from detector.runtime.background import read_ahead

HELD_BYTES = 256 * 2**20  # of decoded images that wait for their batch: eight 4K frames, but not two 48 MP photos


class Input(NamedTuple):
    key: Any  # comes back with the detections
    picture: Picture
    continues: bool = False  # whether it is the next frame of the same video
    held: int = 0  # bytes that `key` keeps in memory


class Found(NamedTuple):
    key: Any
    size: tuple[int, int]
    rows: np.ndarray  # [detections, 6]: xyxy in the image's pixels, score and class, best first
    capped: bool  # whether even the last row that the engine could give reached `conf`


class _Framed(NamedTuple):
    """An image as the network's inputs: one view, or its tiles and then the whole."""

    key: Any
    size: tuple[int, int]
    continues: bool
    held: int
    windows: np.ndarray
    views: list[tuple[np.ndarray, Placement]]


class Pipeline:
    """A call changes nothing in it, so threads and streams can share one."""

    def __init__(
        self, engine: Engine, imgsz: tuple[int, int] | None = None, preprocess: Preprocess | None = None
    ) -> None:
        self.engine, self.imgsz, self.preprocess = (
            engine,
            imgsz or engine.card.imgsz,
            preprocess or engine.card.preprocess,
        )
        self.max_det = engine.card.postprocess.max_det
        check_size(self.imgsz, engine.stride)
        if engine.fixed and self.imgsz != engine.card.imgsz:
            height, width = engine.card.imgsz
            raise UserError(
                f"This ONNX file takes only {height}x{width} px. Leave --imgsz out, or export "
                "again at that size or with --dynamic."
            )

    @property
    def least_side(self) -> int:
        """What a JPEG may be reduced to as it is decoded, or 0."""
        return max(self.imgsz) if self.preprocess.reduce_jpeg and not self.preprocess.tile else 0

    def letterbox(self, pixels: np.ndarray, size: tuple[int, int] | None = None) -> tuple[np.ndarray, Placement]:
        return letterbox(pixels, self.imgsz, self.engine.stride if self.preprocess.rect else 0, size)

    def detect(self, inputs: Iterable[Input], conf: float, batch: int, ahead: int = 0) -> Generator[Found, None, None]:
        """With `ahead`, another thread reads and frames that many inputs while the network runs."""
        waiting: list[_Framed] = []
        states: dict[Any, State] = {}  # by view
        batch = 1 if self.engine.temporal or self.engine.fixed else batch  # neither gains from waiting
        # Unlike a generator's variables, starmap holds no image while the next is decoded.
        with read_ahead(starmap(self._frame, inputs), min(ahead, 1) if self.preprocess.tile else ahead) as framed:
            for item in framed:
                waiting.append(item)
                next_would_not_fit = sum(own.held for own in waiting) + item.held > HELD_BYTES
                del item
                if sum(len(own.views) for own in waiting) >= batch or next_would_not_fit:
                    yield from self._run(waiting, conf, batch, states)
                    waiting = []
            yield from self._run(waiting, conf, batch, states)

    def _frame(self, key: Any, picture: Picture, continues: bool, held: int) -> _Framed:
        """This copies the pixels, so their source is free to refill the same buffer."""
        (height, width), tile = picture.size, self.preprocess.tile
        windows = tile_windows(picture.size, tile) if tile and max(picture.size) > tile else np.zeros((0, 4), int)
        views = [self.letterbox(picture.pixels[y0:y1, x0:x1]) for x0, y0, x1, y1 in windows]
        views.append(self.letterbox(*picture))
        return _Framed(key, picture.size, continues, held, np.vstack([windows, [0, 0, width, height]]), views)

    def _run(self, items: list[_Framed], conf: float, batch: int, states: dict[Any, State]) -> Iterator[Found]:
        canvases = [canvas for item in items for canvas, _ in item.views]
        if self.engine.temporal and items:
            outputs = self._advance(canvases, items[0].continues, conf, states)
        else:
            outputs = self._in_batches(canvases, conf, batch)
        for item in items:
            found = [self._in_pixels(next(outputs), placement, conf) for _, placement in item.views]
            capped = any(len(rows) >= self.max_det for rows in found[:-1] or found)
            for rows, window in zip(found, item.windows, strict=True):
                rows[:, :4] += np.tile(window[:2], 2)
            if self.preprocess.tile and len(found) > 1:
                found = [
                    merge_views(found, item.windows, item.size, self.preprocess.tile, self.engine.card.postprocess.iou)
                ]
            yield Found(item.key, item.size, found[0], capped)

    def _in_batches(self, canvases: list[np.ndarray], conf: float, batch: int) -> Iterator[np.ndarray]:
        """Only inputs of one shape share a batch, so that no image's result depends on its neighbours."""
        by_shape, outputs = defaultdict(list), dict[int, np.ndarray]()
        for number, canvas in enumerate(canvases):
            by_shape[canvas.shape].append(number)
        for numbers in by_shape.values():
            for chunk in (numbers[first : first + batch] for first in range(0, len(numbers), batch)):
                outputs.update(zip(chunk, self.engine(np.stack([canvases[n] for n in chunk]), conf)[0], strict=True))
        return (outputs[number] for number in range(len(canvases)))

    def _advance(
        self, canvases: list[np.ndarray], continues: bool, conf: float, states: dict[Any, State]
    ) -> Iterator[np.ndarray]:
        """One frame. Each of its views has a memory of its own, which a change of shape also clears."""
        earlier, outputs = dict(states) if continues else {}, []
        states.clear()
        for number, canvas in enumerate(canvases):
            view = number, len(canvases), canvas.shape
            rows, states[view] = self.engine(canvas[None], conf, earlier.get(view))
            outputs.append(rows[0])
        return iter(outputs)

    def _in_pixels(self, rows: np.ndarray, placement: Placement, conf: float) -> np.ndarray:
        rows = rows[: self.max_det]
        kept = rows[(rows[:, 4] >= conf) & (rows[:, 4] > 0) & np.isfinite(rows).all(1)].astype(np.float64)
        kept[:, :4] = placement.to_image(kept[:, :4])
        kept[:, 2:4] = np.maximum(kept[:, 2:4], kept[:, :2])  # distances are unbounded, so sides can cross
        return kept
