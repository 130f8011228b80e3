"""`detector predict`."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

from detector.boxes import letterbox
from detector.console import progress_bar
from detector.drawing import draw_boxes
from detector.errors import UserError
from detector.files import claim_folder, replacing, sole_writer
from detector.inference.outputs import Pictures, output_paths
from detector.inference.predictor import Prediction, open_predictor
from detector.inference.sources import Failure, Frame, count_frames, find_sources, is_video, read_frames
from detector.settings import PredictSettings, as_list

log = logging.getLogger(__name__)


@dataclass
class Predicted:
    out: Path
    frames: int = 0
    failures: list[str] = field(default_factory=list)
    interrupted: bool = False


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

    def frames() -> Iterator[Frame]:
        for item in read_frames(sources):
            if isinstance(item, Failure):
                log.warning(item.message)
                result.failures.append(item.message)
            else:
                yield item

    stream = frames()
    with (
        sole_writer(result.out),
        replacing(result.out / "predictions.jsonl") as partial,
        partial.open("w") as lines,
        Pictures(paths) as pictures,
        progress_bar("Predicting", count_frames(sources)) as advance,
    ):
        try:
            while chunk := list(islice(stream, batch)):
                found = predictor.rows([letterbox(frame.image, predictor.imgsz) for frame in chunk], settings.conf)
                for frame, rows in zip(chunk, found, strict=True):
                    prediction = predictor.record(str(frame.source), frame.image, rows, frame.number)
                    print(json_line(prediction), file=lines)
                    show(prediction)
                    if settings.draw:
                        captions = [f"{one.name} {one.score:.2f}" for one in prediction.detections]
                        pictures.add(
                            frame, draw_boxes(frame.image, rows[:, :4], rows[:, 5].astype(int).tolist(), captions)
                        )
                    if explain:
                        explain(frame.image, rows, paths[frame.source])
                    result.frames += 1
                    advance()
        except KeyboardInterrupt:  # how a camera is stopped, so keep all that was done
            result.interrupted = True
    return result
