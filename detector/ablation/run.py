"""Run a study in its folder: plan it, train what is missing, and report."""

from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import TypeAdapter

from detector.ablation.data import lineage, open_study_data
from detector.ablation.datasets import PlannedSet, settings_by_set, warn_of_repeats, working_on
from detector.ablation.duration import announce
from detector.ablation.executors import choose_devices, local_devices, train_all, waiting_jobs
from detector.ablation.plan import open_network, plan, variant_settings, with_default_model
from detector.ablation.report import report_study
from detector.ablation.results import Report
from detector.ablation.study import Study
from detector.ablation.user_parts import ProgramParts
from detector.ablation.worker import WorkerSetup
from detector.config.settings import DEMOS, AblateSettings
from detector.stored.migrations.study_folders import final_report
from detector.stored.studies import StudyFolder


def run_study(study: Study, settings: AblateSettings) -> Report:
    program_parts = ProgramParts(settings)  # before anything here builds or runs them
    devices = choose_devices(settings)
    # Runs are keyed by the kind of device, so that a study may resume on fewer GPUs, or on others.
    settings = settings.model_copy(update={"device": torch.device(devices[0]).type})
    by_set = settings_by_set(study, settings)
    folder = StudyFolder(Path(settings.out).expanduser())
    # All the sets train one model. It is a demo's default only if all are demos.
    deciding = min(by_set.values(), key=lambda of_set: of_set.data in DEMOS)
    study, default_model = with_default_model(study, deciding, folder.read_state().default_model)
    asked = variant_settings(study, deciding)
    if not study.datasets and (stored := final_report(folder, settings, asked, open_network)):
        return TypeAdapter(Report).validate_python(stored)

    trained_on = lineage(asked.values())
    own_devices = local_devices(settings, devices)
    sets = _plan_sets(study, by_set, trained_on, folder.path, own_devices)
    folder.begin(default_model)
    plans = [planned.variants for planned in sets.values()]
    announce(plans, [waiting_jobs(variants) for variants in plans], own_devices, settings.runs_per_device)
    failures = {}
    for name, planned in sets.items():
        setup = WorkerSetup(settings=planned.settings, trained_on=trained_on, program_parts=program_parts)
        with working_on(name, "Training on"):
            failures[name] = train_all(planned.variants, planned.data, setup, devices)
    with folder.lock:
        report = report_study(study, folder, sets, failures)
        folder.note_report(settings.seeds)
    return report


def _plan_sets(
    study: Study, by_set: dict[str, AblateSettings], seen: Sequence[str], out: Path, devices: Sequence[str]
) -> dict[str, PlannedSet]:
    """Planning takes longer than opening, so a mistake in the last set's data is found before any set is planned."""
    opened = {}
    for name, settings in by_set.items():
        with working_on(name, "Opening"):
            opened[name] = open_study_data(settings, seen)
    sets = {}
    for name, settings in by_set.items():
        with working_on(name, "Planning"):
            variants = plan(study, settings, opened[name], out, devices)
        sets[name] = PlannedSet(settings=settings, data=opened[name], variants=variants)
    if study.datasets:
        warn_of_repeats(sets)
    return sets
