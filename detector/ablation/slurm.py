"""Train a study's runs as Slurm jobs, through submitit. A job that is pre-empted resumes from its last epoch."""

import logging
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from shutil import which
from typing import Any, cast

import torch

from detector.ablation.jobs import Job, describe_error, is_done
from detector.ablation.results import Failure
from detector.ablation.worker import WorkerSetup, work
from detector.config.settings import AblateSettings
from detector.errors import RunError, UserError, missing_extra

log = logging.getLogger(__name__)

MINUTES = 240  # of a job's time limit. One that reaches it is requeued.
ATTEMPTS = 4  # of a job that ends with neither a result nor an error: cancelled, or lost with its node
POLL = 5  # seconds


class _Task:
    def __call__(self, job: Job, setup: WorkerSetup) -> str | None:
        try:
            work(job, setup, wait=True)
        except Exception as error:  # whatever a user's layer raises
            return describe_error(error)
        return None

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this before Slurm takes the node away."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def require_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise missing_extra("--executor slurm", "slurm") from None
    if not which("sbatch"):
        raise UserError("--executor slurm: there is no `sbatch` here. Run this on the cluster's login node.")


def run_on_slurm(jobs: Sequence[Job], setup: WorkerSetup, out: Path) -> list[Failure]:
    executor = _executor(setup.settings, out)
    waiting = list(range(len(jobs)))
    active: dict[int, Any] = {}  # submitit's jobs, by their place in `jobs`
    attempts = Counter[int]()
    failures = []
    try:
        while waiting or active:
            for number in waiting:
                active[number] = _submit(executor, jobs[number], setup)
                attempts[number] += 1
            waiting = []
            time.sleep(POLL)
            for number in _ended(active):
                job = jobs[number]
                ended = active.pop(number)
                if is_done(job):
                    log.info(f"Finished {job}.")
                elif (error := _error_of(ended)) or attempts[number] == ATTEMPTS:
                    message = error or f"Slurm ended it {ATTEMPTS} times."
                    failures.append(Failure(variant=job.variant, seed=job.seed, message=message))
                    log.warning(f"{job}, failed. See {ended.paths.stderr}.")
                else:
                    log.info(f"Slurm job {ended.job_id} ended before {job} was done, so it is submitted again.")
                    waiting.append(number)
    finally:
        if active:
            subprocess.run(["scancel", *(submitted.job_id for submitted in active.values())], check=False)
            log.warning("Stopped, and cancelled the Slurm jobs. Continue with the same command.")
    return failures


def _executor(settings: AblateSettings, out: Path) -> Any:
    import submitit

    on_gpu = settings.device == "cuda"
    options = {key.replace("-", "_"): value for key, value in cast(dict[str, Any], settings.slurm).items()}
    # On a CPU the last digits of a result depend on the threads, so jobs get as many as a run here would.
    cpus = options.pop("cpus_per_task", 8 if on_gpu else torch.get_num_threads())
    minutes = options.pop("time", MINUTES)
    if not str(minutes).isdecimal() or not str(cpus).isdecimal():
        raise UserError("--slurm: time is in minutes, and it and cpus-per-task are whole numbers.")
    if on_gpu and not {"gres", "gpus", "gpus_per_node"} & options.keys():
        options["gpus_per_node"] = 1
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=1000)
    executor.update_parameters(
        job_name="detector",
        time=int(minutes),
        cpus_per_task=int(cpus),
        setup=[f"export OMP_NUM_THREADS={int(cpus)}"],
        additional_parameters=options,
    )
    return executor


def _submit(executor: Any, job: Job, setup: WorkerSetup) -> Any:
    from submitit.core.utils import FailedJobError

    try:
        submitted = executor.submit(_Task(), job, setup)
    except FailedJobError as error:
        raise RunError(f"Slurm refused the job: {str(error).strip()} Set its options with --slurm KEY=VALUE.") from None
    log.info(f"Submitted {job}, as Slurm job {submitted.job_id}.")
    return submitted


def _ended(active: dict[int, Any]) -> list[int]:
    """None has, while the controller does not answer. submitit asks `sacct`, which not every cluster has."""
    listed = subprocess.run(["squeue", "--me", "--all", "--noheader", "--format=%i"], capture_output=True, text=True)
    if listed.returncode:
        return []
    queued = set(listed.stdout.split())
    return [number for number, submitted in active.items() if submitted.job_id not in queued]


def _error_of(ended: Any) -> str | None:
    from submitit.core.utils import pickle_load

    if not ended.paths.result_pickle.exists():
        return None
    outcome, returned = pickle_load(ended.paths.result_pickle)
    return returned if outcome == "success" else None
