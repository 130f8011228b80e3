"""One run of a study, in a process of its own: here, or on a cluster's node."""

import logging
import os
import pickle
import sys
import threading
import traceback
from dataclasses import dataclass

from detector.ablation.code_keys import files_key
from detector.ablation.data import open_study_data
from detector.ablation.jobs import Job, describe_error, run_job
from detector.ablation.user_parts import ProgramParts
from detector.config.settings import AblateSettings, as_list
from detector.errors import RunError
from detector.runtime.console import showing_messages
from detector.runtime.plugins import load_plugins

CLAIMED = 75  # the exit status where another process has the run


@dataclass(frozen=True)
class WorkerSetup:
    """All that a new process needs to see the study as the process that planned it does."""

    settings: AblateSettings
    trained_on: list[str]  # the study's `lineage`
    program_parts: ProgramParts
    within_train: bool = False  # as in `StudyData`


def work(job: Job, setup: WorkerSetup, wait: bool) -> bool:
    """This builds the network no more often than `train` does, as a user's layer may count that."""
    with showing_messages(logging.INFO):
        load_plugins(as_list(setup.settings.plugin))
        setup.program_parts.register()
        data = open_study_data(setup.settings, setup.trained_on)
        if setup.within_train:
            data = data.within_train(setup.trained_on)
        if data.result_name != job.result_name:
            raise RunError("The images to score have changed since the study planned this run. Repeat the command.")
        return run_job(job, data, wait, has_planned_code=lambda run: files_key(run) == job.code)


def main() -> None:
    """Takes its work from standard input. If that fails, its last line of output says why."""
    job, setup, wait = pickle.load(sys.stdin.buffer)  # from the parent
    threading.Thread(target=_end_with_study, daemon=True).start()
    try:
        finished = work(job, setup, wait)
    except Exception as error:  # whatever a user's layer raises
        with job.log_file.open("a", encoding="utf-8") as log_file:
            traceback.print_exc(file=log_file)
        sys.exit(describe_error(error))
    sys.exit(0 if finished else CLAIMED)


def _end_with_study() -> None:
    """The pipe closes however the study ends, SIGKILL included, so no run lives on to hold its folder."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
