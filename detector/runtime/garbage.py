"""Spare Python's garbage collector work that would free nothing."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_COLLECTIONS_BETWEEN_FULL_ONES = 100  # Python's own number is 10


def collect_rarely() -> None:
    """For a process of our own. Searching all of PyTorch's objects takes seconds in a run, and again at its exit."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _COLLECTIONS_BETWEEN_FULL_ONES)
    atexit.register(gc.freeze)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For code that makes very many objects and keeps them, which the collector would search again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
