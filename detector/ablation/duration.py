"""Say how much a study has left to do, before it starts."""

import logging
from collections import Counter
from collections.abc import Sequence

import torch

from detector.ablation.executors import threads_per_run
from detector.ablation.jobs import Job
from detector.ablation.plan import Planned
from detector.runtime.display import duration_text
from detector.runtime.hardware import using_threads
from detector.training.duration import estimate_seconds
from detector.training.setup import Setup

log = logging.getLogger(__name__)


def announce(
    plans: Sequence[dict[str, Planned]], waiting: Sequence[list[Job]], devices: Sequence[str], runs_per_device: int
) -> None:
    """`plans` and `waiting` are by data set. `devices` are those of this machine, if it is to train."""
    variants = [variant for planned in plans for variant in planned.values()]
    jobs = [job for variant in variants for job in variant.jobs]
    if devices:
        by_set = zip(plans, waiting, strict=True)
        seconds = sum(_seconds(planned, left, devices, runs_per_device) for planned, left in by_set)
        cost = describe_duration(seconds, devices, len(variants[0].jobs))
    else:
        cost = f"as Slurm jobs on {jobs[0].settings.device}"
    to_train = sum(map(len, waiting))
    log.info(f"{to_train} runs to train and {len(jobs) - to_train} reused: {cost}.")


def _seconds(planned: dict[str, Planned], waiting: list[Job], devices: Sequence[str], runs_per_device: int) -> float:
    seconds = 0.0
    for name, runs in Counter(job.variant for job in waiting).items():
        try:
            seconds += runs * seconds_when_shared(planned[name].setup, devices, runs_per_device)
        except Exception as error:  # its runs will fail too, and be reported
            log.warning(f"{name} failed a trial step: {error}")
    return seconds


def describe_duration(seconds: float, devices: Sequence[str], blocks: int) -> str:
    """`seconds` are those of all runs on one device, and `blocks` bounds the devices that can share them."""
    lanes = 1 if torch.device(devices[0]).type == "cpu" else min(len(devices), blocks)  # a CPU is one device
    wall_seconds = seconds / lanes
    return f"about {duration_text(wall_seconds)}" if wall_seconds >= 90 else "a minute or so"


def seconds_when_shared(setup: Setup, devices: Sequence[str], runs_per_device: int) -> float:
    """What one run adds to its device's time. The runs that share a CPU divide its cores."""
    device = torch.device(devices[0])
    if device.type != "cpu":
        return estimate_seconds(setup, device)
    threads = torch.get_num_threads()
    own_threads = threads_per_run(len(devices) * runs_per_device)
    with using_threads(own_threads):
        return estimate_seconds(setup, device) * own_threads / threads
