"""A study that an earlier release finished. No run of today's code matches its runs, so its report is final."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from detector.config.recipe import Hyperparameters
from detector.config.settings import AblateSettings, TrainSettings
from detector.data.formats.split_names import split_name
from detector.errors import UserError
from detector.model.spec import Architecture
from detector.stored.checkpoint import load_checkpoint
from detector.stored.run_record import plain_settings
from detector.stored.runs import RunFolder
from detector.stored.studies import StudyFolder
from detector.stored.versions import Header

_BY_VALUE = {*Hyperparameters.model_fields, "imgsz", "scale", "freeze", "tile", "nms", "max_det"}
_FILES = "data", "weights", "teacher", "unlabelled"
# Gives a variant's settings with the weights that its model names, and its network.
_OpenNetwork = Callable[[TrainSettings], tuple[TrainSettings, Architecture]]


def final_report(
    folder: StudyFolder,
    settings: AblateSettings,
    asked: Mapping[str, TrainSettings],
    open_network: _OpenNetwork,
) -> Header | None:
    """The folder's final report, if it is whole and the command asks for nothing else. `asked` is by variant."""
    asked_design = list(asked), settings.seeds, settings.folds or 1, split_name(settings.split or "val")
    for file in sorted(folder.path.glob("report*.json")):
        try:
            report = folder.read_report(file.name)
            variants = report["variants"]
            is_final = all(not variant["code_known"] and None not in variant["ap"] for variant in variants)
            design = [variant["name"] for variant in variants], report["seeds"], report["folds"], report["split"]
        except (UserError, KeyError, TypeError):  # a user's file
            continue
        if not is_final or design != asked_design:
            continue
        runs = [RunFolder(folder.path / variant["runs"][0]) for variant in variants]
        pairs = zip(runs, asked.values(), strict=True)
        if all(_was_asked_for(run, *open_network(variant), settings) for run, variant in pairs):
            return report | {"out": folder.path}
    return None


def _was_asked_for(run: RunFolder, asked: TrainSettings, network: Architecture, command: AblateSettings) -> bool:
    """Only what the command and the study state is compared, since defaults change."""
    stored = run.read_settings()
    if stored is None or not run.last.exists():
        return False
    given = plain_settings(asked)
    defaults = plain_settings(TrainSettings())
    stated = [key for key in _BY_VALUE if key in command.model_fields_set or given[key] != defaults[key]]
    same_values = all(given[key] in (None, stored[key]) for key in stated)
    if isinstance(given["data"], list):  # no earlier release took several sources
        return False
    same_files = all(_is_same_file(given[key], stored[key]) for key in _FILES)
    stored_spec = load_checkpoint(run.last).architecture.spec
    same_network = (stored_spec.nodes, stored_spec.attention) == (network.spec.nodes, network.spec.attention)
    return same_values and same_files and same_network


def _is_same_file(given: str | None, stored: str | None) -> bool:
    """One that is no longer where it was has moved, if it has the same name."""
    if given is None or stored is None:
        return {given, stored} <= {None, "none"}
    if os.path.exists(stored):
        return os.path.exists(given) and os.path.samefile(given, stored)
    return Path(given).name == Path(stored).name
