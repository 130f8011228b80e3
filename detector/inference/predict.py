"""`detector predict`."""

import json
import logging
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import starmap
from pathlib import Path

import numpy as np

from detector.config.settings import PredictSettings, as_list
from detector.errors import UserError
from detector.inference.discovery import find_sources
from detector.inference.frames import Source
from detector.inference.ledger import PREDICTIONS
from detector.inference.predictor import Prediction, Predictor, open_predictor
from detector.inference.sources import count_frames, is_video, read_frames
from detector.inference.writers import OutputFolder, Pictures
from detector.runtime.console import progress_bar
from detector.runtime.files import claim_folder, replacing, sole_writer
from detector.viz.drawing import draw_boxes
from detector.viz.fonts import legible_names

log = logging.getLogger(__name__)

Explainer = Callable[[np.ndarray, np.ndarray, Path], None]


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
    predictor = open_predictor(settings.weights, settings.imgsz, settings.device, settings.nms, settings.max_det)
    explain = _open_explainer(settings, predictor, sources) if settings.attention_maps else None
    result = Predicted(named or claim_folder(Path("runs/predict")), passed_over=passed_over)
    folder = OutputFolder(result.out, sources)
    if settings.draw:
        folder.check_names()
    names = legible_names(predictor.classes) if settings.draw else []
    batch = 1 if any(isinstance(source, int) for source in sources) else settings.batch  # a camera cannot wait
    needs_pixels, capped = settings.draw or settings.attention_maps, 0

    with (
        sole_writer(result.out),
        replacing(result.out / PREDICTIONS) as partial,
        partial.open("w") as lines,
        Pictures(folder) as pictures,
        closing(read_frames(sources, result.fail, predictor.engine.pixel_levels)) as frames,
        progress_bar("Predicting", count_frames(sources)) as advance,
    ):
        folder.ledger.start()
        # Unlike a generator's variables, starmap holds no image while the next is decoded.
        keyed = starmap(lambda frame, image: ((frame, image if needs_pixels else None), image), frames)
        try:
            for (frame, image), size, rows in predictor.detect(keyed, settings.conf, batch, needs_pixels):
                prediction = predictor.record(str(frame.source), size, rows, frame)
                print(json_line(prediction), file=lines)
                show(prediction)
                if settings.draw and image is not None:
                    pictures.add(frame, _annotated(image, rows, names))
                if explain and image is not None:
                    _write_maps(explain, image, rows, folder, folder.name_of(frame))
                capped += len(rows) >= predictor.max_det
                result.frames += 1
                advance()
                del image
        except KeyboardInterrupt:  # how a camera is stopped, so keep all that was done
            result.interrupted = True
    predictor.warn_of_cap(capped, settings.conf)
    return result


def _annotated(image: np.ndarray, rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    labels = rows[:, 5].astype(int).tolist()
    captions = [f"{names[label]} {score:.2f}" for label, score in zip(labels, rows[:, 4], strict=True)]
    return draw_boxes(image, rows[:, :4], labels, captions)


def _open_explainer(settings: PredictSettings, predictor: Predictor, sources: Sequence[Source]) -> Explainer:
    if Path(settings.weights).suffix.lower() == ".onnx" or any(map(is_video, sources)):
        raise UserError("--attention-maps needs .safetensors or .pt weights, and still images.")
    from detector.inference.attention_maps import AttentionMaps

    return AttentionMaps(predictor, settings.detection, settings.point)


def _write_maps(explain: Explainer, image: np.ndarray, rows: np.ndarray, folder: OutputFolder, name: str) -> None:
    """The maps' names are known only once they are drawn, so they are drawn aside and then checked into the folder."""
    with tempfile.TemporaryDirectory() as aside:
        explain(image, rows, Path(aside, name))
        for drawn in Path(aside).iterdir():
            folder.write(drawn.name, drawn.read_bytes())
