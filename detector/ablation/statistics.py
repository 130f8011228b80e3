"""Paired comparisons with a baseline. Scores are [variants, blocks], in fractions, with NaN for a run that failed.

A block is one seed, on one fold. The baseline is the first row.
"""

import functools
import math
from dataclasses import replace

import numpy as np
from scipy import special

from detector.evaluation.intervals import ALPHA, Estimate, critical, estimate
from detector.evaluation.resampling import resampled_half_width

EFFECT = 0.005  # that `seeds_needed` would show
POWER = 0.8
_TRIALS = 40_000
_MOST_SIMULATED = 600  # differences in a trial, which bounds the memory
# The rows that are three times as noisy as the rest: none, the baseline, one variant, two, and all variants.
_NOISY_ROWS = slice(0), slice(1), slice(1, 2), slice(1, 3), slice(1, None)


def compare(scores: np.ndarray) -> list[Estimate]:
    """One for each variant but the baseline."""
    variances = pooled_variances(scores)
    estimates = []
    for variant, differences in enumerate(_differences(scores)):
        pairs = len(differences)
        if variant in variances:
            standard_error = math.sqrt(variances[variant] / pairs)
            estimates.append(estimate(differences.mean(), multiplier(pairs, len(variances)) * standard_error))
        elif pairs >= 2:
            estimates.append(estimate(0, 0))
        else:
            estimates.append(Estimate(delta=float(differences[0]) if pairs else None))
    return estimates


def compare_with_zero(differences: np.ndarray) -> list[Estimate]:
    """One for each row of [comparisons, blocks]."""
    return compare(np.vstack([np.zeros(differences.shape[1]), differences]))


def pooled_variances(scores: np.ndarray) -> dict[int, float]:
    """Of each variant's differences from the baseline, by its place among the other variants.

    A few seeds say little of a variance, and Student's interval pays for the chance that it came out far too small.
    Here a variant's variance is raised to the mean over all variants, which guards against that at less cost. It is
    never lowered, so steady variants do not vouch for an erratic one. A variant that repeats the baseline's runs
    exactly says nothing of the noise, and has no entry.
    """
    variances = {
        variant: float(differences.var(ddof=1))
        for variant, differences in enumerate(_differences(scores))
        if len(differences) > 1 and differences.any()
    }
    pooled = sum(variances.values()) / max(len(variances), 1)
    return {variant: max(variance, pooled) for variant, variance in variances.items()}


def _differences(scores: np.ndarray) -> list[np.ndarray]:
    return [row[~np.isnan(row)] for row in scores[1:] - scores[0]]


@functools.cache
def multiplier(blocks: int, comparisons: int) -> float:
    """What gives `compare` its joint coverage in the worst of several patterns of noise, by simulation."""
    bonferroni = critical(comparisons, blocks - 1)
    if blocks > 30 or comparisons == 1 or blocks * comparisons > _MOST_SIMULATED:
        return bonferroni
    needed = critical(1, blocks - 1)
    noise = np.random.default_rng(0).standard_normal((_TRIALS, comparisons + 1, blocks), np.float32)
    for noisy_rows in _NOISY_ROWS:
        scales = np.ones((comparisons + 1, 1), np.float32)
        scales[noisy_rows] = 3
        differences = noise[:, 1:] * scales[1:] - noise[:, :1] * scales[0]
        variances = differences.var(2, ddof=1)
        pooled = np.maximum(variances, variances.mean(1, keepdims=True))
        errors = np.abs(differences.mean(2)) / np.sqrt(pooled / blocks)
        needed = max(needed, float(np.quantile(errors.max(1), 1 - ALPHA)))
    return min(needed, bonferroni)


def with_images(over_seeds: Estimate, resampled: np.ndarray, comparisons: int, groups: int) -> Estimate:
    """Add, as an independent error, the spread of the delta over resamplings of `groups` images or videos."""
    if over_seeds.delta is None or over_seeds.interval is None or groups < 2:
        return over_seeds
    from_seeds = over_seeds.interval[1] - over_seeds.delta
    from_images = resampled_half_width(resampled, comparisons, groups)
    widened = estimate(over_seeds.delta, math.hypot(from_seeds, from_images))
    return replace(over_seeds, interval_with_images=widened.interval)


def unpaired_half_width(pairs: np.ndarray, comparisons: int) -> float:
    """Of Student's interval on [2, blocks] scores, were the runs not paired."""
    count = pairs.shape[1]
    return critical(comparisons, 2 * count - 2) * math.sqrt(pairs.var(1, ddof=1).sum() / count)


def seeds_needed(spread: float, comparisons: int) -> int:
    """The fewest seeds whose interval would leave out zero with the chance `POWER`, if the true effect is `EFFECT`."""
    standard_errors = special.ndtri(1 - ALPHA / comparisons / 2) + special.ndtri(POWER)
    seeds = max(int((standard_errors * spread / EFFECT) ** 2), 2)  # the normal approximation is a few seeds short
    while special.nctdtr(seeds - 1, EFFECT / spread * seeds**0.5, critical(comparisons, seeds - 1)) > 1 - POWER:
        seeds += 1
    return seeds
