"""Pool a study's data sets. Scores are [sets, variants, blocks], and otherwise as in `statistics`.

Each seed gives one value of an effect: its mean over the sets. The interval comes from the spread of those values. A
seed gives the same first weights on every set, so the sets' errors may go together. That spread covers this, and
unequal noise too, where a sum of the sets' variances would not.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from detector.ablation import factorial, statistics
from detector.ablation.analysis import FIGURES, Analysis
from detector.ablation.changes import Changes
from detector.ablation.results import Disagreement, Report, VariantResult
from detector.evaluation.floor import learnt_nothing
from detector.evaluation.intervals import Estimate
from detector.evaluation.reliance import Reliance
from detector.stored.studies import Result

T = TypeVar("T")


class Analysed(NamedTuple):
    """One data set."""

    report: Report
    analysis: Analysis
    changes: dict[str, Changes]  # by variant


class PooledAnalysis(Analysis):
    def __init__(self, analyses: Sequence[Analysis]) -> None:
        results = []
        for rows in zip(*(analysis.results for analysis in analyses), strict=True):
            results.append([_mean_result(by_set) for by_set in zip(*rows, strict=True)])
        groups = min(analysis.groups for analysis in analyses)  # the smallest set may make most of the images' noise
        super().__init__(analyses[0].planned, analyses[0].factors, groups, results)

    def terms(self, metric: str) -> tuple[list[factorial.Term], list[factorial.Term]]:
        """The runs' residual variance shrinks with more sets, but a factor's own variation by seed does not."""
        scores = self.scores(metric)
        is_whole = ~np.isnan(scores).any(0)  # by block
        signs = 2 * factorial.design(len(self.factors)).T - 1
        main = []
        for number, effect in enumerate(pooled_effects(scores, len(self.factors))):
            weights = np.outer(signs[number], is_whole) / (len(scores) / 2 * max(is_whole.sum(), 1))
            main.append(factorial.Term(factors=[(number,)], estimate=effect, weights=weights))
        _, interactions = super().terms(metric)
        return main, interactions


def pool(sets: dict[str, Analysed], out: Path) -> Report:
    reports = {name: analysed.report for name, analysed in sets.items()}
    analyses = [analysed.analysis for analysed in sets.values()]
    first = next(iter(sets.values()))
    analysis = PooledAnalysis(analyses)

    variants = []
    for row, (name, changes) in enumerate(first.changes.items()):
        by_set = [report.variants[row] for report in reports.values()]
        runs = [run for of_set in analyses for run in of_set.runs(name, out)]
        variant = _described(analysis.variant(name, None, changes, out), by_set)
        variants.append(replace(variant, runs=runs))
    effects, interactions = analysis.effects(list(first.changes.values()))
    for number, effect in enumerate(effects):
        change = _common(report.effects[number].change for report in reports.values())
        effects[number] = replace(effect, change=change or "")

    settings = {key: _common(report.settings[key] for report in reports.values()) for key in first.report.settings}
    pooled = replace(
        first.report,
        data=", ".join(sets),
        out=out,
        settings=settings,
        variants=variants,
        effects=effects,
        interactions=interactions,
        failures=[replace(failure, dataset=name) for name, report in reports.items() for failure in report.failures],
        validation_images=sum(report.validation_images for report in reports.values()),
        validation_groups=sum(report.validation_groups for report in reports.values()),
        training_images=sum(report.training_images for report in reports.values()),
        leak_share=max((row.leak_share for row in variants if row.leak_share is not None), default=None),
        renamed={},
        datasets=reports,
    )
    scores = np.array([of_set.scores("ap") for of_set in analyses])
    return replace(pooled, disagreements=_disagreements(pooled, scores))


def _mean_result(by_set: Sequence[Result | None]) -> Result | None:
    """None if the run failed on any set. A mean over the rest would rise or fall with how hard the missing set is."""
    results = [result for result in by_set if result]
    if len(results) < len(by_set):
        return None
    mean: Result = {"per_class": {}, "resampled": {}}
    for key in FIGURES:
        values = [result[key] for result in results]
        mean[key] = None if -1 in values else _mean(values)
    for metric in results[0]["resampled"]:
        mean["resampled"][metric] = np.mean([result["resampled"][metric] for result in results], axis=0)
    return mean


def _described(pooled: VariantResult, by_set: Sequence[VariantResult]) -> VariantResult:
    """Add what no score gives. Costs and changes differ between the sets, with their classes and their plans."""
    return replace(
        pooled,
        parameters=round(fmean(row.parameters for row in by_set)),
        deployed_parameters=round(fmean(row.deployed_parameters for row in by_set)),
        gflops=fmean(row.gflops for row in by_set),
        deployed_gflops=fmean(row.deployed_gflops for row in by_set),
        latency_ms=_mean([row.latency_ms for row in by_set]),
        latency_high_ms=_mean([row.latency_high_ms for row in by_set]),
        late_gain=_mean([row.late_gain for row in by_set]),
        added=_union(row.added for row in by_set),
        removed=_union(row.removed for row in by_set),
        changed=_union(row.changed for row in by_set),
        refitted=_union(row.refitted for row in by_set),
        change=_common(row.change for row in by_set) or "",
        reliance=_mean_reliance([row.reliance for row in by_set]),
    )


def _mean_reliance(by_set: Sequence[list[Reliance]]) -> list[Reliance]:
    """Nothing, unless every set measured the same layers."""
    if not _common([row.layer for row in rows] for rows in by_set):
        return []
    means = []
    for rows in zip(*by_set, strict=True):
        latency = _mean([row.latency_ms for row in rows])
        means.append(Reliance(layer=rows[0].layer, ap_lost=fmean(row.ap_lost for row in rows), latency_ms=latency))
    return means


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None


def _union(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(chain(*lists)))


def _common(values: Iterable[T]) -> T | None:
    first, *others = values
    return first if all(other == first for other in others) else None


def _disagreements(report: Report, scores: np.ndarray) -> list[Disagreement]:
    names = list(report.datasets)
    disagreements = []
    for number, higher, lower in differing_effects(scores, len(report.effects)):
        if not learnt_nothing(np.nan_to_num(scores[[higher, lower]]).flat):
            name = report.compared[number].name
            disagreements.append(Disagreement(name=name, higher_on=names[higher], lower_on=names[lower]))
    return disagreements


def pooled_effects(mean_scores: np.ndarray, factors: int) -> list[Estimate]:
    """Of the factors, or else of the variants. `mean_scores` are [variants, blocks]."""
    return statistics.compare_with_zero(_effects_by_block(mean_scores, factors))


def _effects_by_block(scores: np.ndarray, factors: int) -> np.ndarray:
    """[effects, blocks], from one set's scores."""
    if not factors:
        return scores[1:] - scores[0]
    return np.array([scores[is_on].mean(0) - scores[~is_on].mean(0) for is_on in factorial.design(factors).T])


