"""What a study found. `report.json` is a `Report`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detector.evaluation.intervals import Estimate
from detector.evaluation.reliance import Reliance
from detector.runtime.display import Displayed
from detector.runtime.timing import Timing


@dataclass(frozen=True)
class Spread:
    """Over a variant's runs."""

    mean: float
    sd: float | None


@dataclass(frozen=True)
class VariantResult:
    """AP figures are fractions. None stands for what could not be measured."""

    name: str
    ap: list[float | None]  # one a seed: the mean over its folds
    mean_ap: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    pairs: int  # seeds, times folds, at which both this and the baseline finished
    delta: float | None
    interval: tuple[float, float] | None  # a factorial study has intervals for its `effects` only
    verdict: str | None  # None with too few runs, or where this and the baseline both score about 0
    seeds_needed: int | None  # to show 0.5 AP
    unpaired_half_width: float | None  # of the interval that the same scores would give, were the runs not paired
    parameters: int  # of the training graph
    gflops: float
    latency_ms: float | None  # the fastest round
    runs: list[str]  # folders, relative to the study's
    interval_with_images: tuple[float, float] | None = None
    ap50_difference: Estimate = field(default_factory=Estimate)
    metrics: dict[str, Spread] = field(default_factory=dict)  # ap, ap50, ap75, and precision and recall at the best F1
    per_class: dict[str, Spread] = field(default_factory=dict)  # of AP
    deployed_parameters: int = 0
    deployed_gflops: float = 0
    added: list[str] = field(default_factory=list)  # these three are against the baseline
    removed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    code_known: bool = True  # whether its runs can be continued
    refitted: list[str] = field(default_factory=list)  # the automatic settings that differ, as a result of the changes
    leak_share: float | None = None  # of the scored images, those that its runs, their weights or a teacher trained on
    latency_high_ms: float | None = None  # where the spread of `latency_ms` ends
    change: str = ""  # in words, such as "turning mosaic off"; empty where a few words cannot say it
    late_gain: float | None = None  # the mean rise in AP between its runs' last two validations
    reliance: list[Reliance] = field(default_factory=list)  # of its first run, on each attention layer

    @property
    def timing(self) -> Timing | None:
        if self.latency_ms is None or self.latency_high_ms is None:
            return None
        return Timing(ms=self.latency_ms, high=self.latency_high_ms)


@dataclass(frozen=True)
class Effect:
    """Of one factor: the mean AP with it on, less the mean with it off. Or an interaction of two."""

    name: str
    delta: float | None
    interval: tuple[float, float] | None
    verdict: str | None
    interval_with_images: tuple[float, float] | None
    ap50_difference: Estimate
    change: str = ""  # as a variant's


@dataclass(frozen=True)
class Failure:
    variant: str
    seed: int | None  # None: the variant's export
    message: str
    dataset: str | None = None  # in a pooled report


@dataclass(frozen=True)
class Disagreement:
    """Two data sets on which a variant's or a factor's effect differs by more than the noise between seeds."""

    name: str  # of the variant or the factor
    higher_on: str
    lower_on: str


@dataclass(frozen=True)
class Report(Displayed):
    """With `datasets`, it is pooled: its scores and costs are means over those, and its counts of images are sums."""

    format: int
    study: str
    data: str
    out: Path
    seeds: int
    validation_images: int
    settings: dict[str, Any]
    variants: list[VariantResult]
    failures: list[Failure]
    effects: list[Effect] = field(default_factory=list)
    interactions: list[Effect] = field(default_factory=list)  # only those that stand out from the noise
    split: str = "val"
    folds: int = 1
    validation_groups: int = 0  # the images, or whole videos, that are resampled
    earlier_seeds: list[int] = field(default_factory=list)  # fewer seeds, with which this folder was reported before
    leak_share: float | None = None  # the largest of the variants'
    earlier_runs: dict[str, list[float]] = field(default_factory=dict)  # the AP of the folder's other runs, by path
    training_images: int = 0  # of the first fold
    renamed: dict[str, str] = field(default_factory=dict)  # the files whose usual name a user's file has
    notes: list[str] = field(default_factory=list)  # to show with the findings
    datasets: dict[str, "Report"] = field(default_factory=dict)  # each one's own report, by name
    disagreements: list[Disagreement] = field(default_factory=list)

    @property
    def compared(self) -> Sequence[Effect | VariantResult]:
        """What the study gives verdicts on."""
        return self.effects or self.variants[1:]

    def compared_by_set(self, number: int) -> dict[str, Effect | VariantResult]:
        """One row of `compared`, as each data set has it."""
        return {name: report.compared[number] for name, report in self.datasets.items()}

    @property
    def page(self) -> Path:
        return self.out / self.renamed.get("report.html", "report.html")
