"""Train a study's runs here: in this process on one device, or in a process each on several.

Other processes may be at work on the same study, so each run is claimed first. One that is taken goes to the back of
the queue, and is waited for when its turn comes again.
"""

import logging
import os
import pickle
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from detector.ablation.jobs import Job, Question, is_done, run_job
from detector.ablation.results import Failure
from detector.ablation.worker import CLAIMED
from detector.config.settings import AblateSettings, Hardware
from detector.data.sampling.loader import make_batch
from detector.training.batches import make_sampler, requests
from detector.training.distributed import World
from detector.training.objective import Objective
from detector.training.prepare import Setup
from detector.training.step import Step

log = logging.getLogger(__name__)


def estimate_seconds(setup: Setup, device: torch.device) -> float:
    """The time of one run, from a few real steps. This changes the setup's model."""
    recipe, sampler = setup.record.recipe, make_sampler(setup)
    step = Step(Objective(setup.model, recipe), recipe, {}, World(device), Hardware(amp=setup.settings.amp))
    request = next(requests(recipe, 0))
    batch = make_batch(sampler, request)
    for _ in range(2):  # the first step also sets its kernels up
        started = time.perf_counter()
        step([batch], 0)
        int(step.streak)  # waits for the device
        seconds = time.perf_counter() - started
    steps = sum((side / request.side) ** 2 for side in recipe.imgsz_schedule) * recipe.steps_per_epoch
    return seconds * steps * recipe.accumulate


def on_device(job: Job, device: str) -> Job:
    return replace(job, settings=job.settings.model_copy(update={"device": device}))


def run_here(jobs: Sequence[Job], device: str, question: Question) -> list[Failure]:
    queue, failures = deque((number, job, False) for number, job in enumerate(jobs, 1)), []
    while queue:
        number, job, wait = queue.popleft()
        if is_done(job):
            continue
        log.info(f"Waiting for another process: {job}." if wait else f"Run {number} of {len(jobs)}: {job}.")
        try:
            if not run_job(on_device(job, device), question, wait):
                queue.append((number, job, True))
        except Exception as error:  # whatever a user's layer raises must not cost the other runs
            failures.append(Failure(job.variant, job.seed, f"{type(error).__name__}: {error}"))
            log.warning(f"{job}, failed: {error}")
    return failures


def run_side_by_side(jobs: Sequence[Job], devices: Sequence[str], settings: AblateSettings) -> list[Failure]:
    """A seed and fold always has the same device, so that the two runs of a pair never differ in hardware."""
    queues = [deque[tuple[Job, bool]]() for _ in devices]
    for job in jobs:
        queues[(job.seed * (settings.folds or 1) + job.fold) % len(devices)].append((job, False))
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    failures = []
    with ExitStack() as children:
        while running or any(queues):
            for lane, queue in enumerate(queues):
                if lane not in running and queue:
                    job, wait = queue.popleft()
                    log.info(f"Starting {job}, on {devices[lane]}.")
                    child = _start(on_device(job, devices[lane]), settings, wait, len(devices))
                    running[lane] = job, children.enter_context(child)
            time.sleep(0.2)
            for lane, (job, child) in list(running.items()):
                if child.poll() is None:
                    continue
                del running[lane]
                if child.returncode == CLAIMED:
                    queues[lane].append((job, True))
                elif child.returncode:
                    lines = _log_file(job).read_text(errors="replace").strip().splitlines() or [""]
                    failures.append(Failure(job.variant, job.seed, f"exit status {child.returncode}: {lines[-1]}"))
                    log.warning(f"{job}, failed. See {_log_file(job)}.")
    return failures


def _log_file(job: Job) -> Path:
    return job.folder.path.with_suffix(".log")


def _start(job: Job, settings: AblateSettings, wait: bool, lanes: int) -> "subprocess.Popen[bytes]":
    environment = os.environ | {
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // lanes, 1)),
        "LOCAL_WORLD_SIZE": str(lanes),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    job.folder.path.parent.mkdir(parents=True, exist_ok=True)
    with _log_file(job).open("ab") as output:
        command = [sys.executable, "-m", "detector.ablation.worker"]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment)
    assert child.stdin is not None
    pickle.dump((job, settings, wait), child.stdin)
    child.stdin.flush()
    return child
