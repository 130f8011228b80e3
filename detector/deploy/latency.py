"""Time ONNX files in ONNX Runtime on the CPU, at batch 1."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.inference.onnx_engine import make_feed, open_session

_WARM_UP_ROUNDS = 3


def measure_latency(models: Sequence[Path | bytes], size: tuple[int, int] | None, rounds: int = 30) -> list[float]:
    """Median milliseconds. The files take turns, so that a change in the machine's load falls on all alike.

    A `size` of None stands for each static file's own.
    """
    sessions = [open_session(model, spin=False) for model in models]
    feeds = []
    for session in sessions:
        height, width = size or session.get_inputs()[0].shape[2:]
        noise = np.random.default_rng(0).integers(256, size=(1, height, width, 3), dtype=np.uint8)
        feeds.append(make_feed(session, noise))

    seconds = np.zeros((_WARM_UP_ROUNDS + rounds, len(sessions)))
    for round_seconds in seconds:
        for number, session in enumerate(sessions):
            started = time.perf_counter()
            session.run(None, feeds[number])
            round_seconds[number] = time.perf_counter() - started
    return (1000 * np.median(seconds[_WARM_UP_ROUNDS:], axis=0)).tolist()
