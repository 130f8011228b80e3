"""`detector train`: train a run, then score and export its best weights."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from detector.config.settings import ExportSettings, TrainSettings
from detector.errors import RunError, UserError
from detector.evaluation.scores import Scores
from detector.evaluation.validation import score_weights
from detector.stored.runs import RunFolder
from detector.training import run
from detector.training.prepare import Setup
from detector.training.run import Trained

log = logging.getLogger(__name__)


def train(settings: TrainSettings) -> Trained:
    return run.train(settings, conclude=_score_and_export)


def _score_and_export(trained: Trained, setup: Setup, device: torch.device) -> Trained:
    validates = bool(setup.settings.val_every)
    exports = validates if setup.settings.export is None else setup.settings.export
    scores = _score(trained, setup, device) if validates else None
    onnx = _export(trained) if exports else None
    return replace(trained, scores=scores, onnx=onnx)


def _score(trained: Trained, setup: Setup, device: torch.device) -> Scores:
    dataset = setup.dataset
    scores, _ = score_weights(
        trained.best,
        dataset.splits["val"],
        dataset.classes,
        training=dataset.splits["train"].images,
        device=str(device),
        out=trained.out,
        max_det=setup.settings.max_det,
    )
    return scores


def _export(trained: Trained) -> Path | None:
    from detector.deploy.export import export  # a run that does not export need not import ONNX

    out = RunFolder(trained.out).free_path("best.onnx")
    try:
        return export(ExportSettings(weights=trained.best, out=out)).file
    except (UserError, RunError) as error:
        log.warning(f"The run is complete, but has no ONNX file: {error}")
        return None
