"""`detector predict`."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from detector.commands.writers.labels import LABEL_FORMATS
from detector.commands.writers.pictures import OutputFolder, Pictures
from detector.config.settings import PredictSettings, as_list
from detector.errors import UserError
from detector.inference.pipeline import Input, Pipeline
from detector.inference.predictor import open_pipeline, warn_of_cap
from detector.inference.results import Origin, Prediction, find_classes, make_prediction, with_detections
from detector.media.discovery import find_sources
from detector.media.frames import Frame, Source
from detector.media.images import Picture, read_image
from detector.media.ledger import PREDICTIONS
from detector.media.sources import count_frames, is_video, read_frames
from detector.ops.categories import Category
from detector.runtime.background import write_behind
from detector.runtime.console import progress_bar
from detector.runtime.files import claim_folder, replacing, sole_writer

log = logging.getLogger(__name__)

Explainer = Callable[[Frame, np.ndarray, Prediction, Path], None]


@dataclass
class Predicted:
    out: Path
    frames: int = 0
    failures: list[str] = field(default_factory=list)
    passed_over: int = 0
    interrupted: bool = False

    def fail(self, message: str) -> None:
        log.warning(message)
        self.failures.append(message)

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        if self.failures:
            return 1 if self.frames else 2  # where nothing could be read, the sources were the mistake
        return 0


def json_line(prediction: Prediction) -> str:
    return json.dumps({key: value for key, value in asdict(prediction).items() if value is not None})


def predict(settings: PredictSettings, show: Callable[[Prediction], None]) -> Predicted:
    named = Path(settings.out).expanduser() if settings.out else None
    sources, passed_over = find_sources(as_list(settings.source), named)
    pipeline = open_pipeline(settings.weights, settings)
    classes, pixel_range = pipeline.engine.card.classes, pipeline.engine.card.preprocess.pixel_range
    labels = find_classes(settings.classes, classes)
    explain = _open_explainer(settings, pipeline, sources) if settings.attention_maps else None
    result = Predicted(named or claim_folder(Path("runs/predict")), passed_over=passed_over)
    outputs = _Outputs(OutputFolder(result.out, sources), settings, classes, explain)
    live = not all(isinstance(source, Path) for source in sources)  # a camera's frames cannot wait
    (batch, ahead), capped = (1, 0) if live else (settings.batch, 4), 0

    def as_input(frame: Frame, picture: Picture) -> Input:
        """A still is decoded again when it is drawn, so that it need not wait in memory at its full size."""
        held = picture.pixels if outputs.need_pixels and (frame.number, frame.page) != (None, None) else None
        return Input((frame, held), picture, frame.continues, 0 if held is None else held.nbytes)

    def write(frame: Frame, held: np.ndarray | None, prediction: Prediction) -> None:
        outputs.add(frame, read_image(str(frame.source), pixel_range=pixel_range) if held is None else held, prediction)

    with (
        sole_writer(result.out),
        replacing(result.out / PREDICTIONS) as partial,
        partial.open("w") as lines,
        outputs.opened(),
        write_behind() as submit,
        closing(read_frames(sources, result.fail, pixel_range, pipeline.least_side)) as frames,
        closing(pipeline.detect(starmap(as_input, frames), settings.conf, batch, ahead)) as stream,
        progress_bar("Predicting", count_frames(sources)) as advance,
    ):
        try:
            for found in stream:
                frame, held = found.key
                kept = found._replace(rows=found.rows[np.isin(found.rows[:, 5], labels)])
                prediction = make_prediction(kept, str(frame.source), frame, Origin(classes))
                print(json_line(prediction), file=lines)
                show(prediction)
                if outputs.need_pixels:
                    submit(write, frame, held, prediction)
                capped += found.capped
                result.frames += 1
                advance()
        except KeyboardInterrupt:  # how a camera is stopped, so keep all that was done
            result.interrupted = True
    warn_of_cap(capped, pipeline.max_det, settings.conf)
    return result


class _Outputs:
    """All that is made from an image's pixels. A data set holds the images as they are, so it is not drawn on."""

    def __init__(
        self, folder: OutputFolder, settings: PredictSettings, classes: Sequence[Category], explain: Explainer | None
    ) -> None:
        self.folder, self.explain = folder, explain
        self.labels: Any = LABEL_FORMATS[settings.format](folder, classes) if settings.format != "jsonl" else None
        self.pictures = Pictures(folder) if settings.draw and not self.labels else None
        self.need_pixels = bool(self.labels or self.pictures or explain)
        if self.pictures or settings.format == "coco":
            folder.check_names()

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.folder.ledger.start()
        with self.pictures or nullcontext():
            yield
        if self.labels:
            self.labels.finish()

    def add(self, frame: Frame, pixels: np.ndarray, prediction: Prediction) -> None:
        if self.labels:  # a box with no area is no label
            real = [
                found for found in prediction.detections if found.box[2] > found.box[0] and found.box[3] > found.box[1]
            ]
            self.labels.add(frame, pixels, with_detections(prediction, real))
        if self.pictures:
            self.pictures.add(frame, prediction.plot(pixels))
        if self.explain:
            # The maps' names are known only once they are drawn, so they are drawn aside and then checked in.
            with tempfile.TemporaryDirectory() as aside:
                self.explain(frame, pixels, prediction, Path(aside, self.folder.name_of(frame)))
                for drawn in Path(aside).iterdir():
                    self.folder.write(drawn.name, drawn.read_bytes())


def _open_explainer(settings: PredictSettings, pipeline: Pipeline, sources: Sequence[Source]) -> Explainer:
    if Path(settings.weights).suffix.lower() == ".onnx" or (
        any(map(is_video, sources)) and not pipeline.engine.temporal
    ):
        raise UserError("--attention-maps needs .safetensors or .pt weights, and still images or a temporal model.")
    if pipeline.preprocess.tile:
        raise UserError("--attention-maps explains one view of the whole image. Add --tile 0.")
    from detector.inference.attention_maps import AttentionMaps

    return AttentionMaps(pipeline, settings.detection, settings.point)
