"""Time ONNX files in ONNX Runtime on the CPU, at batch 1."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from detector.inference.onnx_engine import make_feed, open_session
from detector.runtime.timing import Timing, time_in_turn


def measure_latency(models: Sequence[Path | bytes], size: tuple[int, int] | None, rounds: int = 30) -> list[float]:
    """Milliseconds. To rank the files, use `time_files`."""
    return [timing.ms for timing in time_files(models, size, rounds)]


def time_files(
    models: Sequence[Path | bytes],
    size: tuple[int, int] | None,
    rounds: int = 40,
    threads: int | None = None,
    seconds: float = math.inf,
    images: np.ndarray | None = None,
) -> list[Timing]:
    """A `size` of None stands for each static file's own. They run on noise, or on uint8 `images` of that size."""
    sessions = [open_session(model, spin=False, threads=threads) for model in models]
    feeds = []
    for session in sessions:
        height, width = size or session.get_inputs()[0].shape[2:]
        noise = np.random.default_rng(0).integers(256, size=(1, height, width, 3), dtype=np.uint8)
        feeds.append(make_feed(session, noise if images is None else images))
    calls = [partial(session.run, None, feed) for session, feed in zip(sessions, feeds, strict=True)]
    return time_in_turn(calls, rounds, seconds, is_one_thread=threads == 1)
