"""`detector predict`."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from detector.config.settings import PredictSettings, as_list
from detector.errors import UserError
from detector.inference.predictor import Prediction, open_predictor
from detector.inference.sources import Failure, Frame, count_frames, find_sources, is_video, read_frames
from detector.inference.writers import Pictures, output_paths
from detector.runtime.console import progress_bar
from detector.runtime.files import claim_folder, replacing, sole_writer
from detector.viz.drawing import draw_boxes

log = logging.getLogger(__name__)


@dataclass
class Predicted:
    out: Path
    frames: int = 0
    failures: list[str] = field(default_factory=list)
    interrupted: bool = False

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
    sources = find_sources(as_list(settings.source), skip=named)
    predictor = open_predictor(settings.weights, settings.imgsz, settings.device)
    explain = None
    if settings.attention_maps:
        if Path(settings.weights).suffix.lower() == ".onnx" or any(map(is_video, sources)):
            raise UserError("--attention-maps needs .safetensors or .pt weights, and still images.")
        from detector.inference.attention_maps import AttentionMaps

        explain = AttentionMaps(predictor, settings.detection, settings.point)
    result = Predicted(named or claim_folder(Path("runs/predict")))
    paths = output_paths(sources, result.out)
    batch = 1 if any(isinstance(source, int) for source in sources) else settings.batch  # a camera cannot wait

    def frames() -> Iterator[tuple[Frame, np.ndarray]]:
        for item in read_frames(sources):
            if isinstance(item, Failure):
                log.warning(item.message)
                result.failures.append(item.message)
            else:
                yield item, item.image

    with (
        sole_writer(result.out),
        replacing(result.out / "predictions.jsonl") as partial,
        partial.open("w") as lines,
        Pictures(paths) as pictures,
        progress_bar("Predicting", count_frames(sources)) as advance,
    ):
        try:
            for frame, size, rows in predictor.detect(frames(), settings.conf, batch):
                prediction = predictor.record(str(frame.source), size, rows, frame.number)
                print(json_line(prediction), file=lines)
                show(prediction)
                if settings.draw:
                    captions = [f"{one.name} {one.score:.2f}" for one in prediction.detections]
                    pictures.add(frame, draw_boxes(frame.image, rows[:, :4], rows[:, 5].astype(int).tolist(), captions))
                if explain:
                    explain(frame.image, rows, paths[frame.source])
                result.frames += 1
                advance()
        except KeyboardInterrupt:  # how a camera is stopped, so keep all that was done
            result.interrupted = True
    return result
