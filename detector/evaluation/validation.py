"""`detector val`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from detector.config.settings import ValSettings
from detector.data.dataset import open_split
from detector.data.records import Split
from detector.errors import UserError
from detector.evaluation.detections import Detections, detect_split, read_results, write_results
from detector.evaluation.matching import confusion_matrix, f1_curve
from detector.evaluation.plots import plot_confusion, plot_precision_recall
from detector.evaluation.scores import Scores, evaluate, summarise
from detector.inference.predictor import open_predictor
from detector.ops.categories import Category
from detector.runtime.files import write_json


def validate(settings: ValSettings) -> Scores:
    if (settings.weights is None) == (settings.predictions is None):
        raise UserError("Give either --weights, to run a model, or --predictions, to score a results list.")
    predictor = open_predictor(settings.weights, settings.imgsz, settings.device) if settings.weights else None
    split, classes = open_split(settings.data, settings.split, labels_only=predictor is None)
    saved = Path(settings.save_predictions).expanduser() if settings.save_predictions else None
    if saved and saved.is_file() and not saved.read_bytes().lstrip().startswith(b"["):
        raise UserError(f"--save-predictions {saved} exists and is not a results list. Choose another name.")
    if predictor:
        found = detect_split(predictor, split, classes, settings.batch)
    else:
        found = read_results(Path(str(settings.predictions)), split, classes)
    if saved:
        write_results(saved, found, split, classes)
    return assess(split, classes, found, Path(settings.out).expanduser() if settings.out else None)


def score_weights(
    weights: Path, split: Split, classes: Sequence[Category], device: str = "auto", out: Path | None = None
) -> Scores:
    return assess(split, classes, detect_split(open_predictor(weights, device=device), split, classes), out)


def assess(split: Split, classes: Sequence[Category], found: Detections, out: Path | None) -> Scores:
    """Score detections, and write the scores and their pictures into `out`."""
    precision, recall = evaluate(split, len(classes), found)
    scores = summarise(split, classes, precision, recall)
    curve = f1_curve(split, found)
    if curve.f1.any():
        best = curve.f1.argmax()
        scores = replace(scores, best_conf=float(curve.conf[best]), best_f1=float(curve.f1[best]))
    if out:
        conf, names = scores.best_conf or 0.25, [category.name for category in classes]
        matrix = confusion_matrix(split, found, len(classes), conf)
        write_json(out / "scores.json", asdict(scores) | {"confusion": matrix.tolist()})
        plot_precision_recall(precision[0, :, :, 0, -1], curve, scores, out / "precision_recall.png")
        plot_confusion(matrix, names, conf, out / "confusion.png")
    return scores
