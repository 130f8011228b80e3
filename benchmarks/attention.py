"""How each kind's time and memory grow with the tokens: one layer of 64 channels, forward and backward."""

import math
import time

import torch
from measure import report

from detector.model.attention import KINDS
from detector.model.layers import Site
from detector.model.spec import Scale
from detector.runtime.hardware import tune_allocator

SIDES = (32, 64, 128)


def cost(kind: str, side: int) -> tuple[float, float]:
    """Milliseconds, and the peak of live tensors in MB."""
    layer = KINDS[kind](Site(64, 64, Scale(depth=1, width=1, max_channels=64)))
    x = torch.randn(1, 64, side, side).contiguous(memory_format=torch.channels_last).requires_grad_()
    seconds = []
    for _ in range(3 if layer.dense else 8):
        started = time.perf_counter()
        layer(x, x).sum().backward()
        seconds.append(time.perf_counter() - started)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(x, x).sum().backward()
    live = peak = 0
    for event in sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        live += event.nbytes() if event.name() == "[memory]" else 0
        peak = max(peak, live)
    return 1000 * min(seconds), peak / 1e6


def main() -> None:
    tune_allocator()
    results = {}
    for kind in ("window", "linear", "deformable", "psa"):
        columns = dict(zip(("ms", "mb"), zip(*(cost(kind, side) for side in SIDES), strict=True), strict=True))
        # 1 means in proportion to the tokens, and 2 as their square.
        powers = {f"{key}_power": math.log(v[-1] / v[0], (SIDES[-1] / SIDES[0]) ** 2) for key, v in columns.items()}
        results[kind] = columns | powers
    report({"tokens": [side**2 for side in SIDES]} | results)


if __name__ == "__main__":
    main()
