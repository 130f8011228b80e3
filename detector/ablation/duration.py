"""Say how much a study has left to do, before it starts."""

import logging
from collections.abc import Sequence

import torch

from detector.ablation.executors import threads_per_run
from detector.ablation.jobs import is_done
from detector.ablation.plan import Planned
from detector.training.duration import estimate_seconds
from detector.training.setup import Setup

log = logging.getLogger(__name__)


def announce(plans: Sequence[dict[str, Planned]], devices: Sequence[str], runs_per_device: int) -> None:
    """There is one plan for each data set. `devices` are those of this machine, if it is to train."""
    variants = [variant for planned in plans for variant in planned.values()]
    jobs = [job for variant in variants for job in variant.jobs]
    reused = sum(map(is_done, jobs))
    if devices:
        seconds = sum(_seconds_left(variant, devices, runs_per_device) for variant in variants)
        cost = describe_duration(seconds, devices, len(variants[0].jobs))
    else:
        cost = f"as Slurm jobs on {jobs[0].settings.device}"
    log.info(f"{len(jobs) - reused} runs to train and {reused} reused: {cost}.")


def _seconds_left(variant: Planned, devices: Sequence[str], runs_per_device: int) -> float:
    waiting = [job for job in variant.jobs if not is_done(job)]
    if not waiting:
        return 0.0
    try:
        return len(waiting) * seconds_when_shared(variant.setup, devices, runs_per_device)
    except Exception as error:  # its runs will fail too, and be reported
        log.warning(f"{waiting[0].variant} failed a trial step: {error}")
        return 0.0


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
