"""Paired comparisons with a baseline. All figures are fractions of AP, one for each seed."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

ALPHA = 0.05
EFFECT = 0.005  # that `seeds_needed` would show
POWER = 0.8


@dataclass(frozen=True)
class Comparison:
    pairs: int = 0
    delta: float | None = None
    interval: tuple[float, float] | None = None
    verdict: str | None = None
    seeds_needed: int | None = None
    unpaired_half_width: float | None = None


def compare(baseline: Sequence[float | None], variant: Sequence[float | None], comparisons: int) -> Comparison:
    """Student's interval on the differences, with Bonferroni's correction. None marks a run that failed.

    Each variant has its own variance. Pooling them, as Dunnett's test does, would narrow the intervals, but would let
    steady variants vouch for an erratic one.
    """
    pairs = np.array([pair for pair in zip(baseline, variant, strict=True) if None not in pair], float).reshape(-1, 2)
    count, differences = len(pairs), pairs[:, 1] - pairs[:, 0]
    if count < 2:
        return Comparison(count, float(differences[0]) if count else None)
    tail = ALPHA / comparisons / 2
    delta, spread = float(differences.mean()), float(differences.std(ddof=1))
    half = float(stats.t.isf(tail, count - 1)) * spread / math.sqrt(count)
    verdict = "better" if delta - half > 0 else "worse" if delta + half < 0 else "unclear"
    unpaired = float(stats.t.isf(tail, 2 * count - 2)) * math.sqrt(pairs.var(0, ddof=1).sum() / count)
    needed = _seeds_needed(spread, tail) if verdict == "unclear" and spread else None
    return Comparison(count, delta, (delta - half, delta + half), verdict, needed, unpaired)


def _seeds_needed(spread: float, tail: float) -> int:
    """The fewest seeds whose interval would leave out zero with the chance `POWER`, if the true effect is `EFFECT`."""

    def enough(seeds: int) -> bool:
        return not stats.nct.sf(stats.t.isf(tail, seeds - 1), seeds - 1, EFFECT / spread * math.sqrt(seeds)) < POWER

    # The normal approximation is a few seeds short of the answer.
    least = max(int(((stats.norm.isf(tail) + stats.norm.ppf(POWER)) * spread / EFFECT) ** 2), 2)
    return least + bisect.bisect_left(range(least, least + 16), True, key=enough)
