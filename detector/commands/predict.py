"""`detector predict`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path

from detector.commands.writers.results import Explainer, writing_results
from detector.config.card import Thresholds
from detector.config.settings import PredictSettings, as_list
from detector.errors import UserError, some
from detector.inference.pipeline import Input, Pipeline
from detector.inference.predictor import open_pipeline
from detector.inference.results import Origin, Prediction, find_classes, make_prediction
from detector.media.discovery import find_sources
from detector.media.frames import Frame, Source
from detector.media.images import Picture
from detector.media.sources import count_frames, is_video, read_frames
from detector.runtime.console import conf_text, progress_bar
from detector.runtime.files import claim_folder, remove_abandoned

log = logging.getLogger(__name__)

_DEFAULT_OUT = Path("runs/predict")
_READ_AHEAD = 4


@dataclass
class Predicted:
    out: Path
    frames: int = 0
    failures: list[str] = field(default_factory=list)
    passed_over: int = 0
    interrupted: bool = False

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        if self.failures:
            return 1 if self.frames else 2  # where nothing could be read, the sources were the mistake
        return 0


def predict(settings: PredictSettings, show: Callable[[Prediction], None]) -> Predicted:
    given_out = Path(settings.out).expanduser() if settings.out else None
    sources, passed_over = find_sources(as_list(settings.source), given_out, settings.insecure)
    pipeline = open_pipeline(settings.weights, settings)
    card = pipeline.engine.card
    labels = find_classes(settings.classes, card.classes)
    explain = _open_explainer(settings, pipeline, sources) if settings.attention_maps else None
    predicted = Predicted(out=given_out or _new_folder(), passed_over=passed_over)
    if settings.conf is None:
        _announce_thresholds(card.thresholds)
    is_live = not all(isinstance(source, Path) for source in sources)  # a camera's frames cannot wait
    batch = 1 if is_live else settings.batch
    ahead = 0 if is_live else _READ_AHEAD

    with writing_results(predicted.out, sources, settings, card, explain) as results:

        def fail(source: Source, error: UserError) -> None:
            log.warning(str(error))
            predicted.failures.append(str(error))
            results.unfinished.add(source)

        def as_input(frame: Frame, picture: Picture) -> Input:
            """A still is decoded again when it is drawn, so that it need not wait for its batch at its full size.

            With tiles it waits for nothing, and its pixels are in memory anyway.
            """
            if results.need_pixels and (not frame.is_whole_file or card.preprocess.tile):
                return Input((frame, picture.pixels), picture, frame.continues, held=picture.pixels.nbytes)
            return Input((frame, None), picture, frame.continues)

        with (
            closing(read_frames(sources, card.preprocess.pixel_range, pipeline.min_side, fail)) as frames,
            closing(pipeline.predict(starmap(as_input, frames), settings.conf, batch, ahead, labels)) as detections,
            progress_bar("Predicting", count_frames(sources)) as advance,
        ):
            try:
                for detected in detections:
                    frame, pixels = detected.key
                    prediction = make_prediction(detected, str(frame.source), frame, Origin(card.classes))
                    results.add(frame, pixels, prediction)
                    predicted.frames += 1
                    show(prediction)
                    advance()
            except KeyboardInterrupt:  # how a camera is stopped, so keep all that was done
                predicted.interrupted = True
                results.interrupt()
    return predicted


def _announce_thresholds(thresholds: Thresholds) -> None:
    if thresholds == Thresholds():
        return
    by_class = [f"{conf_text(conf)} for {name}" for name, conf in thresholds.by_class.items()]
    exceptions = f" ({some(by_class, 5)})" if by_class else ""
    log.info(f"The weights store a threshold of {conf_text(thresholds.overall)}{exceptions}. --conf overrides it.")


def _new_folder() -> Path:
    """No run returns to such a folder, so this one clears what killed runs left in the others."""
    for earlier in _DEFAULT_OUT.parent.glob(f"{_DEFAULT_OUT.name}*"):
        remove_abandoned(earlier)
    return claim_folder(_DEFAULT_OUT)


def _open_explainer(settings: PredictSettings, pipeline: Pipeline, sources: Sequence[Source]) -> Explainer:
    is_onnx = Path(settings.weights).suffix.lower() == ".onnx"
    if is_onnx or (any(map(is_video, sources)) and not pipeline.engine.temporal):
        raise UserError("--attention-maps needs .safetensors or .pt weights, and still images or a temporal model.")
    if pipeline.preprocess.tile:
        raise UserError("--attention-maps explains one view of the whole image. Add --tile 0.")
    from detector.inference.attention_maps import AttentionMaps

    return AttentionMaps(pipeline, settings.detection, settings.point)
