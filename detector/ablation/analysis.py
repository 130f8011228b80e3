"""From the runs' stored results to a report's variants and effects."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from detector.ablation import factorial, statistics
from detector.ablation.changes import Changes, common_changes
from detector.ablation.jobs import stored_scores
from detector.ablation.plan import Planned
from detector.ablation.results import Effect, Spread, VariantResult
from detector.evaluation.floor import learnt_nothing
from detector.evaluation.intervals import Estimate
from detector.evaluation.resampling import RESAMPLINGS
from detector.model.summary import summarise
from detector.runtime.timing import Timing
from detector.stored.studies import Result

METRICS = "ap", "ap50", "ap75", "precision", "recall"
FIGURES = *METRICS, "ap_small", "ap_medium", "ap_large", "leak_share"

Results = list[list[Result | None]]  # by variant and block, with None for a run that failed


class Analysis:
    def __init__(
        self, planned: dict[str, Planned], factors: list[str], groups: int, results: Results | None = None
    ) -> None:
        """`groups` is the number of images, or of videos, that are resampled. `results` replace the stored ones."""
        self.planned = planned
        self.factors = factors
        self.groups = groups
        self.comparisons = len(factors) or len(planned) - 1
        self.results = results or [[stored_scores(job) for job in variant.jobs] for variant in planned.values()]

    def scores(self, metric: str) -> np.ndarray:
        """[variants, blocks], with NaN for a run that failed."""
        return np.array([[result[metric] if result else np.nan for result in row] for row in self.results])

    def mean(self, metric: str, name: str) -> float | None:
        """Over one variant's finished runs."""
        results = self.results[list(self.planned).index(name)]
        spread = _spreads({metric: result[metric]} for result in results if result).get(metric)
        return spread.mean if spread else None

    def effects(self, changes: list[Changes]) -> tuple[list[Effect], list[Effect]]:
        """The main effects, and the interactions that stand out. `changes` are by variant."""
        if not self.factors:
            return [], []
        main, interactions = self.terms("ap")
        main_in_ap50, _ = self.terms("ap50")
        effects = []
        for term, in_ap50, is_on in zip(main, main_in_ap50, factorial.design(len(self.factors)).T, strict=True):
            change = common_changes(list(compress(changes, is_on))).in_words()
            effects.append(replace(self._effect(term, in_ap50), change=change))
        standing_out = [self._effect(term, None) for term in interactions]
        return effects, [interaction for interaction in standing_out if interaction.verdict]

    def terms(self, metric: str) -> tuple[list[factorial.Term], list[factorial.Term]]:
        return factorial.analyse(self.scores(metric), len(self.factors))

    def _effect(self, term: factorial.Term, in_ap50: factorial.Term | None) -> Effect:
        names = [" with ".join(self.factors[number] for number in numbers) for numbers in term.factors]
        difference = self._with_images("ap", term.estimate, term.weights)
        return Effect(
            name=", or ".join(names),
            delta=difference.delta,
            interval=difference.interval,
            verdict=difference.verdict,
            interval_with_images=difference.interval_with_images,
            ap50_difference=self._with_images("ap50", in_ap50.estimate, in_ap50.weights) if in_ap50 else Estimate(),
        )

    def variant(self, name: str, timing: Timing | None, changes: Changes, out: Path) -> VariantResult:
        row = list(self.planned).index(name)
        setup = self.planned[name].setup
        jobs = self.planned[name].jobs
        finished = [result for result in self.results[row] if result]
        folds = jobs[-1].fold + 1
        by_seed = self.scores("ap")[row].reshape(-1, folds).mean(1).tolist()
        spreads = _spreads({key: result[key] for key in FIGURES} for result in finished)
        means = {key: spread.mean for key, spread in spreads.items()}

        difference = self.difference("ap", row)
        pairs = self._pairs(row)
        has_interval = row > 0 and difference.interval is not None
        cost = summarise(setup.model, setup.card.imgsz)
        return VariantResult(
            name=name,
            ap=[None if math.isnan(ap) else ap for ap in by_seed],
            mean_ap=means.get("ap"),
            ap_small=means.get("ap_small"),
            ap_medium=means.get("ap_medium"),
            ap_large=means.get("ap_large"),
            pairs=pairs.shape[1],
            delta=difference.delta,
            interval=difference.interval,
            verdict=difference.verdict,
            seeds_needed=self._seeds_needed(row, folds) if difference.verdict == "unclear" else None,
            unpaired_half_width=statistics.unpaired_half_width(pairs, self.comparisons) if has_interval else None,
            parameters=cost.parameters,
            gflops=cost.gflops,
            latency_ms=timing.ms if timing else None,
            runs=self.runs(name, out),
            interval_with_images=difference.interval_with_images,
            ap50_difference=self.difference("ap50", row),
            metrics={key: spreads[key] for key in METRICS if key in spreads},
            per_class=_spreads(result["per_class"] for result in finished),
            deployed_parameters=cost.deployed_parameters,
            deployed_gflops=cost.gflops,
            added=[str(part) for part in changes.added],
            removed=[str(part) for part in changes.removed],
            changed=changes.changed,
            refitted=changes.refitted,
            leak_share=means.get("leak_share"),
            latency_high_ms=timing.high if timing else None,
            change=changes.in_words(),
            late_gain=_late_gain(self.planned[name]),
        )

    def runs(self, name: str, out: Path) -> list[str]:
        """One variant's folders, relative to the report's."""
        return [Path(os.path.relpath(job.folder.path, out)).as_posix() for job in self.planned[name].jobs]

    def _pairs(self, row: int) -> np.ndarray:
        """[2, pairs]: the AP of the baseline and of a variant, where both finished."""
        both = self.scores("ap")[[0, row]]
        return both[:, ~np.isnan(both).any(0)]

    def _seeds_needed(self, row: int, folds: int) -> int | None:
        """By the variance that the interval uses. A variant's own may be small by chance, and promise too much."""
        variances = statistics.pooled_variances(self.scores("ap"))
        variance = variances.get(row - 1)
        return statistics.seeds_needed(math.sqrt(variance / folds), len(variances)) if variance else None

    def difference(self, metric: str, row: int) -> Estimate:
        """Of one variant from the baseline."""
        scores = self.scores(metric)
        paired = ~np.isnan(scores[[0, row]]).any(0)
        if row == 0:
            return Estimate(delta=0.0, interval=(0.0, 0.0) if paired.sum() > 1 else None, verdict="baseline")
        difference = statistics.compare(scores)[row - 1]
        if self.factors or difference.interval is None:  # a factorial study spends its coverage on the effects
            return Estimate(delta=difference.delta)
        weights = np.zeros(scores.shape)
        weights[row] = paired / paired.sum()
        weights[0] = -weights[row]
        return self._with_images(metric, difference, weights)

    def _with_images(self, metric: str, difference: Estimate, weights: np.ndarray) -> Estimate:
        if learnt_nothing(self.scores("ap")[weights != 0]):
            difference = replace(difference, verdict=None)
        resampled = np.zeros(RESAMPLINGS)
        for row, block in np.argwhere(weights).tolist():
            result = self.results[row][block]
            assert result is not None
            resampled += weights[row, block] * np.array(result["resampled"][metric])
        return statistics.with_images(difference, resampled, self.comparisons, self.groups)


def _late_gain(variant: Planned) -> float | None:
    curves = [[row["ap"] for row in job.folder.read_history() if "ap" in row] for job in variant.jobs]
    gains = [curve[-1] - curve[-2] for curve in curves if len(curve) > 1]
    return fmean(gains) if gains else None


def _spreads(runs: Iterable[Mapping[str, float | None]]) -> dict[str, Spread]:
    """-1 stands where a run had no object to score."""
    by_key = defaultdict(list)
    for run in runs:
        for key, value in run.items():
            if value is not None and value >= 0:
                by_key[key].append(value)
    return {
        key: Spread(mean=fmean(values), sd=stdev(values) if len(values) > 1 else None) for key, values in by_key.items()
    }
