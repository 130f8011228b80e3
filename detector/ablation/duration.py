"""Say how much a study has left to do, before it starts."""

import logging
from collections import Counter
from collections.abc import Sequence

import torch

from detector.ablation.executors import threads_per_run
from detector.ablation.jobs import Job
from detector.ablation.plan import Planned
from detector.training.duration import estimate_seconds
from detector.training.setup import Setup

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
