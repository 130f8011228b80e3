"""Train a study's runs: in this process, in a process each, or on Slurm.

Other processes may be at work on the same study, so each run is claimed first. One that is taken goes to the back of
the queue, and is waited for when its turn comes again.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from detector.ablation import slurm
from detector.ablation.data import StudyData
from detector.ablation.jobs import Job, describe_error, is_done, run_job
from detector.ablation.plan import Planned
from detector.ablation.results import Failure
from detector.ablation.user_parts import used_parts
from detector.ablation.worker import CLAIMED, WorkerSetup
from detector.config.settings import ManyRunsSettings
from detector.errors import RunError, UserError
from detector.runtime.cuda import gpu_problem
from detector.runtime.hardware import choose_device

log = logging.getLogger(__name__)


class _Turn(NamedTuple):
    number: int  # among the runs to train, from 1
    job: Job
    wait: bool = False  # for another process that has claimed it


def choose_devices(settings: ManyRunsSettings) -> list[str]:
    """For Slurm it is only their kind, which a login node need not have."""
    asked = str(settings.device)
    if settings.executor == "slurm":
        slurm.require_slurm()
        if settings.runs_per_device > 1:
            raise UserError("--runs-per-device is for this machine's devices. Slurm gives each run a job of its own.")
        if asked not in ("auto", "cpu", "cuda"):
            raise UserError(f"--device {asked}: Slurm chooses the GPUs. Use --device cuda or --device cpu.")
        return [choose_device(asked).type if asked == "auto" else asked]
    if settings.slurm:
        raise UserError("--slurm sets the options of Slurm jobs. Add --executor slurm.")
    if asked in ("auto", "cuda") and torch.cuda.device_count() > 1:
        problems = {number: gpu_problem(number) for number in range(torch.cuda.device_count())}
        if working := [f"cuda:{number}" for number, problem in problems.items() if problem is None]:
            for problem in filter(None, problems.values()):
                log.warning(f"A GPU is left out. {problem}")
            return working
    devices = [choose_device(name) for name in asked.split(",")]
    if len({device.type for device in devices}) > 1:
        raise UserError(f"--device {asked} mixes kinds of device, whose runs would not compare. Use one kind.")
    return [str(device) for device in devices]


def local_devices(settings: ManyRunsSettings, devices: list[str]) -> list[str]:
    return devices if settings.executor == "local" else []


def threads_per_run(runs_at_once: int) -> int:
    return max(torch.get_num_threads() // runs_at_once, 1)


def train_all(planned: dict[str, Planned], data: StudyData, setup: WorkerSetup, devices: list[str]) -> list[Failure]:
    """Train what is not done yet. All variants finish one seed before any starts the next."""
    settings = setup.settings
    jobs = waiting_jobs(planned)
    has_user_code = settings.plugin or any(used_parts(variant.setup) for variant in planned.values())
    one_at_a_time = len(devices) * settings.runs_per_device == 1
    in_this_process = settings.executor == "local" and one_at_a_time and not has_user_code
    if not in_this_process:
        setup.program_parts.check()
    if settings.executor == "slurm":
        return slurm.run_on_slurm(jobs, setup, Path(settings.out).expanduser())
    if in_this_process:
        queue = deque(_Turn(number, job) for number, job in enumerate(jobs, 1))
        return _run_in_turn(queue, len(jobs), devices[0], lambda job, wait: run_job(job, data, wait))
    return _run_in_workers(jobs, setup, devices)


def waiting_jobs(planned: dict[str, Planned]) -> list[Job]:
    blocks = zip(*(variant.jobs for variant in planned.values()), strict=True)
    return [job for block in blocks for job in block if not is_done(job)]


def _run_in_turn(queue: deque[_Turn], total: int, device: str, run: Callable[[Job, bool], bool]) -> list[Failure]:
    """Other threads may take from the same queue. `run` is as `run_job`."""
    failures: list[Failure] = []
    while True:
        try:
            number, job, wait = queue.popleft()
        except IndexError:
            return failures
        if is_done(job):
            continue
        log.info(f"Waiting for another process: {job}." if wait else f"Run {number} of {total}: {job}, on {device}.")
        on_device = replace(job, settings=job.settings.model_copy(update={"device": device}))
        try:
            if not run(on_device, wait):
                queue.append(_Turn(number, job, wait=True))
        except Exception as error:  # whatever a user's layer raises must not cost the other runs
            failures.append(Failure(variant=job.variant, seed=job.seed, message=describe_error(error)))
            details = f" See {job.log_file}." if job.log_file.exists() else ""
            log.warning(f"{job}, failed: {describe_error(error)}{details}")


def _run_in_workers(jobs: Sequence[Job], setup: WorkerSetup, devices: Sequence[str]) -> list[Failure]:
    """A seed and fold always has the same device, so that the two runs of a pair never differ in hardware.

    With only one of those, as in a round of a search, the runs are dealt out to all devices.
    """
    settings = setup.settings
    folds = settings.folds or 1
    queues: dict[str, deque[_Turn]] = {device: deque() for device in devices}
    for number, job in enumerate(jobs, 1):
        block = job.seed * folds + job.fold if settings.seeds * folds > 1 else number - 1
        queues[devices[block % len(devices)]].append(_Turn(number, job))
    lane_devices = list(devices) * settings.runs_per_device
    try:
        with ThreadPoolExecutor(len(lane_devices)) as threads, closing(_Workers(setup, len(lane_devices))) as workers:
            lanes = [
                threads.submit(_run_in_turn, queues[device], len(jobs), device, workers.run) for device in lane_devices
            ]
            return [failure for lane in lanes for failure in lane.result()]
    except KeyboardInterrupt:
        log.warning("Stopped. Continue with the same command.")
        raise


class _Workers:
    """Gives each run a new process.

    The standard process pool would run the user's script again in each of its processes, and leaves them training when
    the study is killed.
    """

    def __init__(self, setup: WorkerSetup, lanes: int) -> None:
        self._setup = setup
        self._lanes = lanes
        self._children: list[subprocess.Popen[bytes]] = []
        self._closed = False
        self._environment = os.environ | {
            "OMP_NUM_THREADS": str(threads_per_run(lanes)),
            "LOCAL_WORLD_SIZE": str(lanes),
            "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
            "PYTHONIOENCODING": "utf-8",
        }

    def run(self, job: Job, wait: bool) -> bool:
        job.log_file.parent.mkdir(parents=True, exist_ok=True)
        child = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", "from detector.ablation.worker import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._environment,
            start_new_session=True,  # Ctrl-C reaches only the study, which would take a stopped run for a failed one
        )
        with suppress(BrokenPipeError), child:  # a process that ends before it has read its work gives a status below
            self._children.append(child)
            last_line = "" if self._closed else self._attend(child, job, wait)
        if self._closed:
            raise KeyboardInterrupt
        if child.wait() not in (0, CLAIMED):
            raise RunError(last_line if child.returncode == 1 else f"Its process ended with status {child.returncode}.")
        return child.returncode == 0

    def _attend(self, child: "subprocess.Popen[bytes]", job: Job, wait: bool) -> str:
        """Send a process its work, and keep what it prints. Returns the last line of that."""
        assert child.stdin is not None and child.stdout is not None
        with suppress(BrokenPipeError):
            pickle.dump((job, self._setup, wait), child.stdin)
            child.stdin.flush()
        text = ""
        with job.log_file.open("ab", buffering=0) as log_file:
            for line in child.stdout:
                log_file.write(line)
                text = line.decode(errors="replace").rstrip()
                if self._lanes == 1:  # several runs' lines could not be told apart
                    level = logging.WARNING if text.startswith("Warning: ") else logging.INFO
                    log.log(level, text.removeprefix("Warning: "))
        child.wait()  # before its input closes, which would end it
        return text

    def close(self) -> None:
        self._closed = True
        for child in self._children:
            child.kill()
