"""From the runs' stored results to a report's variants and effects."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from detector.ablation import factorial, statistics
from detector.ablation.changes import Changes
from detector.ablation.jobs import Result, stored_scores
from detector.ablation.plan import Planned
from detector.ablation.results import Effect, Spread, VariantResult
from detector.ablation.statistics import Estimate
from detector.evaluation.resampling import RESAMPLINGS
from detector.model.summary import Summary

METRICS = "ap", "ap50", "ap75", "precision", "recall"


class Analysis:
    def __init__(self, planned: dict[str, Planned], factors: list[str], groups: int) -> None:
        """`groups` is the number of images, or of videos, that are resampled."""
        self.planned, self.factors, self.groups = planned, factors, groups
        self.results = [[stored_scores(job) or {} for job in own.jobs] for own in planned.values()]
        self.scores = {
            key: np.array([[r.get(key, np.nan) for r in row] for row in self.results]) for key in METRICS[:2]
        }

    def effects(self) -> tuple[list[Effect], list[Effect]]:
        """The main effects, and the interactions that stand out."""
        if not self.factors:
            return [], []
        (main, pairs), (main50, _) = (factorial.analyse(own, len(self.factors)) for own in self.scores.values())

        def effect(term: factorial.Term, in_ap50: factorial.Term | None) -> Effect:
            name = ", or ".join(" with ".join(self.factors[number] for number in own) for own in term.factors)
            found = self._with_images("ap", term.estimate, term.weights)
            ap50 = self._with_images("ap50", in_ap50.estimate, in_ap50.weights) if in_ap50 else Estimate()
            return Effect(name, **asdict(found), ap50_difference=ap50)

        return [*map(effect, main, main50)], [effect(term, None) for term in pairs]

    def variant(self, row: int, cost: Summary, latency: float | None, changes: Changes, out: Path) -> VariantResult:
        (name, own), results = [*self.planned.items()][row], self.results[row]
        by_seed = self.scores["ap"][row].reshape(own.jobs[-1].seed + 1, -1).mean(1).tolist()
        metrics = _spreads({key: found[key] for key in METRICS if key in found} for found in results)
        sizes = _spreads({key: found[key] for key in found if key.startswith("ap_")} for found in results)
        means = [(metrics | sizes).get(key) for key in ("ap", "ap_small", "ap_medium", "ap_large")]
        fields: dict[str, Any] = {
            **self._paired(row), "ap50_difference": self._difference("ap50", row),
            "parameters": cost.parameters, "gflops": cost.gflops, "latency_ms": latency,
            "deployed_parameters": cost.deployed_parameters, "deployed_gflops": cost.gflops,
            "runs": [job.folder.path.relative_to(out).as_posix() for job in own.jobs],
            "metrics": metrics, "per_class": _spreads(found.get("per_class", {}) for found in results),
            "added": changes.added, "removed": changes.removed, "changed": changes.changed,
        }  # fmt: skip
        ap = [None if np.isnan(value) else value for value in by_seed]
        mean_ap, small, medium, large = (spread.mean if spread else None for spread in means)
        return VariantResult(name, ap, mean_ap, small, medium, large, **fields)

    def _paired(self, row: int) -> dict[str, Any]:
        found, comparisons, both = self._difference("ap", row), len(self.planned) - 1, self.scores["ap"][[0, row]]
        both, needed, unpaired = both[:, ~np.isnan(both).any(0)], None, None
        if row and found.interval:
            unpaired = statistics.unpaired_half_width(both, comparisons)
            folds = max(job.fold for job in [*self.planned.values()][row].jobs) + 1
            if found.verdict == "unclear" and (spread := np.diff(both, axis=0).std(ddof=1)):
                needed = statistics.seeds_needed(spread / folds**0.5, comparisons)
        return asdict(found) | {"pairs": both.shape[1], "seeds_needed": needed, "unpaired_half_width": unpaired}

    def _difference(self, metric: str, row: int) -> Estimate:
        scores = self.scores[metric]
        both = ~np.isnan(scores[[0, row]]).any(0)
        if row == 0:
            return Estimate(0.0, (0.0, 0.0) if both.sum() > 1 else None, "baseline")
        found = statistics.compare(scores)[row - 1]
        if self.factors or found.interval is None:  # a factorial study spends its coverage on the effects
            return Estimate(found.delta)
        weights = np.zeros(scores.shape)
        weights[0], weights[row] = -1 * both / both.sum(), both / both.sum()
        return self._with_images(metric, found, weights)

    def _with_images(self, metric: str, found: Estimate, weights: np.ndarray) -> Estimate:
        total = np.zeros(RESAMPLINGS)
        for row, block in np.argwhere(weights).tolist():
            if "resampled" not in self.results[row][block]:
                return found
            total += weights[row, block] * np.array(self.results[row][block]["resampled"][metric])
        return statistics.with_images(found, total, len(self.factors) or len(self.planned) - 1, self.groups)


def _spreads(runs: Iterable[Result]) -> dict[str, Spread]:
    """-1 stands where a run had no object to score."""
    values: dict[str, list[float]] = {}
    for key, value in (pair for run in runs for pair in run.items()):
        if value >= 0:
            values.setdefault(key, []).append(value)
    return {key: Spread(fmean(own), stdev(own) if len(own) > 1 else None) for key, own in values.items()}
