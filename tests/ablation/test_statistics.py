import numpy as np
import pytest
from scipy import stats

from detector.ablation.statistics import compare


@pytest.mark.parametrize("effects", [(0, 0, 0), (0.01, -0.02, 0)])
def test_intervals_hold_jointly_in_simulated_studies(effects):
    """Seeds move all variants together, and the variants differ in noise."""
    random, studies, covered, verdicts = np.random.default_rng(0), 10_000, 0, 0
    for _ in range(studies):
        seeds = random.integers(2, 8)
        scores = 0.5 + random.normal(0, 0.01, seeds) + random.normal(0, [[0.004], [0.002], [0.005], [0.02]], (4, seeds))
        found = [compare(scores[0], row + effect, 3) for row, effect in zip(scores[1:], effects, strict=True)]
        covered += all(one.interval[0] <= effect <= one.interval[1] for one, effect in zip(found, effects, strict=True))
        verdicts += any(one.verdict != "unclear" for one in found)
    assert 0.94 <= covered / studies <= 0.97
    assert any(effects) or verdicts / studies <= 0.06


def test_the_interval_is_scipys_paired_one():
    baseline, variant = [0.50, 0.52, 0.49, 0.51], [0.52, 0.541, 0.512, 0.529]
    found = compare(baseline, variant, 4)
    assert found.interval == pytest.approx(tuple(stats.ttest_rel(variant, baseline).confidence_interval(1 - 0.05 / 4)))
    assert (found.verdict, compare(variant, baseline, 4).verdict) == ("better", "worse")


def test_the_seeds_needed_would_show_half_a_point():
    variant = [0.49, 0.50, 0.51]
    seeds = compare([0.5] * 3, variant, 2).seeds_needed
    shown = stats.ttest_1samp(np.random.default_rng(0).normal(0.005, 0.01, (5000, seeds)), 0, axis=1).pvalue < 0.025
    assert 0.78 < shown.mean() < 0.84


def test_no_difference_one_seed_and_failed_runs():
    same = compare([0.5, 0.6], [0.5, 0.6], 1)
    assert (same.delta, same.interval, same.verdict) == (0, (0, 0), "unclear")
    single = compare([0.5, None, 0.7], [0.75, 0.6, None], 1)
    assert (single.pairs, single.delta, single.interval, single.verdict) == (1, 0.25, None, None)
    assert compare([None], [0.5], 1).delta is None
