"""One run of a study, in a process of its own: here, or on a cluster's node."""

import logging
import os
import pickle
import sys
import threading

from detector.ablation.code_keys import code_key
from detector.ablation.jobs import Job, open_question, run_job
from detector.config.settings import AblateSettings, as_list
from detector.errors import RunError
from detector.runtime.plugins import load_plugins
from detector.training.prepare import prepare

CLAIMED = 75  # the exit status where another process has the run


def work(job: Job, settings: AblateSettings, wait: bool) -> bool:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("detector").setLevel(logging.INFO)
    load_plugins(as_list(settings.plugin))
    question = open_question(settings)
    setup = prepare(job.settings, dataset=question.folds[job.fold])
    if (code_key(setup), setup.record.digest(), question.result_name) != (job.code, job.record, job.result_name):
        raise RunError("The code, model or data has changed since the study planned this run. Repeat `ablate`.")
    return run_job(job, question, wait)


def _end_with_study() -> None:
    """The pipe closes however the study ends, SIGKILL included, so no run lives on to hold its folder."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    arguments = pickle.load(sys.stdin.buffer)  # from the parent
    threading.Thread(target=_end_with_study, daemon=True).start()
    sys.exit(0 if work(*arguments) else CLAIMED)
