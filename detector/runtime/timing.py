"""Time several calls fairly."""

import time
from collections.abc import Callable, Sequence

import numpy as np

_WARM_UP_ROUNDS = 3


def time_in_turn(calls: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Median milliseconds. The calls take turns, so that a change in the machine's load falls on all alike."""
    seconds = np.zeros((_WARM_UP_ROUNDS + rounds, len(calls)))
    for round_seconds in seconds:
        for number, call in enumerate(calls):
            started = time.perf_counter()
            call()
            round_seconds[number] = time.perf_counter() - started
    return (1000 * np.median(seconds[_WARM_UP_ROUNDS:], axis=0)).tolist()