def differing_effects(scores: np.ndarray, factors: int) -> list[tuple[int, int, int]]:
    """An effect's number, a set, and a set on which that effect is clearly lower.

    Every effect is tested on every two sets, at 5% for all those tests together. Two sets also differ where the verdict
    is "better" on one and "worse" on the other, which chance hardly ever brings about.
    """
    effects = [_effects_by_block(of_set, factors) for of_set in scores]
    tests = list(product(range(len(effects[0])), combinations(range(len(scores)), 2)))
    if not tests:
        return []
    gaps = np.array([effects[first][number] - effects[second][number] for number, (first, second) in tests])
    verdicts = [_own_verdicts(of_set, factors) for of_set in scores]
    found = []
    for (number, (first, second)), gap in zip(tests, statistics.compare_with_zero(gaps), strict=True):
        both = verdicts[first][number], verdicts[second][number]
        if gap.verdict == "better" or both == ("better", "worse"):
            found.append((number, first, second))
        elif gap.verdict == "worse" or both == ("worse", "better"):
            found.append((number, second, first))
    return found


def _own_verdicts(scores: np.ndarray, factors: int) -> list[str | None]:
    """As one set's report gives them."""
    if not factors:
        return [difference.verdict for difference in statistics.compare(scores)]
    main, _ = factorial.analyse(scores, factors)
    return [term.estimate.verdict for term in main]
