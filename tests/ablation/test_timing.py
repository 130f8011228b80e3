"""Timings rank models only where they really differ, however busy the machine is. The clock is a fake one."""

from functools import partial

import numpy as np
import pytest

from detector.runtime import timing
from detector.runtime.timing import Timing, describe_latencies, time_in_turn, with_ties


@pytest.fixture
def timed(monkeypatch):
    """Times calls that truly take these milliseconds, and that each wait `delay()` more."""
    now = [0.0]
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0] / 1000)

    def measure(milliseconds, delay):
        def work(ms):
            now[0] += ms + delay()

        return time_in_turn([partial(work, ms) for ms in milliseconds], rounds=40)

    return measure


def test_a_quiet_machine_ranks_a_small_difference(timed):
    random = np.random.default_rng(0)
    base, other = timed([6.1, 6.6], lambda: random.exponential(0.1))
    assert describe_latencies([("base", base), ("other", other)]) == ["other is slower than base: 6.6 against 6.1 ms."]


@pytest.mark.parametrize("busy", [0.3, 0.7, 1.0])
def test_a_busy_machine_never_ranks_backwards(timed, busy):
    random = np.random.default_rng(0)
    pairs = [timed([6.1, 6.6], lambda: random.exponential(10) * (random.random() < busy)) for _ in range(100)]
    assert not any(slow.is_faster_than(fast) for fast, slow in pairs)
    assert np.median([slow.ms - fast.ms for fast, slow in pairs]) == pytest.approx(0.5, abs=0.1)


def test_a_delay_with_the_period_of_a_round_does_not_fall_on_one_call(timed):
    delays = iter([10, 0] * 100)
    fast, slow = timed([6.1, 6.6], lambda: next(delays))
    assert fast.is_faster_than(slow)


def test_overlapping_timings_are_said_to_overlap():
    lines = describe_latencies([("base", Timing(6.4, 16.3)), ("other", Timing(6.2, 14.5))])
    assert "overlap" in lines[0]
    assert "busy" in lines[1]
    assert "faster" not in " ".join(lines)


def test_steady_timings_within_a_few_percent_are_not_ranked():
    assert not Timing(10.0, 10.01).is_faster_than(Timing(10.2, 10.21))


def test_only_overlapping_timings_tie():
    assert with_ties([Timing(1.2, 1.3), Timing(1.0, 1.4), Timing(2.0, 2.1)]) == [1.0, 1.0, 2.0]
