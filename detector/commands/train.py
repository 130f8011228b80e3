"""`detector train`: train a run, then score and export its best weights."""

import logging
from dataclasses import replace

import torch

from detector.config.export_settings import ExportSettings
from detector.config.settings import TrainSettings
from detector.errors import RunError, UserError
from detector.evaluation.detections import Detections
from detector.evaluation.scores import Scores
from detector.evaluation.validation import score_weights
from detector.stored.runs import RunFolder
from detector.training import run
from detector.training.run import Planned, Trained
from detector.training.setup import Setup

log = logging.getLogger(__name__)


def train(settings: TrainSettings) -> Trained | Planned:
    if settings.dry_run:
        return run.dry_run(settings)
    return run.train(settings, conclude=_score_and_export)


def _score_and_export(trained: Trained, setup: Setup, device: torch.device, detected: Detections | None) -> Trained:
    validates = bool(setup.settings.val_every)
    exports = validates if setup.settings.export is None else setup.settings.export
    scores = _score(trained, setup, device, detected) if validates else None
    scored = replace(trained, scores=scores)
    return _with_export(scored) if exports else scored


def _score(trained: Trained, setup: Setup, device: torch.device, detected: Detections | None) -> Scores:
    dataset = setup.dataset
    scores, _ = score_weights(
        trained.best,
        dataset.splits["val"],
        dataset.classes,
        training=dataset.splits["train"].images,
        detected=detected,
        device=str(device),
        out=trained.out,
        max_det=setup.settings.max_det,
    )
    return scores


def _with_export(trained: Trained) -> Trained:
    from detector.deploy.export import export  # a run that does not export need not import ONNX

    out = RunFolder(trained.out).free_path("best.onnx")
    try:
        return replace(trained, onnx=export(ExportSettings(weights=trained.best, out=out)).file)
    except (UserError, RunError) as error:
        failure = f"The weights are saved, but their export failed: {error}"
    log.warning(failure)
    return replace(trained, failures=[failure])
