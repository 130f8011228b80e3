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

from detector.ablation.jobs import Job, is_done
from detector.ablation.results import Failure
from detector.ablation.worker import work
from detector.config.settings import AblateSettings
from detector.errors import RunError, UserError, missing_extra

log = logging.getLogger(__name__)

MINUTES = 240  # of a job's time limit. One that reaches it is requeued.
ATTEMPTS = 4  # of a job that ends with neither a result nor an error: cancelled, or lost with its node
POLL = 5  # seconds


class _Task:
    def __call__(self, job: Job, settings: AblateSettings) -> str | None:
        try:
            work(job, settings, wait=True)
        except Exception as error:  # whatever a user's layer raises
            return f"{type(error).__name__}: {error}"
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


def run_on_slurm(jobs: Sequence[Job], settings: AblateSettings, out: Path) -> list[Failure]:
    executor, attempts, failures = _executor(settings, out), Counter[int](), []
    waiting, active = list(range(len(jobs))), dict[int, Any]()
    try:
        while waiting or active:
            for number in waiting:
                active[number] = _submit(executor, jobs[number], settings)
                attempts[number] += 1
            time.sleep(POLL)
            waiting, queued = [], _queued()
            for number in [n for n, own in active.items() if queued is not None and own.job_id not in queued]:
                job, ended = jobs[number], active.pop(number)
                if is_done(job):
                    log.info(f"Finished {job}.")
                elif (message := _error_of(ended)) or attempts[number] == ATTEMPTS:
                    failures.append(Failure(job.variant, job.seed, message or f"Slurm ended it {ATTEMPTS} times."))
                    log.warning(f"{job}, failed. See {ended.paths.stderr}.")
                else:
                    log.warning(f"Slurm job {ended.job_id} ended before {job} was done, so it is submitted again.")
                    waiting.append(number)
    finally:
        if active:
            subprocess.run(["scancel", *(own.job_id for own in active.values())], check=False)
            log.warning("Stopped, and cancelled the Slurm jobs. Continue with the same `detector ablate` command.")
    return failures


def _executor(settings: AblateSettings, out: Path) -> Any:
    import submitit

    on_gpu, given = settings.device == "cuda", cast(dict[str, Any], settings.slurm)
    options = {key.replace("-", "_"): value for key, value in given.items()}
    # On a CPU the last digits of a result depend on the threads, so jobs get as many as a run here would.
    cpus = options.pop("cpus_per_task", 8 if on_gpu else torch.get_num_threads())
    if not str(minutes := options.pop("time", MINUTES)).isdecimal() or not str(cpus).isdecimal():
        raise UserError("--slurm: time is in minutes, and it and cpus-per-task are whole numbers.")
    gpu = {"gpus_per_node": 1} if on_gpu and not {"gres", "gpus", "gpus_per_node"} & options.keys() else {}
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=1000)
    executor.update_parameters(
        job_name="detector", time=int(minutes), cpus_per_task=int(cpus), setup=[f"export OMP_NUM_THREADS={int(cpus)}"],
        additional_parameters=gpu | options,
    )  # fmt: skip
    return executor


def _submit(executor: Any, job: Job, settings: AblateSettings) -> Any:
    from submitit.core.utils import FailedJobError

    try:
        submitted = executor.submit(_Task(), job, settings)
    except FailedJobError as error:
        raise RunError(f"Slurm refused the job: {str(error).strip()} Set its options with --slurm KEY=VALUE.") from None
    log.info(f"Submitted {job}, as Slurm job {submitted.job_id}.")
    return submitted


def _queued() -> set[str] | None:
    """None while the controller does not answer. submitit asks `sacct`, which not every cluster has."""
    listed = subprocess.run(["squeue", "--me", "--all", "--noheader", "--format=%i"], capture_output=True, text=True)
    return None if listed.returncode else set(listed.stdout.split())


def _error_of(ended: Any) -> str | None:
    from submitit.core.utils import pickle_load

    outcome, value = pickle_load(ended.paths.result_pickle) if ended.paths.result_pickle.exists() else (None, None)
    return value if outcome == "success" else None
