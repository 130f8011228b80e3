import itertools

import numpy as np
import pytest
from scipy import stats

from detector.ablation import factorial
from detector.ablation.statistics import Estimate, compare, multiplier, seeds_needed, with_images

STUDIES = 10_000
NOISES = ["even", "one noisy", "noisy baseline", "skewed"]


def simulated(noise, variants, seeds):
    """[studies, variants, seeds]. A seed moves all variants together."""
    random, shape = np.random.default_rng(0), (STUDIES, variants, seeds)
    errors = 1 - random.exponential(size=shape) if noise == "skewed" else random.standard_normal(shape)
    errors[:, {"one noisy": 2, "noisy baseline": 0}.get(noise, [])] *= 3
    return 0.5 + 0.01 * (errors + random.standard_normal((STUDIES, 1, seeds)))


def covers(estimates, truths):
    return all(row.interval[0] <= truth <= row.interval[1] for row, truth in zip(estimates, truths, strict=True))


@pytest.mark.parametrize("noise", NOISES)
def test_a_variants_intervals_hold_jointly(noise):
    truths = np.array([0, 0.01, -0.02, 0, 0])
    covered = [covers(compare(scores + truths[:, None]), truths[1:]) for scores in simulated(noise, 5, 4)]
    assert 0.94 <= np.mean(covered) <= 0.985


@pytest.mark.parametrize("noise", NOISES)
def test_a_factorials_intervals_hold_jointly(noise):
    truths = np.array([0.01, -0.02, 0])
    studies = simulated(noise, 8, 2) + (factorial.design(3) @ truths)[:, None]
    covered = [covers([term.estimate for term in factorial.analyse(scores, 3)[0]], truths) for scores in studies]
    assert 0.94 <= np.mean(covered) <= 0.985


def test_shared_variances_shorten_the_multiplier():
    assert stats.t.ppf(1 - 0.05 / 8, 3) == pytest.approx(5.39, abs=0.01)
    assert stats.t.ppf(0.975, 3) <= multiplier(4, 4) < 3.9


def test_one_comparison_is_scipys_paired_interval():
    scores = np.array([[0.50, 0.52, 0.49, 0.51], [0.52, 0.541, 0.512, 0.529]])
    (paired,) = compare(scores)
    assert paired.interval == pytest.approx(tuple(stats.ttest_rel(scores[1], scores[0]).confidence_interval()))
    assert (paired.verdict, compare(scores[::-1])[0].verdict) == ("better", "worse")


def test_the_seeds_needed_would_show_half_a_point():
    samples = np.random.default_rng(0).normal(0.005, 0.01, (5000, seeds_needed(0.01, 2)))
    assert 0.78 < (stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.025).mean() < 0.84


def test_no_difference_one_seed_and_failed_runs():
    assert compare(np.array([[0.5, 0.6], [0.5, 0.6], [0.4, 0.7]]))[0] == Estimate(0, (0, 0), "unclear")
    assert compare(np.array([[0.5, np.nan, 0.7], [0.75, 0.6, np.nan]])) == [Estimate(0.25)]
    assert compare(np.array([[np.nan], [0.5]])) == [Estimate()]


def test_the_images_add_an_independent_error():
    resampled = np.tile([-1, 1], 10_000) * 0.04 / 1.96
    widened = with_images(Estimate(0.1, (0.07, 0.13), "better"), resampled, 1, 10**6)
    assert widened.interval_with_images == pytest.approx((0.05, 0.15), abs=1e-4)


@pytest.mark.parametrize("factors", range(1, factorial.MOST_FACTORS + 1))
def test_no_main_effect_is_mixed_up_with_another_or_with_a_pair(factors):
    signs = 2 * factorial.design(factors) - 1
    assert (signs[0] == -1).all() and len(signs) <= 16 and len(np.unique(signs, axis=0)) == len(signs)
    for size in (1, 2, 3):
        assert not any(signs[:, chosen].prod(1).sum() for chosen in itertools.combinations(range(factors), size))


def test_effects_are_differences_of_means_and_an_interaction_is_flagged():
    on = factorial.design(3)
    scores = simulated("even", 8, 2)[0] + (0.05 * on[:, 0] + 0.2 * (on[:, 1] & on[:, 2]))[:, None]
    effects, (pair,) = factorial.analyse(scores, 3)
    means = [scores[rows].mean() - scores[~rows].mean() for rows in on.T]
    assert [term.estimate.delta for term in effects] == pytest.approx(means)
    assert effects[0].estimate.verdict == "better"  # the interaction has not swollen its interval
    assert pair.factors == [(1, 2)] and pair.estimate.interval[0] < 0.2 < pair.estimate.interval[1]
    scores[on[:, 0]] = np.nan
    assert [term.estimate.delta is None for term in factorial.analyse(scores, 3)[0]] == [True, False, False]
