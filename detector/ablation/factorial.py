"""Two-level factorial designs, in which every run informs every effect. Scores are as in `statistics`."""

from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np

from detector.ablation.statistics import Estimate, critical, estimate

MOST_FACTORS = 8
# Past three factors, each further one is the sum of some of the first. No main effect is then mixed up with another,
# or with an interaction of two (resolution IV).
_GENERATORS: dict[int, list[tuple[int, ...]]] = {4: [(0, 1, 2)], 5: [(0, 1, 2, 3)]}
_GENERATORS |= {n: list[tuple[int, ...]](combinations(range(4), 3))[: n - 4] for n in (6, 7, 8)}


def design(factors: int) -> np.ndarray:
    """[variants, factors]: whether each factor is on. The first row has all off."""
    generators = _GENERATORS.get(factors, [])
    free = factors - len(generators)
    columns = np.arange(2**free)[:, None] >> np.arange(free) & 1
    return np.column_stack([columns, *(columns[:, own].sum(1) % 2 for own in generators)]).astype(bool)


class Term(NamedTuple):
    factors: list[tuple[int, ...]]  # one factor, or the pairs that the design cannot tell apart
    estimate: Estimate
    weights: np.ndarray  # [variants, blocks]: the delta is the sum of the scores times these


def analyse(scores: np.ndarray, factors: int) -> tuple[list[Term], list[Term]]:
    """The main effects, and the interactions of two factors that stand out from the noise.

    A main effect is the mean with a factor on, less the mean with it off. An interaction is how much one factor's
    effect grows with the other on. Those that do not stand out count as noise, which can only widen the intervals.
    """
    signs = design(factors) - 0.5
    pairs: dict[tuple[float, ...], list[tuple[int, ...]]] = defaultdict(list)  # by their column of the design
    for pair in combinations(range(factors), 2):
        pairs[tuple(signs[:, pair].prod(1))].append(pair)
    clear = {}
    if pairs:
        tested = _fit(scores, np.column_stack([signs, *pairs]), range(factors, factors + len(pairs)))
        for (column, own), (found, weights) in zip(pairs.items(), tested, strict=True):
            if found.verdict in ("better", "worse"):
                clear[column] = Term(own, found, weights)
    effects = _fit(scores, np.column_stack([signs, *clear]), range(factors))
    return [Term([(number,)], *own) for number, own in enumerate(effects)], list(clear.values())


def _fit(scores: np.ndarray, columns: np.ndarray, wanted: range) -> list[tuple[Estimate, np.ndarray]]:
    """Least squares on the runs that finished, with a level for each block. `columns` is [variants, terms]."""
    variants, blocks = np.nonzero(~np.isnan(scores))
    matrix, values = np.column_stack([columns[variants], np.eye(scores.shape[1])[blocks]]), scores[variants, blocks]
    inverse = np.linalg.pinv(matrix)
    hat, separable = matrix @ inverse, np.isclose(np.diag(inverse @ matrix), 1)
    freedom, residuals = len(values) - round(np.trace(hat)), values - hat @ values
    results = []
    for term in wanted:
        weights = np.zeros(scores.shape)
        weights[variants, blocks] = inverse[term]
        delta = float(inverse[term] @ values)
        if not separable[term] or freedom < 1:
            results.append((Estimate(delta if separable[term] else None), weights))
            continue
        error = np.sqrt(residuals @ residuals / freedom * (inverse[term] @ inverse[term]))
        results.append((estimate(delta, critical(len(wanted), freedom) * error + 1e-12), weights))
    return results
