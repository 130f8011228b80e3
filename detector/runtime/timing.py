"""Time several calls fairly, and rank only those that differ by more than their spread."""

import functools
import math
from collections.abc import Callable, Sequence
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np

from detector.errors import some

_WARM_UP_ROUNDS = 3
_FEWEST_ROUNDS = 5  # where time is short
_RESOLUTION = 1.03  # two sessions of one file differ by a few percent, however steady each is
_FINE_CLOCK_SECONDS = 2e-5
_BUSY_SPREAD = 1.25
METHOD = (
    "The models are timed in turn. Each latency runs from the fastest round to the lower quartile, and two whose "
    "ranges overlap are not ranked."
)


class Timing(NamedTuple):
    """Milliseconds. Other work on the machine only ever adds time, so the fastest round is nearest to the truth."""

    ms: float  # the fastest round
    high: float  # the lower quartile of the rounds, where the spread ends

    def is_faster_than(self, other: "Timing") -> bool:
        return max(self.high, _RESOLUTION * self.ms) < other.ms

    def __str__(self) -> str:
        return f"{_shown(self.ms)} to {_shown(self.high)}"


def _shown(ms: float) -> str:
    """With enough digits to show a difference of `_RESOLUTION`."""
    return f"{ms:.2f}" if ms < 4 else f"{ms:.1f}"


def time_in_turn(
    calls: Sequence[Callable[[], object]], rounds: int, seconds: float = math.inf, is_one_thread: bool = False
) -> list[Timing]:
    """With 40 rounds, chance ranks two equal calls less than once in a thousand times.

    Slow calls get fewer rounds, if those have already taken `seconds`. Calls that run in this thread alone are timed by
    its CPU time, which is their time on a quiet machine.
    """
    clock = thread_time if is_one_thread and _has_fine_thread_clock() else perf_counter
    random = np.random.default_rng(0)
    milliseconds = np.zeros((_WARM_UP_ROUNDS + rounds, len(calls)))
    for finished, one_round in enumerate(milliseconds):
        if finished >= _WARM_UP_ROUNDS + _FEWEST_ROUNDS and milliseconds.sum() > 1000 * seconds:
            milliseconds = milliseconds[:finished]
            break
        # In a fixed order, the system's time slices can end on the same call in every round.
        for number in random.permutation(len(calls)):
            started = clock()
            calls[number]()
            one_round[number] = 1000 * (clock() - started)
    timed = milliseconds[_WARM_UP_ROUNDS:]
    return [Timing(ms=float(column.min()), high=float(np.quantile(column, 0.25))) for column in timed.T]


@functools.cache
def _has_fine_thread_clock() -> bool:
    """Windows and some sandboxes count CPU time in ticks of 10 ms or more, whatever resolution they report."""
    readings = [thread_time() for _ in range(1000)]
    steps = np.diff(np.unique(readings))
    return len(steps) > 0 and float(steps.min()) < _FINE_CLOCK_SECONDS


def with_ties(timings: Sequence[Timing]) -> list[float]:
    """Each one's milliseconds, or those of the fastest one that it cannot be told from."""
    return [min(other.ms for other in timings if not other.is_faster_than(timing)) for timing in timings]


def describe_latencies(timings: Sequence[tuple[str, Timing]]) -> list[str]:
    """How each named model compares with the first."""
    if len(timings) < 2:
        return []
    (baseline_name, baseline), *others = timings
    lines = []
    overlapping = []
    for name, timing in others:
        if timing.is_faster_than(baseline) or baseline.is_faster_than(timing):
            word = "faster" if timing.ms < baseline.ms else "slower"
            both = f"{_shown(timing.ms)} against {_shown(baseline.ms)} ms"
            lines.append(f"{name} is {word} than {baseline_name}: {both}.")
        else:
            overlapping.append(name)
    if overlapping:
        lines.append(f"The timings of {some(overlapping)} overlap those of {baseline_name}, so they are not ranked.")
    return lines + busy_advice([timing for _, timing in timings])


def busy_advice(timings: Sequence[Timing]) -> list[str]:
    if all(timing.high <= _BUSY_SPREAD * timing.ms for timing in timings):
        return []
    return ["The timings vary widely, as on a busy machine. A quiet one gives closer figures."]
