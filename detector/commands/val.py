"""`detector val`."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detector.config.card import ModelCard
from detector.config.data_source import Data, DataSource, MissingLabels, as_list
from detector.config.settings import DEMOS, ValSettings
from detector.data.dataset import with_located_images
from detector.data.splitting.leaks import ScoredSplit, open_for_scoring
from detector.errors import UserError
from detector.evaluation.detections import Detections
from detector.evaluation.reliance import Reliance
from detector.evaluation.results import write_results
from detector.evaluation.scores import Scores
from detector.evaluation.validation import SCORE_FILES, assess, detect_scored, read_predictions, score_files
from detector.inference.predictor import open_pipeline
from detector.runtime import install
from detector.runtime.console import each_warning_once
from detector.runtime.files import existing, read_json
from detector.runtime.outputs import OutputFolder, OutputKind, open_out, open_out_file, write_together
from detector.stored.lineage import remembered

log = logging.getLogger(__name__)


@each_warning_once()  # with --out, the images are run once for each attention layer
def validate(settings: ValSettings) -> Scores:
    if (settings.weights is None) == (settings.predictions is None):
        raise UserError("Give either --weights, to run a model, or --predictions, to score a results list.")
    if settings.out and not install.has("matplotlib"):
        raise install.needs_scoring_extra("Plotting for --out")
    of_run = None if settings.data else _data_of_run(settings)
    folder = open_out(settings.out, kind=OutputKind.SCORES, names=SCORE_FILES) if settings.out else None
    results_path = _results_path(settings)

    card = None
    reliance: list[Reliance] = []
    if settings.weights is None:
        scored, detections = _read_predictions(settings, _data_source(settings, of_run))
    else:
        pipeline = open_pipeline(settings.weights, settings)
        card = pipeline.engine.card
        data = _data_source(settings, of_run, card)
        scored = open_for_scoring(data, settings.split, remembered(settings.weights, card))
        detections = detect_scored(pipeline, scored, settings)
        if folder and pipeline.engine.runtime == "PyTorch":
            from detector.ablation.reliance import measure_reliance  # an ONNX file is scored without PyTorch

            reliance = measure_reliance(settings.weights, settings, scored.split, scored.classes)
    assessment = assess(scored, detections, settings, card)
    assessment = assessment._replace(scores=replace(assessment.scores, reliance=reliance))

    with ExitStack() as pending:  # the results list takes its name last, so a failure leaves the earlier one
        if results_path:
            results_folder = OutputFolder(results_path.parent, OutputKind.RESULTS_LIST)
            partial = pending.enter_context(results_folder.replacing(results_path.name))
            write_results(partial, detections, scored.split, scored.classes)
        if folder:
            write_together(folder, score_files(scored, detections, assessment))
    return assessment.scores


class _RunData(NamedTuple):
    locations: list[str]
    missing_labels: MissingLabels | None


def _data_of_run(settings: ValSettings) -> _RunData:
    record = Path(str(settings.weights)).expanduser().parent / "run.json"
    if settings.weights is None or not record.is_file():
        raise UserError("--data is required, unless --weights lie in the folder of their run.")
    try:
        stored = read_json(record, "The run's record")["settings"]  # every format has them there
        locations = as_list(stored["data"])
    except (KeyError, TypeError):
        raise UserError(f"{record} names no data. Give --data.") from None
    for location in locations:
        if location not in DEMOS and not Path(location).exists():
            raise UserError(f"This run was trained on {location}, which is no longer there. Give --data.")
    log.info(f"The run was trained on {', '.join(locations)}, so it is scored on that.")
    return _RunData(locations=locations, missing_labels=stored.get("missing_labels"))


def _data_source(settings: ValSettings, of_run: _RunData | None, *cards: ModelCard) -> DataSource:
    """A run's data is read as the run read it."""
    if of_run is None:
        return settings.data_source(settings.data or (), *cards)
    data = settings.data_source(of_run.locations, *cards)
    return replace(data, missing_labels=data.missing_labels or of_run.missing_labels, allow_incomplete=True)


def _results_path(settings: ValSettings) -> Path | None:
    if not settings.save_predictions:
        return None
    path = Path(settings.save_predictions).expanduser()
    open_out_file(path, OutputKind.RESULTS_LIST, "--save-predictions")
    if settings.out and path.name in SCORE_FILES and path.parent.resolve() == Path(settings.out).expanduser().resolve():
        raise UserError(f"--save-predictions {path} is also one of the files of --out. Choose another name.")
    return path


def _read_predictions(settings: ValSettings, data: Data) -> tuple[ScoredSplit, Detections]:
    path = existing(str(settings.predictions), "The predictions file")
    scored = open_for_scoring(data, settings.split, labels_only=True)
    detections = read_predictions(path, scored)
    if settings.out:  # the error page shows the images, if they are at hand
        scored = scored._replace(split=with_located_images(scored.split, data))
    return scored, detections
