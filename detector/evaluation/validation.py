"""`detector val`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from detector.config.settings import ValSettings
from detector.data.dataset import open_split
from detector.data.records import Split
from detector.errors import UserError
from detector.evaluation.caveats import warn_of_absent_classes, warn_of_model_cap, warn_of_scoring_cap
from detector.evaluation.detections import Detections, detect_split
from detector.evaluation.matching import confusion_matrix, f1_curve, match
from detector.evaluation.plots import plot_confusion, plot_precision_recall
from detector.evaluation.results import read_results, write_results
from detector.evaluation.scores import Scores, evaluate, summarise
from detector.inference.predictor import open_predictor
from detector.ops.categories import Category
from detector.runtime.files import write_json
from detector.viz.fonts import legible_names


def validate(settings: ValSettings) -> Scores:
    if (settings.weights is None) == (settings.predictions is None):
        raise UserError("Give either --weights, to run a model, or --predictions, to score a results list.")
    predictor = None
    if settings.weights:
        predictor = open_predictor(settings.weights, settings.imgsz, settings.device, settings.nms, settings.max_det)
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
    out = Path(settings.out).expanduser() if settings.out else None
    if predictor is None:
        return assess(split, classes, found, out, settings.max_det)
    return assess(split, classes, found, out, settings.max_det or predictor.engine.decoding.scored, predictor.max_det)


def score_weights(
    weights: Path,
    split: Split,
    classes: Sequence[Category],
    device: str = "auto",
    out: Path | None = None,
    max_det: int | None = None,
) -> Scores:
    predictor = open_predictor(weights, device=device, max_det=max_det)
    return assess(split, classes, detect_split(predictor, split, classes), out, max_det, predictor.max_det)


def assess(
    split: Split,
    classes: Sequence[Category],
    found: Detections,
    out: Path | None,
    max_det: int | None = None,
    model_max_det: int | None = None,
) -> Scores:
    """Score detections, warn of what the scores hide, and write them and their pictures into `out`.

    `max_det` is how many detections count in each image and class. `model_max_det` is how many the model gave an image.
    """
    tables = evaluate(split, len(classes), found, max_det)
    scores = summarise(split, classes, tables)
    matches = match(split, found)
    warn_of_absent_classes(split, scores)
    warn_of_scoring_cap(split, found, matches, tables.max_det)
    if model_max_det:
        warn_of_model_cap(split, found, matches, model_max_det)
    curve = f1_curve(split, found, matches)
    if curve.f1.any():
        best = curve.f1.argmax()
        scores = replace(scores, best_conf=float(curve.conf[best]), best_f1=float(curve.f1[best]))
    if out:
        conf, names = scores.best_conf or 0.25, legible_names(classes)
        matrix = confusion_matrix(split, found, len(classes), conf)
        write_json(out / "scores.json", asdict(scores) | {"confusion": matrix.tolist()})
        plot_precision_recall(tables.precision50, curve, scores, names, out / "precision_recall.png")
        plot_confusion(matrix, names, conf, out / "confusion.png")
    return scores
