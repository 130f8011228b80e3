"""Find the input sizes at which a network's file meets a latency budget, for `train` and `export` alike."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from detector.deploy.latency import time_files
from detector.errors import UserError
from detector.preprocess.letterbox import letterbox
from detector.runtime.cores import usable_cores
from detector.runtime.timing import Timing, busy_advice

log = logging.getLogger(__name__)

Shape = tuple[int, int]  # height and width

HEADROOM = 1.05  # even on a quiet machine, a usual round takes a few percent longer than the fastest
_DISTURBED = 1.25  # times one thread's latency, which several exceed only on a busy machine
_ROUNDS = 100
_SECONDS = 1.0  # that the rounds at one size may take


@dataclass(frozen=True)
class TriedSize:
    imgsz: Shape
    latency_ms: float  # the fastest round
    fits: bool
    ap: float | None  # None with no data to score on


def milliseconds(budget: str) -> float:
    """From a checked time, such as `15ms`."""
    return float(budget.removesuffix("ms"))


def sides_up_to(largest: int, stride: int, smallest: int = 0) -> range:
    """The largest first."""
    return range(largest, min(max(smallest, 2 * stride), largest) - 1, -stride)


class SizeTimer:
    """Makes and times the file of each size at most once."""

    def __init__(
        self,
        budget: str,
        make_file: Callable[[Shape], bytes],
        threads: int | None = None,
        picture: np.ndarray | None = None,
    ) -> None:
        """The files run on `picture`, as NMS takes longer where there are objects."""
        self.budget_ms = milliseconds(budget)
        self.file = functools.cache(make_file)
        self.timings: dict[Shape, Timing] = {}
        self._threads = threads
        self._picture = picture
        self._is_busy = False

    def timing(self, shape: Shape) -> Timing:
        if shape not in self.timings:
            self.timings[shape] = self._time(shape, self._threads)
            if not self.fits(shape) and self._threads != 1 and (self._threads or 0) <= usable_cores():
                self._bound_by_one_thread(shape)
        return self.timings[shape]

    def _bound_by_one_thread(self, shape: Shape) -> None:
        """Other work can slow several threads many times over. Without it, they would be no slower than one."""
        one_thread = self._time(shape, threads=1)
        if _DISTURBED * one_thread.ms < self.timings[shape].ms:
            self.timings[shape] = one_thread
            self._is_busy = True

    def _time(self, shape: Shape, threads: int | None) -> Timing:
        images = None if self._picture is None else letterbox(self._picture, shape)[0][None]
        (timing,) = time_files([self.file(shape)], shape, _ROUNDS, threads, _SECONDS, images)
        return timing

    def warn_if_busy(self) -> None:
        if self._is_busy or busy_advice(list(self.timings.values())):
            log.warning("Other work on this machine disturbed the timings. On a quiet one, a larger size may fit.")

    def fits(self, shape: Shape) -> bool:
        return HEADROOM * self.timing(shape).ms <= self.budget_ms

    def fitting(self, shapes: Sequence[Shape]) -> Sequence[Shape]:
        """`shapes` from the largest that fits on. They are in falling order. Only those near the budget are timed."""
        place = self._guess(shapes)
        while place > 0 and self.fits(shapes[place]) and self.fits(shapes[place - 1]):
            place -= 1
        while place < len(shapes) and not self.fits(shapes[place]):
            place += 1
        return shapes[place:]

    def _guess(self, shapes: Sequence[Shape]) -> int:
        """Latency is nearly in proportion to the pixels."""
        known = next(reversed(self.timings), shapes[0])
        pixels = math.prod(known) * self.budget_ms / (HEADROOM * self.timing(known).ms)
        return next((place for place, shape in enumerate(shapes) if math.prod(shape) <= pixels), len(shapes) - 1)

    def refusal(self) -> UserError:
        """For when nothing fits. It names a budget that can be met."""
        (height, width), timing = min(self.timings.items(), key=lambda timed: timed[1].ms)
        least = math.ceil(10 * HEADROOM * timing.ms) / 10
        problem = f"--budget {self.budget_ms:g}ms cannot be met. The least here is {least:g}ms, at {height}x{width} px."
        return UserError(" ".join([problem, *busy_advice([timing])]))
