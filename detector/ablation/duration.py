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

_PROCESS_SECONDS = 7.0  # for a new process to import PyTorch and open the data
_RUN_SECONDS = 1.5  # to set a run up, draw its curves and resample its scores


def announce(
    plans: Sequence[dict[str, Planned]], waiting: Sequence[list[Job]], devices: Sequence[str], runs_per_device: int
) -> None:
    """`plans` and `waiting` are by data set. `devices` are those of this machine, if it is to train."""
    variants = [variant for planned in plans for variant in planned.values()]
    jobs = [job for variant in variants for job in variant.jobs]
    if devices:
        by_set = zip(plans, waiting, strict=True)
        seconds = sum(_seconds(planned, left, devices, runs_per_device) for planned, left in by_set)
        is_cpu = torch.device(devices[0]).type == "cpu"  # a CPU is one device
        cost = describe_duration(seconds if is_cpu else seconds / min(len(devices), len(variants[0].jobs)))
    else:
        cost = f"as Slurm jobs on {jobs[0].settings.device}"
    to_train = sum(map(len, waiting))
    log.info(f"{to_train} runs to train and {len(jobs) - to_train} reused: {cost}.")


def _seconds(planned: dict[str, Planned], waiting: list[Job], devices: Sequence[str], runs_per_device: int) -> float:
    """Of all runs on one device."""
    seconds = 0.0
    for name, runs in Counter(job.variant for job in waiting).items():
        setup = planned[name].setup
        has_own_process = len(devices) * runs_per_device > 1 or bool(setup.settings.plugin)
        around = seconds_around_training(has_own_process)
        seconds += runs * around / sharing_runs(devices, runs_per_device)
        try:
            seconds += runs * seconds_when_shared(setup, devices, runs_per_device)
        except Exception as error:  # its runs will fail too, and be reported
            log.warning(f"{name} failed a trial step: {error}")
    return seconds


def describe_duration(seconds: float) -> str:
    return f"about {duration_text(seconds)}" if seconds >= 90 else "a minute or so"


def seconds_around_training(has_own_process: bool) -> float:
    """What a run takes besides its epochs. In a short run it is a large part."""
    return _PROCESS_SECONDS * has_own_process + _RUN_SECONDS


def sharing_runs(devices: Sequence[str], runs_per_device: int) -> int:
    """How many train at once on one device."""
    return runs_per_device * (len(devices) if torch.device(devices[0]).type == "cpu" else 1)


def seconds_when_shared(setup: Setup, devices: Sequence[str], runs_per_device: int) -> float:
    """What one run adds to its device's time. The runs that share a CPU divide its cores."""
    device = torch.device(devices[0])
    if device.type != "cpu":
        return estimate_seconds(setup, device)
    threads = torch.get_num_threads()
    runs = sharing_runs(devices, runs_per_device)
    own_threads = threads_per_run(runs)
    with using_threads(own_threads):
        return estimate_seconds(setup, device) * max(own_threads / threads, 1 / runs)
