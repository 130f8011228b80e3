"""How often a study across data sets is right, in simulated studies of 2 to 5 sets.

`coverage`: the studies in which every pooled interval holds the mean of the sets' true effects, which differ.
`false_alarms`: those that say the sets disagree, where all sets have the same effects.
`found`: those that say so, where one set's effect is higher by 5 times the noise of a run.
`welch_coverage`: that of Welch's interval on the sum of the sets' variances, for comparison.
"""

import argparse
import json
from collections.abc import Iterator, Sequence

import numpy as np

from detector.ablation import factorial
from detector.ablation.pooling import differing_effects, pooled_effects
from detector.evaluation.intervals import critical

RUN_NOISE = 0.01
# Each set's noise is up to this many times another's, and about this much of its variance is the same on every set.
NOISES = {"even": (1, 0), "unequal": (10, 0), "shared": (1, 0.9), "unequal and shared": (10, 0.5)}
# Which effects each variant has, and the number of factors.
DESIGNS = {
    "2 variants": (np.eye(2)[:, 1:], 0),
    "4 variants": (np.eye(4)[:, 1:], 0),
    "3 factors": (factorial.design(3).astype(float), 3),
}
ALL_SEEDS = 2, 3, 4, 5


def without_effects(has_effect: np.ndarray, seeds: Sequence[int], noise: str, studies: int) -> Iterator[np.ndarray]:
    """[sets, variants, seeds] scores. The sets differ in difficulty, and a seed moves all of a set's variants."""
    random = np.random.default_rng(0)
    ratio, shared = NOISES[noise]
    for _ in range(studies):
        sets = random.integers(2, 6)
        shape = sets, len(has_effect), random.choice(seeds)
        on_every_set = random.standard_normal(shape[1:])
        on_every_set += has_effect[:, :1] * random.standard_normal(shape[2])  # as a new layer's first weights might
        errors = (1 - shared) ** 0.5 * random.standard_normal(shape) + shared**0.5 * on_every_set
        errors += random.standard_normal((sets, 1, shape[2]))
        scales = RUN_NOISE * ratio ** random.uniform(-0.5, 0.5, (sets, 1, 1))
        yield random.uniform(0.2, 0.7, (sets, 1, 1)) + scales * errors


def coverage(design: str, seeds: Sequence[int], noise: str, studies: int) -> float:
    has_effect, factors = DESIGNS[design]
    random = np.random.default_rng(1)
    covered = 0
    for scores in without_effects(has_effect, seeds, noise, studies):
        effects = random.normal(0, 0.02, (len(scores), has_effect.shape[1]))
        scores += (effects @ has_effect.T)[..., None]
        lows, highs = np.transpose([pooled.interval for pooled in pooled_effects(scores.mean(0), factors)])
        covered += np.all((lows <= effects.mean(0)) & (effects.mean(0) <= highs))
    return covered / studies


def alarms(design: str, seeds: Sequence[int], noise: str, studies: int, gap: float = 0) -> float:
    has_effect, factors = DESIGNS[design]
    raised = 0
    for scores in without_effects(has_effect, seeds, noise, studies):
        scores[0] += gap * has_effect[:, :1]
        raised += bool(differing_effects(scores, factors))
    return raised / studies


def welch_coverage(seeds: Sequence[int], noise: str, studies: int) -> float:
    covered = 0
    for scores in without_effects(DESIGNS["2 variants"][0], seeds, noise, studies):
        differences = scores[:, 1] - scores[:, 0]
        count = differences.shape[1]
        variances = differences.var(1, ddof=1) / count
        freedom = (count - 1) * variances.sum() ** 2 / (variances**2).sum()
        covered += abs(differences.mean(1).sum()) <= critical(1, freedom) * variances.sum() ** 0.5
    return covered / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=10_000, help="for each coverage; a tenth of it for the alarms")
    studies = parser.parse_args().studies
    cases = [("2 variants", (seeds,)) for seeds in ALL_SEEDS] + [("4 variants", ALL_SEEDS), ("3 factors", ALL_SEEDS)]
    for design, seeds in cases:
        for noise in NOISES:
            row = {"design": design, "seeds": seeds, "noise": noise}
            row["coverage"] = coverage(design, seeds, noise, studies)
            row["false_alarms"] = alarms(design, seeds, noise, studies // 10)
            if noise == "even":
                row["found"] = alarms(design, seeds, noise, studies // 10, gap=5 * RUN_NOISE)
            if design == "2 variants":
                row["welch_coverage"] = welch_coverage(seeds, noise, studies // 10)
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
