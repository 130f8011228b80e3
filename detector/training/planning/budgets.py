"""Choose the input size and the epochs for `--budget` and `--minutes`. Only these choices depend on the machine."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from detector.config.plan import Choice, Plan
from detector.deploy.budget import SizeTimer, sides_up_to
from detector.errors import UserError
from detector.training.duration import time_parts
from detector.training.planning.outcome import explain
from detector.training.planning.planner import Planner
from detector.training.setup import Setup

SMALLEST_IMGSZ = 128
_EPOCHS_LIKE_HALF_SIZE = 1 / 15  # a run with this fraction of the usual epochs loses as much AP as one at half the size
_PIXEL_EXPONENT = 0.75  # of a step's time, part of which does not depend on the size
_STARTING_SECONDS = 3.0  # to import PyTorch
_SCORING_SECONDS = 2.5  # to draw the plots and the error page
_EXPORT_SECONDS = 7.5
_FIRST_TIMED_IMGSZ = 256  # at most, as the timing itself comes out of the budget
_MOST_TIMINGS = 4
_FULL_ENOUGH = 0.9  # of the time. No more than all of it is planned, as a run is more often slow than quick.
_TIMING_NOISE = 0.07  # by which the shortest run may seem to pass the budget before it is refused

SetUp = Callable[[Planner], Setup]  # gives a model of its own each time


def fit_budgets(run: Planner, set_up: SetUp, started: float) -> Plan:
    """`run` is the plan without a budget, and `started` is when the command began, by `time.monotonic`."""
    settings = run.settings
    if settings.budget is None and settings.minutes is None:
        return {}
    is_size_fixed, are_epochs_fixed = _fixed(run)
    choices: dict[str, Choice] = {}
    if settings.budget is not None:
        choices["imgsz"] = _size_for_latency(run, set_up(run), settings.budget)
    if settings.minutes is not None:
        has_tiles = bool(run["tile"])  # a smaller input would need more of them, and save nothing
        schedule = _Schedule(run.with_choices(choices), set_up, is_size_fixed or has_tiles, are_epochs_fixed)
        choices |= schedule.fit(60 * settings.minutes, started)
    choices = run.world.gather(choices)[0]  # each process has timed itself
    explain(choices)
    return choices


def _fixed(run: Planner) -> tuple[bool, bool]:
    """Whether the user has fixed the size, and the epochs. A config gives way where a budget has nothing else."""
    size, epochs = (run.settings.stated(name) for name in ("imgsz", "epochs"))
    if run.settings.budget is not None:
        if size and size.source == "flag":
            raise UserError("--budget chooses the input size, and --imgsz is given too. Leave one out.")
        size = None
    if size and epochs and run.settings.minutes is not None:
        if size.source == epochs.source == "flag":
            raise UserError("--minutes chooses the input size or the epochs, and --imgsz and --epochs are both given.")
        return epochs.source == "config", epochs.source == "flag"
    return size is not None, epochs is not None


def _size_for_latency(run: Planner, setup: Setup, budget: str) -> Choice:
    """The largest that meets the budget, up to the size that the data needs."""
    from detector.deploy.network_file import network_file  # the exporter is slow to import
    from detector.deploy.tracing import Tracer

    model = setup.model.eval()
    timer = SizeTimer(budget, partial(network_file, model, setup.card, tracer=Tracer()))
    sides = sides_up_to(run["imgsz"], run.network.stride, SMALLEST_IMGSZ)
    fitting = timer.fitting([run.input_shape(side) for side in sides])
    if not fitting:
        raise timer.refusal()
    timer.warn_if_busy()
    latency = timer.timing(fitting[0]).ms
    reason = f"At this size the ONNX file takes {latency:.1f} ms here, of the {timer.budget_ms:g} that --budget allows."
    return Choice(max(fitting[0]), "flag", reason)


@dataclass(frozen=True)
class _Schedule:
    """Finds a size and epochs that fill a time."""

    run: Planner
    set_up: SetUp
    is_size_fixed: bool
    are_epochs_fixed: bool

    def fit(self, budget_seconds: float, started: float) -> Plan:
        size = self.run["imgsz"] if self.is_size_fixed else min(self.run["imgsz"], _FIRST_TIMED_IMGSZ)
        epochs = self.run["epochs"]
        for _ in range(_MOST_TIMINGS):  # a timing holds only for runs much like the one that was timed
            timed_size, timed_epochs = size, epochs
            cost = self._time(size, epochs)
            fixed_seconds = _STARTING_SECONDS + time.monotonic() - started + self._ending_seconds
            size, epochs = self._choose(cost, budget_seconds - fixed_seconds)
            if math.isclose(size, timed_size, rel_tol=0.15) and math.isclose(epochs, timed_epochs, rel_tol=0.5):
                break
        if cost(size, epochs) + fixed_seconds > (1 + _TIMING_NOISE) * budget_seconds:
            least = math.ceil((1 + _TIMING_NOISE) * (cost(size, epochs) + fixed_seconds) / 6) / 10
            raise UserError(
                f"--minutes {budget_seconds / 60:g} cannot be met. The least here is {least:g}, with "
                f"--imgsz {size} and --epochs {epochs}."
            )
        return self._choices(size, epochs)

    @property
    def _ending_seconds(self) -> float:
        return _SCORING_SECONDS * bool(self.run["val_every"]) + _EXPORT_SECONDS * self.run["export"]

    def _choices(self, size: int, epochs: int) -> dict[str, Choice]:
        length = "one epoch" if epochs == 1 else f"{epochs:,} epochs"
        reason = f"--minutes {self.run.settings.minutes:g} has time for {length} at {size} px."
        choices = {}
        if not self.is_size_fixed and size != self.run["imgsz"]:
            choices["imgsz"] = Choice(size, "flag", reason)
        if not self.are_epochs_fixed:
            choices["epochs"] = Choice(epochs, "flag", reason)
        if not self.run.settings.stated("val_every") and not self.run["patience"]:
            choices["val_every"] = Choice(epochs, "flag", "Under --minutes, only the last epoch is validated.")
        return choices

    def _time(self, size: int, epochs: int) -> Callable[[int, int], float]:
        """Time that run, and give the seconds of any other from it."""
        trial = self.run.with_choices(self._choices(size, epochs))
        timed = time_parts(self.set_up(trial), self.run.world.device)

        def cost(other_size: int, other_epochs: int) -> float:
            pixel_ratio = math.prod(trial.input_shape(other_size)) / math.prod(trial.input_shape(size))
            epoch_ratio = other_epochs / epochs
            training = timed.training * pixel_ratio**_PIXEL_EXPONENT
            return (training + timed.saving) * epoch_ratio + timed.validation * pixel_ratio

        return cost

    def _choose(self, cost: Callable[[int, int], float], seconds: float) -> tuple[int, int]:
        largest = self.run["imgsz"]
        sizes = [largest] if self.is_size_fixed else sides_up_to(largest, self.run.network.stride, SMALLEST_IMGSZ)
        runs = [(size, self._epochs_in(seconds, size, cost)) for size in sizes]
        fitting = [run for run in runs if cost(*run) <= seconds]
        if not fitting:
            return runs[-1]
        promising = sorted(fitting, key=lambda run: self._shortfall(*run))[:3]
        filling = [run for run in promising if cost(*run) >= _FULL_ENOUGH * seconds]
        return filling[0] if filling else max(promising, key=lambda run: cost(*run))

    def _shortfall(self, size: int, epochs: int) -> float:
        """Grows as the AP that a run loses. Few epochs at a large size lose less than many at a small one."""
        return self.run["imgsz"] / size + _EPOCHS_LIKE_HALF_SIZE * self.run["epochs"] / epochs

    def _epochs_in(self, seconds: float, size: int, cost: Callable[[int, int], float]) -> int:
        if self.are_epochs_fixed:
            return self.run["epochs"]
        seconds_an_epoch = cost(size, 1) - cost(size, 0)
        return max(math.floor((seconds - cost(size, 0)) / seconds_an_epoch), 1)
