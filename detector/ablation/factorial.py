"""Two-level factorial designs, in which every run informs every effect. Scores are as in `statistics`."""

import functools
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np

from detector.ablation.statistics import Estimate, critical, estimate

MOST_FACTORS = 8
# Past three factors, each further one is the sum of some of the first. No main effect is then mixed up with another,
# or with an interaction of two (resolution IV).
_TRIPLES: list[tuple[int, ...]] = [(0, 1, 2), (0, 1, 3), (0, 2, 3), (1, 2, 3)]
_GENERATORS: dict[int, list[tuple[int, ...]]] = {
    4: _TRIPLES[:1],
    5: [(0, 1, 2, 3)],
    6: _TRIPLES[:2],
    7: _TRIPLES[:3],
    8: _TRIPLES,
}


def design(factors: int) -> np.ndarray:
    """[variants, factors]: whether each factor is on. The first row has all off."""
    generators = _GENERATORS.get(factors, [])
    crossed = factors - len(generators)
    bits = np.arange(2**crossed)[:, None] >> np.arange(crossed) & 1
    generated = [bits[:, generator].sum(1) % 2 for generator in generators]
    return np.column_stack([bits, *generated]).astype(bool)


class Term(NamedTuple):
    factors: list[tuple[int, ...]]  # one factor, or the pairs that the design cannot tell apart
    estimate: Estimate
    weights: np.ndarray  # [variants, blocks]: the delta is the sum of the scores times these


Columns = dict[tuple[float, ...], list[tuple[int, ...]]]  # a term's value in each variant, and its `Term.factors`


def analyse(scores: np.ndarray, factors: int) -> tuple[list[Term], list[Term]]:
    """The main effects, and the interactions of two factors that stand out from the noise.

    A main effect is the mean with a factor on, less the mean with it off. An interaction is how much one factor's
    effect grows with the other on. Those that do not stand out count as noise, which can only widen the intervals.
    """
    main, pairs = _columns(factors)
    tested = dict(zip(pairs, _fit(scores, pairs, alongside=main), strict=True))
    clear = {column: pairs[column] for column, term in tested.items() if term.estimate.verdict in ("better", "worse")}
    return _fit(scores, main, alongside=clear), [tested[column] for column in clear]


@functools.cache
def _columns(factors: int) -> tuple[Columns, Columns]:
    """Of the factors, and of their pairs."""
    signs = design(factors) - 0.5
    main: Columns = {tuple(signs[:, factor]): [(factor,)] for factor in range(factors)}
    pairs: Columns = defaultdict(list)
    for pair in combinations(range(factors), 2):
        pairs[tuple(signs[:, pair].prod(1))].append(pair)
    return main, pairs


def _fit(scores: np.ndarray, estimated: Columns, alongside: Columns) -> list[Term]:
    """Least squares on the runs that finished, with a level for each block."""
    variants, blocks = np.nonzero(~np.isnan(scores))
    columns = np.column_stack([*estimated, *alongside])
    matrix = np.column_stack([columns[variants], np.eye(scores.shape[1])[blocks]])
    values = scores[variants, blocks]
    inverse = np.linalg.pinv(matrix)
    hat = matrix @ inverse
    separable = np.abs(np.diag(inverse @ matrix) - 1) < 1e-5
    freedom = len(values) - round(np.trace(hat))
    residuals = values - hat @ values
    terms = []
    for number, factors in enumerate(estimated.values()):
        weights = np.zeros(scores.shape)
        weights[variants, blocks] = inverse[number]
        delta = float(inverse[number] @ values)
        if not separable[number]:
            effect = Estimate()
        elif freedom < 1:
            effect = Estimate(delta=delta)
        else:
            standard_error = np.sqrt(residuals @ residuals / freedom * (inverse[number] @ inverse[number]))
            effect = estimate(delta, critical(len(estimated), freedom) * standard_error + 1e-12)
        terms.append(Term(factors=factors, estimate=effect, weights=weights))
    return terms
