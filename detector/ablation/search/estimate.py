"""How long the rest of a search will take on this machine, once its candidates are timed."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from detector.ablation.duration import seconds_around_training, seconds_when_shared, sharing_runs
from detector.ablation.search.candidates import RATIO_ROUNDS, Candidate
from detector.ablation.search.rounds import Rounds
from detector.ablation.search.screening import Schedule
from detector.runtime.timing import Timing
from detector.training.setup import Setup

_EXPORT_SECONDS = 5.0  # of a finalist's file
_REPORT_SECONDS = 4.0


def search_seconds(rounds: Rounds, schedule: Schedule, pack: Sequence[Candidate], latency: Timing) -> float:
    """`pack` is what a usual screening run carries, and `latency` is that of the network with no attention."""
    devices = rounds.local_devices
    runs_per_device = rounds.settings.runs_per_device
    lanes = len(devices) * runs_per_device

    def training_seconds(setup: Setup) -> float:
        validated_once = setup.settings.model_copy(update={"val_every": setup.record.recipe.epochs})
        shared = seconds_when_shared(replace(setup, settings=validated_once), devices, runs_per_device)
        return shared * sharing_runs(devices, runs_per_device)

    def round_seconds(runs: int, seconds: float) -> float:
        """A round ends with its last run, so lanes may stand idle."""
        around = seconds_around_training(has_own_process=lanes > 1 or bool(rounds.settings.plugin))
        return math.ceil(runs / lanes) * (seconds + around)

    whole = training_seconds(rounds.baseline)
    short = whole * rounds.screening_fraction
    packed = short
    with suppress(Exception):  # whatever a user's layer raises. Its runs will fail too, and be reported.
        packed = training_seconds(rounds.screening_setup(pack))
    one_block = 1 + (packed / short - 1) / len(pack)  # times the cost with no attention

    halving = sum(round_seconds(runs, packed) for runs in schedule.halving_runs)
    final = schedule.final_rounds * round_seconds(schedule.finalists, one_block * short)
    confirming = round_seconds(2 * schedule.confirming_seeds, (1 + one_block) / 2 * whole)
    timing = schedule.finalists * (_EXPORT_SECONDS + 2 * RATIO_ROUNDS[0] * latency.high / 1000)
    return halving + final + confirming + timing + _REPORT_SECONDS
