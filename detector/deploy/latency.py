"""Time ONNX files in ONNX Runtime on the CPU, at batch 1."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.inference.onnx_engine import make_feed, open_session


def measure_latency(models: Sequence[Path | bytes], size: tuple[int, int] | None, rounds: int = 30) -> list[float]:
    """Median milliseconds. The files take turns, so that a change in the machine's load falls on all alike.

    A `size` of None stands for each static file's own.
    """
    sessions = [open_session(model, spin=False) for model in models]
    sizes = [size or session.get_inputs()[0].shape[2:] for session in sessions]
    images = [np.random.default_rng(0).integers(256, size=(1, *own, 3), dtype=np.uint8) for own in sizes]
    feeds = list(map(make_feed, sessions, images))
    warm_up = 3
    seconds = np.zeros((warm_up + rounds, len(sessions)))
    for row in seconds:
        for number, session in enumerate(sessions):
            started = time.perf_counter()
            session.run(None, feeds[number])
            row[number] = time.perf_counter() - started
    return (1000 * np.median(seconds[warm_up:], axis=0)).tolist()
