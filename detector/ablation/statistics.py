"""Paired comparisons with a baseline. Scores are [variants, blocks], in fractions, with NaN for a run that failed.

A block is one seed, on one fold. The baseline is the first row.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import special

ALPHA = 0.05
EFFECT = 0.005  # that `seeds_needed` would show
POWER = 0.8
_TRIALS = 40_000


@dataclass(frozen=True)
class Estimate:
    """A difference in a score. The intervals of one study all hold together 95% of the time."""

    delta: float | None = None
    interval: tuple[float, float] | None = None  # over seeds, on these validation images
    verdict: str | None = None  # better, worse or unclear, by `interval`
    interval_with_images: tuple[float, float] | None = None  # over seeds and over the choice of validation images


def estimate(delta: float, half_width: float) -> Estimate:
    low, high = float(delta - half_width), float(delta + half_width)
    return Estimate(float(delta), (low, high), "better" if low > 0 else "worse" if high < 0 else "unclear")


def compare(scores: np.ndarray) -> list[Estimate]:
    """One for each variant but the baseline.

    A few seeds say little of a variance, and Student's interval pays for the chance that it came out far too small.
    Here a variant's variance is raised to the mean over all variants, which guards against that at less cost. It is
    never lowered, so steady variants do not vouch for an erratic one.
    """
    differences = [row[~np.isnan(row)] for row in scores[1:] - scores[0]]
    # A variant that repeats the baseline's runs exactly says nothing of the noise.
    variances = [own.var(ddof=1) for own in differences if len(own) > 1 and own.any()]
    estimates = []
    for own in differences:
        if len(own) < 2:
            estimates.append(Estimate(float(own[0]) if len(own) else None))
        elif not own.any():
            estimates.append(estimate(0, 0))
        else:
            variance = max(own.var(ddof=1), np.mean(variances))
            estimates.append(estimate(own.mean(), multiplier(len(own), len(variances)) * (variance / len(own)) ** 0.5))
    return estimates


@functools.cache
def multiplier(blocks: int, comparisons: int) -> float:
    """What gives `compare` its joint coverage in the worst of several patterns of noise, by simulation."""
    random, freedom = np.random.default_rng(0), blocks - 1
    found, bonferroni = critical(1, freedom), critical(comparisons, freedom)
    if blocks > 30 or comparisons == 1:
        return bonferroni
    noise = random.standard_normal((_TRIALS, comparisons + 1, blocks), np.float32)
    for noisy in (slice(0), slice(1), slice(1, 2), slice(1, 3), slice(1, None)):
        scales = np.ones((comparisons + 1, 1), np.float32)
        scales[noisy] = 3
        differences = noise[:, 1:] * scales[1:] - noise[:, :1] * scales[0]
        own = differences.var(2, ddof=1)
        errors = np.abs(differences.mean(2)) / np.sqrt(np.maximum(own, own.mean(1, keepdims=True)) / blocks)
        found = max(found, float(np.quantile(errors.max(1), 1 - ALPHA)))
    return min(found, bonferroni)


def critical(comparisons: int, freedom: int) -> float:
    """Student's, with Bonferroni's correction."""
    return float(special.stdtrit(freedom, 1 - ALPHA / comparisons / 2))


def with_images(found: Estimate, resampled: np.ndarray, comparisons: int, groups: int) -> Estimate:
    """Add, as an independent error, the spread of the delta over resamplings of `groups` images or videos."""
    if found.delta is None or found.interval is None or groups < 2:
        return found
    spread = resampled.std(ddof=1) * math.sqrt(groups / (groups - 1))
    half_width = math.hypot(found.interval[1] - found.delta, critical(comparisons, groups - 1) * spread)
    return Estimate(found.delta, found.interval, found.verdict, estimate(found.delta, half_width).interval)


def unpaired_half_width(pairs: np.ndarray, comparisons: int) -> float:
    """Of Student's interval on [2, blocks] scores, were the runs not paired."""
    count = pairs.shape[1]
    return critical(comparisons, 2 * count - 2) * math.sqrt(pairs.var(1, ddof=1).sum() / count)


def seeds_needed(spread: float, comparisons: int) -> int:
    """The fewest seeds whose interval would leave out zero with the chance `POWER`, if the true effect is `EFFECT`."""
    # The normal approximation is a few seeds short of the answer.
    seeds = max(int(((special.ndtri(1 - ALPHA / comparisons / 2) + special.ndtri(POWER)) * spread / EFFECT) ** 2), 2)
    while special.nctdtr(seeds - 1, EFFECT / spread * seeds**0.5, critical(comparisons, seeds - 1)) > 1 - POWER:
        seeds += 1
    return seeds
