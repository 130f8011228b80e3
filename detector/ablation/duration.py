"""Say how much a study has left to do, before it starts."""

import copy
import logging
import time
from collections import Counter
from collections.abc import Sequence

import torch

from detector.ablation.executors import threads_per_run
from detector.ablation.jobs import Job
from detector.ablation.plan import Planned
from detector.config.settings import Hardware
from detector.data.sampling.loader import Batch, make_batch
from detector.training.batches import make_sampler, requests
from detector.training.distributed import World
from detector.training.objective import Objective
from detector.training.setup import Setup
from detector.training.step import Step

log = logging.getLogger(__name__)


def announce(planned: dict[str, Planned], waiting: Sequence[Job], devices: Sequence[str], runs_per_device: int) -> None:
    """`devices` are those of this machine, if it is to train."""
    jobs = [job for variant in planned.values() for job in variant.jobs]
    on_slurm = f"as Slurm jobs on {jobs[0].settings.device}"
    cost = _duration(planned, waiting, devices, runs_per_device) if devices else on_slurm
    log.info(f"{len(waiting)} runs to train and {len(jobs) - len(waiting)} reused: {cost}.")


def _duration(planned: dict[str, Planned], waiting: Sequence[Job], devices: Sequence[str], runs_per_device: int) -> str:
    seconds = 0.0
    for name, runs in Counter(job.variant for job in waiting).items():
        try:
            seconds += runs * seconds_when_shared(planned[name].setup, devices, runs_per_device)
        except Exception as error:  # its runs will fail too, and be reported
            log.warning(f"{name} failed a trial step: {error}")
    return describe_duration(seconds, devices, len(next(iter(planned.values())).jobs))


def describe_duration(seconds: float, devices: Sequence[str], blocks: int) -> str:
    """`seconds` are those of all runs on one device, and `blocks` bounds the devices that can share them."""
    lanes = 1 if torch.device(devices[0]).type == "cpu" else min(len(devices), blocks)  # a CPU is one device
    minutes = seconds / lanes / 60
    return f"about {minutes:.0f} minutes" if minutes >= 1.5 else "a minute or so"


def seconds_when_shared(setup: Setup, devices: Sequence[str], runs_per_device: int) -> float:
    """What one run adds to its device's time. The runs that share a CPU divide its cores."""
    device = torch.device(devices[0])
    if device.type != "cpu":
        return estimate_seconds(setup, device)
    threads = torch.get_num_threads()
    own_threads = threads_per_run(len(devices) * runs_per_device)
    torch.set_num_threads(own_threads)
    try:
        return estimate_seconds(setup, device) * own_threads / threads
    finally:
        torch.set_num_threads(threads)


def first_batch(setup: Setup) -> tuple[Batch, int]:
    """A run's first batch, and the input size that it was made for."""
    request = next(requests(setup.record.recipe, 0))
    return make_batch(make_sampler(setup), request), request.side


def estimate_seconds(setup: Setup, device: torch.device) -> float:
    """The time of one run, from two real steps on a copy of its model."""
    recipe = setup.record.recipe
    objective = Objective(copy.deepcopy(setup.model), recipe, setup.record.kept_classes)
    step = Step(objective, recipe, setup.progress.lr_scales, World(device), Hardware(amp=setup.settings.amp))
    batch, trial_side = first_batch(setup)
    for _ in range(2):  # the first step also sets its kernels up
        started = time.perf_counter()
        with torch.cuda.device(device if device.type == "cuda" else -1):
            step([batch], 0)
        int(step.streak)  # waits for the device
        seconds = time.perf_counter() - started
    epochs_at_trial_size = sum((side / trial_side) ** 2 for side in recipe.imgsz_schedule)
    return seconds * epochs_at_trial_size * recipe.steps_per_epoch * recipe.accumulate
