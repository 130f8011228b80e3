"""Paired comparisons with a baseline. All figures are fractions of AP, one for each seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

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
    half = _critical(tail, count - 1) * spread / math.sqrt(count)
    verdict = "better" if delta - half > 0 else "worse" if delta + half < 0 else "unclear"
    unpaired = _critical(tail, 2 * count - 2) * math.sqrt(pairs.var(0, ddof=1).sum() / count)
    needed = _seeds_needed(spread, tail) if verdict == "unclear" and spread else None
    return Comparison(count, delta, (delta - half, delta + half), verdict, needed, unpaired)


def _critical(tail: float, freedom: int) -> float:
    return float(special.stdtrit(freedom, 1 - tail))


def _seeds_needed(spread: float, tail: float) -> int:
    """The fewest seeds whose interval would leave out zero with the chance `POWER`, if the true effect is `EFFECT`."""
    # The normal approximation is a few seeds short of the answer.
    seeds = max(int(((special.ndtri(1 - tail) + special.ndtri(POWER)) * spread / EFFECT) ** 2), 2)
    while special.nctdtr(seeds - 1, EFFECT / spread * math.sqrt(seeds), _critical(tail, seeds - 1)) > 1 - POWER:
        seeds += 1
    return seeds
