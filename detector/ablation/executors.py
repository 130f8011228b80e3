"""Train a study's runs: in this process on one device, or in a process each on several."""

import json
import logging
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import torch

from detector.ablation.results import FORMAT
from detector.ablation.study import Job
from detector.config.settings import Hardware, TrainSettings
from detector.data.augment import Sampler
from detector.data.cache import ImageCache
from detector.data.loader import make_batch
from detector.data.records import Dataset
from detector.errors import UserError, check_format
from detector.evaluation.scores import FIGURES
from detector.evaluation.validation import score_weights
from detector.runtime.files import read_json, write_json
from detector.training.batches import requests
from detector.training.distributed import World
from detector.training.folder import plain_settings
from detector.training.objective import Objective
from detector.training.prepare import Setup
from detector.training.step import Step
from detector.training.train import train

log = logging.getLogger(__name__)

Failed = dict[tuple[str, int], str]


def stored_scores(job: Job) -> dict[str, float] | None:
    path = job.folder.path / "result.json"
    if not path.exists():
        return None
    result = read_json(path, "The run's result")
    check_format(result, FORMAT, path)
    if not all(isinstance(result.get(key), int | float) for key in FIGURES):
        raise UserError(f"{path} is damaged. Remove it, and the run is scored again.")
    return result


def train_and_score(settings: TrainSettings, dataset: Dataset) -> None:
    run = train(settings, dataset)
    scores = score_weights(
        run.last, dataset.splits["val"], dataset.classes, str(settings.device), None, settings.max_det
    )
    write_json(run.out / "result.json", {"format": FORMAT} | scores.figures())


def estimate_seconds(setup: Setup, device: torch.device) -> float:
    """The time of one run, from a few real steps. This uses up the setup's model."""
    recipe, split = setup.record.recipe, setup.dataset.splits["train"]
    step = Step(Objective(setup.model, recipe), recipe, {}, World(device), Hardware(amp=setup.settings.amp))
    sampler = Sampler(split, ImageCache(split.images, recipe.imgsz_schedule[-1], 0), seed=0)
    request, seconds = next(requests(recipe, 0)), {}
    for side in sorted(set(recipe.imgsz_schedule)):
        batch = make_batch(sampler, request._replace(side=side))
        for _ in range(2):  # the first step at each size also sets its kernels up
            started = time.perf_counter()
            step([batch], 0)
            int(step.streak)  # waits for the device
            seconds[side] = time.perf_counter() - started
    return sum(seconds[side] for side in recipe.imgsz_schedule) * recipe.steps_per_epoch * recipe.accumulate


def run_jobs(jobs: Sequence[Job], devices: Sequence[str], dataset: Dataset) -> Failed:
    """Returns the message of each run that failed, by variant and seed."""
    if len(devices) > 1:
        return _side_by_side(jobs, devices)
    failed: Failed = {}
    for number, job in enumerate(jobs, 1):
        log.info(f"Run {number} of {len(jobs)}: {job.variant}, seed {job.seed}.")
        try:
            train_and_score(job.settings, dataset)
        except Exception as error:  # whatever a user's layer raises must not cost the other runs
            failed[job.variant, job.seed] = f"{type(error).__name__}: {error}"
            log.warning(f"{job.variant}, seed {job.seed}, failed: {error}")
    return failed


def _side_by_side(jobs: Sequence[Job], devices: Sequence[str]) -> Failed:
    """A seed always has the same device, so that the two runs of a pair never differ in hardware."""
    queues = [deque(job for job in jobs if job.seed % len(devices) == lane) for lane in range(len(devices))]
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    failed: Failed = {}
    with ExitStack() as children:
        while running or any(queues):
            for lane, queue in enumerate(queues):
                if lane not in running and queue:
                    job = queue.popleft()
                    log.info(f"Starting {job.variant}, seed {job.seed}, on {devices[lane]}.")
                    running[lane] = job, children.enter_context(_start(job, devices[lane], len(devices)))
            time.sleep(0.2)
            for lane, (job, child) in list(running.items()):
                if child.poll() is not None:
                    del running[lane]
                    if child.returncode:
                        lines = _log_file(job).read_text(errors="replace").strip().splitlines() or [""]
                        failed[job.variant, job.seed] = f"exit status {child.returncode}: {lines[-1]}"
                        log.warning(f"{job.variant}, seed {job.seed}, failed. See {_log_file(job)}.")
    return failed


def _log_file(job: Job) -> Path:
    return job.folder.path.with_suffix(".log")


def _start(job: Job, device: str, lanes: int) -> "subprocess.Popen[bytes]":
    settings = plain_settings(job.settings) | {"out": str(job.folder.path), "resume": True, "device": device}
    environment = os.environ | {
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // lanes, 1)),
        "LOCAL_WORLD_SIZE": str(lanes),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    job.folder.path.parent.mkdir(parents=True, exist_ok=True)
    with _log_file(job).open("wb") as output:
        command = [sys.executable, "-m", "detector.ablation.worker", json.dumps(settings)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment)
