"""What a study found. `report.json` is a `Report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT = 1


@dataclass(frozen=True)
class VariantResult:
    """AP figures are fractions. None stands for what could not be measured."""

    name: str
    ap: list[float | None]  # one a seed
    mean_ap: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    pairs: int  # seeds at which both this and the baseline finished
    delta: float | None
    interval: tuple[float, float] | None
    verdict: str | None
    seeds_needed: int | None  # to show 0.5 AP
    unpaired_half_width: float | None  # of the interval that the same scores would give, were the runs not paired
    parameters: int
    gflops: float
    latency_ms: float | None
    runs: list[str]  # folders, relative to the study's


@dataclass(frozen=True)
class Failure:
    variant: str
    seed: int | None  # None: the variant's export
    message: str


@dataclass(frozen=True)
class Report:
    format: int
    study: str
    data: str
    out: Path
    seeds: int
    validation_images: int
    settings: dict[str, Any]
    variants: list[VariantResult]
    failures: list[Failure]
