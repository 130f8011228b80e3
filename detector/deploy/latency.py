"""Time ONNX files in ONNX Runtime on the CPU, at batch 1."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.inference.onnx_engine import INPUT, open_session


def measure_latency(models: Sequence[Path | bytes], size: tuple[int, int], rounds: int = 30) -> list[float]:
    """Median milliseconds. The files take turns, so that a change in the machine's load falls on all alike."""
    sessions = [open_session(model, spin=False) for model in models]
    feed = {INPUT: np.random.default_rng(0).random((1, 3, *size), np.float32)}
    warm_up = 3
    seconds = np.zeros((warm_up + rounds, len(sessions)))
    for row in seconds:
        for number, session in enumerate(sessions):
            started = time.perf_counter()
            session.run(None, feed)
            row[number] = time.perf_counter() - started
    return (1000 * np.median(seconds[warm_up:], axis=0)).tolist()
