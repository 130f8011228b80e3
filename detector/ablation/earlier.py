"""Results in a study's folder whose code is unknown. They are reported as they are, and never paired with new runs."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from detector.ablation.plan import variant_settings
from detector.ablation.results import Report
from detector.ablation.study import FILE_SETTINGS, Study
from detector.config.recipe import Hyperparameters
from detector.config.settings import AblateSettings, TrainSettings
from detector.data.formats.split_names import split_name
from detector.errors import UserError
from detector.stored.checkpoint import load_checkpoint
from detector.stored.migrations.studies import REPORT
from detector.stored.runs import RunFolder, plain_settings
from detector.stored.studies import StudyFolder
from detector.weights.loading import choose_start


def earlier_scores(folder: StudyFolder) -> dict[str, list[float]]:
    """Each such run's AP, by the folder of its variant."""
    scores = defaultdict(list)
    for run, result in folder.results().items():
        if result["code"] is None:
            scores[run.parent.relative_to(folder.path).as_posix()].append(result["ap"])
    return dict(scores)


def earlier_report(folder: StudyFolder, study: Study, settings: AblateSettings) -> Report | None:
    """The stored report of such runs, if it is whole and the command asks for nothing else."""
    try:
        report = TypeAdapter(Report).validate_python(REPORT.stamp(folder.read_report()))
    except (UserError, ValidationError):  # there is none, or it is a user's file
        return None
    if any(variant.code_known or None in variant.ap for variant in report.variants):
        return None
    stored_design = [variant.name for variant in report.variants], report.seeds, report.folds, report.split
    asked_design = list(study.variants), settings.seeds, settings.folds or 1, split_name(settings.split or "val")
    if stored_design != asked_design:
        return None
    asked = variant_settings(study, settings)
    for variant in report.variants:
        stated = settings.model_fields_set | study.variants[variant.name].settings.keys()
        if not _was_asked_for(RunFolder(folder.path / variant.runs[0]), asked[variant.name], stated):
            return None
    return replace(report, out=folder.path)


def _was_asked_for(run: RunFolder, asked: TrainSettings, stated: set[str]) -> bool:
    """Only what the command states is compared, since defaults change."""
    stored = run.read_settings()
    if stored is None or not run.last.exists():
        return False
    given = plain_settings(asked)
    for key in stated & {*Hyperparameters.model_fields, "imgsz", "scale", "freeze", "tile", "nms"}:
        if given[key] is not None and given[key] != stored.get(key):
            return False
    if not all(_is_same_file(given[key], stored.get(key)) for key in ("data", *FILE_SETTINGS)):
        return False
    stored_spec = load_checkpoint(run.last).architecture.spec
    asked_spec = choose_start(asked).architecture.spec
    return (stored_spec.nodes, stored_spec.attention) == (asked_spec.nodes, asked_spec.attention)


def _is_same_file(given: str | None, stored: str | None) -> bool:
    """One that is no longer where it was has moved, if it has the same name."""
    if given is None or stored is None:
        return given == stored
    if os.path.exists(stored):
        return os.path.exists(given) and os.path.samefile(given, stored)
    return Path(given).name == Path(stored).name
