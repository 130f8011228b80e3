"""The statistics of a study across data sets, on made-up scores."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from benchmarks.pooling import ALL_SEEDS, alarms, coverage
from detector.ablation import factorial
from detector.ablation.analysis import FIGURES, Analysis
from detector.ablation.pooling import PooledAnalysis, differing_effects
from detector.evaluation.resampling import RESAMPLINGS


def made_up(sets=3, variants=2, seeds=4):
    """With no effect on any set."""
    noise = np.random.default_rng(0).normal(0, 0.005, (sets, variants, seeds))
    return np.linspace(0.2, 0.8, sets)[:, None, None] + noise - noise.mean(2, keepdims=True)


def analysed(scores, image_noise=0, factors=()):
    """One set. The variant's score moves by `image_noise` over the resamplings."""
    results = []
    for row, aps in enumerate(scores):
        moves = row * np.broadcast_to(image_noise, RESAMPLINGS)
        runs = [dict.fromkeys(FIGURES, ap) | {"resampled": {"ap": ap + moves}} for ap in aps]
        results.append([None if np.isnan(run["ap"]) else run for run in runs])
    return Analysis({str(row): SimpleNamespace() for row in range(len(scores))}, list(factors), 1000, results)


def test_the_pooled_interval_is_scipys_paired_one_on_the_means_over_the_sets():
    scores = made_up()
    baseline, variant = scores.mean(0)
    pooled = PooledAnalysis([analysed(of_set) for of_set in scores]).difference("ap", 1)
    assert pooled.interval == pytest.approx(tuple(stats.ttest_rel(variant, baseline).confidence_interval()))


def test_a_run_that_failed_on_the_hardest_set_does_not_raise_the_mean():
    scores = made_up()
    expected = (scores[:, 1, 1:] - scores[:, 0, 1:]).mean()
    scores[0, 1, 0] = np.nan
    assert PooledAnalysis([analysed(of_set) for of_set in scores]).difference("ap", 1).delta == pytest.approx(expected)
    scores[0, 1] = np.nan
    assert PooledAnalysis([analysed(of_set) for of_set in scores]).difference("ap", 1).delta is None


def test_each_set_adds_its_own_images_noise():
    noises = 0.03 * np.tile([1, -1], RESAMPLINGS // 2), 0.04 * np.repeat([1, -1], RESAMPLINGS // 2)
    scores = np.array([[0.5, 0.5], [0.6, 0.6]])
    pooled = PooledAnalysis([analysed(scores, noise) for noise in noises]).difference("ap", 1)
    half_width = 1.98 * np.hypot(0.03, 0.04) / 2
    assert pooled.interval_with_images == pytest.approx((0.1 - half_width, 0.1 + half_width), abs=5e-4)


def test_a_factors_pooled_interval_comes_from_its_own_value_at_each_seed():
    scores = made_up(variants=4)
    scores[:, 1::2] += [0, 0.1, 0.2, 0.5]
    scores[0, 2, 3] = np.nan
    analysis = PooledAnalysis([analysed(of_set, factors="ab") for of_set in scores])
    (term, _), _ = analysis.terms("ap")
    by_seed = scores[:, 1::2, :3].mean((0, 1)) - scores[:, ::2, :3].mean((0, 1))
    assert term.estimate.delta == pytest.approx(by_seed.mean())
    assert term.estimate.interval[1] >= stats.ttest_1samp(by_seed, 0).confidence_interval().high - 1e-9
    assert np.nansum(term.weights * scores.mean(0)) == pytest.approx(by_seed.mean())


@pytest.mark.parametrize("design", ["2 variants", "3 factors"])
def test_the_pooled_interval_covers_the_truth(design):
    assert 0.94 <= coverage(design, ALL_SEEDS, "unequal and shared", 5000) <= 0.985


@pytest.mark.parametrize("design", ["2 variants", "3 factors"])
def test_sets_with_one_effect_are_seldom_said_to_disagree(design):
    assert alarms(design, [3], "unequal and shared", 300) < 0.08


def test_the_set_and_the_change_that_stand_out_are_named():
    scores = made_up(variants=3)
    assert differing_effects(scores, 0) == []
    scores[1, 2] -= 0.1
    assert differing_effects(scores, 0) == [(1, 0, 1), (1, 2, 1)]
    assert differing_effects(scores[:1], 0) == []

    scores = made_up(variants=4)
    scores[2, factorial.design(2)[:, 0]] += 0.1
    assert differing_effects(scores, 2) == [(0, 2, 0), (0, 2, 1)]


def test_opposite_verdicts_always_disagree():
    differences = [[0.02, 0.03, 0.04], [-0.02, -0.03, -0.04], [-0.3, 0, 0.3]]  # the last would drown any test
    scores = np.array([[np.full(3, 0.5), 0.5 + np.array(row)] for row in differences])
    assert differing_effects(scores, 0) == [(0, 0, 1)]
