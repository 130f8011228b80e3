"""`detector val`."""

from pathlib import Path

from detector.config.settings import ValSettings
from detector.data.dataset import open_split, with_located_images
from detector.errors import UserError
from detector.evaluation.detections import detect_split
from detector.evaluation.json_lines import is_json_lines, read_json_lines
from detector.evaluation.results import read_results, write_results
from detector.evaluation.scores import Scores
from detector.evaluation.validation import assess
from detector.inference.predictor import open_pipeline
from detector.runtime.files import existing


def validate(settings: ValSettings) -> Scores:
    if (settings.weights is None) == (settings.predictions is None):
        raise UserError("Give either --weights, to run a model, or --predictions, to score a results list.")
    pipeline = open_pipeline(settings.weights, settings) if settings.weights else None
    split, classes = open_split(settings.data, settings.split, labels_only=pipeline is None)
    saved = Path(settings.save_predictions).expanduser() if settings.save_predictions else None
    if saved and saved.is_file() and not saved.read_bytes().lstrip().startswith(b"["):
        raise UserError(f"--save-predictions {saved} exists and is not a results list. Choose another name.")
    if pipeline:
        found = detect_split(pipeline, split, classes, settings.batch)
    else:
        path = existing(str(settings.predictions), "The predictions file")
        found = (read_json_lines if path.is_file() and is_json_lines(path) else read_results)(path, split, classes)
    if saved:
        write_results(saved, found, split, classes)
    if settings.out and not pipeline:
        split = with_located_images(split, settings.data)
    return assess(split, classes, found, settings, pipeline)
