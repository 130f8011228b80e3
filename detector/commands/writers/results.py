"""Everything that one run of `predict` adds to its folder."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import compress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from detector.commands.writers.json_lines import PREDICTIONS, JsonLines
from detector.commands.writers.labels import CocoLabels, YoloLabels
from detector.commands.writers.pictures import Names, Pictures
from detector.commands.writers.staging import Staging
from detector.config.card import ModelCard
from detector.config.settings import PredictSettings
from detector.errors import UserError, some
from detector.inference.results import Prediction, draw, with_detections
from detector.media.frames import Frame, Source
from detector.media.images import read_image
from detector.runtime.background import write_behind
from detector.runtime.files import sole_writer
from detector.runtime.outputs import OutputFolder, OutputKind, open_out

log = logging.getLogger(__name__)

# From a frame, its pixels, its prediction and its stem, to the name and content of each further picture.
Explainer = Callable[[Frame, np.ndarray, Prediction, str], Iterable[tuple[str, bytes]]]

_DATA_SETS: dict[str, type[CocoLabels | YoloLabels]] = {"coco": CocoLabels, "yolo": YoloLabels}


class Results:
    """A data set holds the images as they are, so it is not drawn on."""

    def __init__(
        self,
        staging: Staging,
        lines: JsonLines,
        sources: Sequence[Source],
        settings: PredictSettings,
        card: ModelCard,
        explain: Explainer | None,
    ) -> None:
        self.unfinished: set[Source] = set()  # these replace no earlier results
        self._staging = staging
        self._lines = lines
        self._pixel_range = card.preprocess.pixel_range
        self._explain = explain
        self._last_frame: Frame | None = None
        self._names = Names(staging.folder, sources, lines.earlier_sources)
        data_set = _DATA_SETS.get(settings.format)
        self._labels = data_set(staging, card.classes) if data_set else None
        self._pictures = Pictures(staging, self._names) if settings.draw and not data_set else None
        self.need_pixels = bool(self._labels or self._pictures or explain)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Pictures are made in another thread, which has finished when this block has."""
        with self._pictures or ExitStack(), write_behind() as self._submit:
            yield

    def add(self, frame: Frame, pixels: np.ndarray | None, prediction: Prediction) -> None:
        """The caller gives the pixels up. A still's may be None, and are then read from its file."""
        self._last_frame = frame
        if self.need_pixels:
            self._submit(self._add_pictures, frame, pixels, prediction)
        self._lines.add(frame.source, prediction)

    def interrupt(self) -> None:
        if self._last_frame and not self._last_frame.is_whole_file:
            self.unfinished.add(self._last_frame.source)

    def _add_pictures(self, frame: Frame, pixels: np.ndarray | None, prediction: Prediction) -> None:
        if pixels is None:
            pixels = read_image(str(frame.source), pixel_range=self._pixel_range)
        if self._labels:
            self._labels.add(frame, pixels, _without_empty_boxes(prediction))
        if self._explain:
            for name, content in self._explain(frame, pixels, prediction, self._names.stem(frame)):
                self._staging.write(name, content, frame.source)
        if self._pictures:
            is_still = frame.number is None  # a video's decoder may still need a frame's memory
            self._pictures.add(frame, draw(prediction, pixels, in_place=is_still))

    def commit(self, merged_lines: BinaryIO) -> None:
        left_out = self.unfinished.intersection(self._lines.earlier_sources)
        earlier_lines = self._lines.merge(merged_lines, left_out)
        merged_lines.flush()
        if self._labels:
            self._labels.finish(left_out)
        self._staging.folder.check(PREDICTIONS)
        users_files = self._staging.commit(left_out)
        if users_files:
            log.info(f"Kept {len(users_files):,} files that were edited by hand: {some(users_files)}.")
        if earlier_lines:
            log.info(f"{PREDICTIONS} keeps the {earlier_lines:,} lines of earlier runs that this one did not redo.")


@contextmanager
def writing_results(
    out: Path, sources: Sequence[Source], settings: PredictSettings, card: ModelCard, explain: Explainer | None
) -> Iterator[Results]:
    """The folder changes only if the block succeeds."""
    _check_folder(open_out(out, OutputKind.PREDICTIONS, [PREDICTIONS]), sources, settings)
    with sole_writer(out):
        folder = OutputFolder(out, OutputKind.PREDICTIONS)  # read again, now that no other run can add to it
        with (
            folder.replacing(PREDICTIONS) as partial,
            partial.open("wb") as merged_lines,
            closing(Staging(folder, partial)) as staging,
            staging.new_partial().open("w+b") as new_lines,
        ):
            results = Results(staging, JsonLines(out, sources, new_lines), sources, settings, card, explain)
            with results.open():
                yield results
            results.commit(merged_lines)


def _check_folder(folder: OutputFolder, sources: Sequence[Source], settings: PredictSettings) -> None:
    """This comes before the lock, so that a refusal leaves not even that in a user's own folder."""
    data_set = _DATA_SETS.get(settings.format)
    if not (data_set or settings.draw):
        return
    if (folder.path / PREDICTIONS).exists():
        # A run in another format would draw over a data set's images, or add some that have no labels in it.
        for name, other in _DATA_SETS.items():
            if other is not data_set and (folder.path / other.INDEX).exists():
                raise UserError(f"{folder.path} holds a {name} data set. Add --format {name}, or choose another --out.")
    elif data_set:  # one that `predict` never wrote to may be laid out in any way
        folder.check(data_set.INDEX)
    else:
        Names(folder, sources, earlier_sources=[]).check()


def _without_empty_boxes(prediction: Prediction) -> Prediction:
    boxes = prediction.boxes
    has_area = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    return with_detections(prediction, list(compress(prediction.detections, has_area)))
