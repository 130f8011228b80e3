"""Run a study in its folder: plan it, train what is missing, and report."""

from pathlib import Path

import torch
from pydantic import TypeAdapter

from detector.ablation.data import lineage, open_study_data
from detector.ablation.duration import announce
from detector.ablation.executors import choose_devices, local_devices, train_all, waiting_jobs
from detector.ablation.plan import open_network, plan, variant_settings, with_default_model
from detector.ablation.report import report_study
from detector.ablation.results import Report
from detector.ablation.study import Study
from detector.ablation.user_parts import ProgramParts
from detector.ablation.worker import WorkerSetup
from detector.config.settings import AblateSettings
from detector.stored.migrations.study_folders import final_report
from detector.stored.studies import StudyFolder


def run_study(study: Study, settings: AblateSettings) -> Report:
    program_parts = ProgramParts(settings)  # before anything here builds or runs them
    settings.require_data()
    devices = choose_devices(settings)
    # Runs are keyed by the kind of device, so that a study may resume on fewer GPUs, or on others.
    settings = settings.model_copy(update={"device": torch.device(devices[0]).type})
    folder = StudyFolder(Path(settings.out).expanduser())
    study, default_model = with_default_model(study, settings, folder.read_state().default_model)
    asked = variant_settings(study, settings)
    if stored := final_report(folder, settings, asked, open_network):
        return TypeAdapter(Report).validate_python(stored)

    trained_on = lineage(asked.values())
    data = open_study_data(settings, trained_on)
    planned = plan(study, settings, data, folder.path, local_devices(settings, devices))
    setup = WorkerSetup(settings=settings, trained_on=trained_on, program_parts=program_parts)
    folder.begin(default_model)
    announce(planned, waiting_jobs(planned), local_devices(settings, devices), settings.runs_per_device)
    failures = train_all(planned, data, setup, devices)
    with folder.lock:
        report = report_study(study, settings, data, planned, failures)
        folder.note_report(settings.seeds)
    return report
