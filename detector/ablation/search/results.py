"""What a search found. `search.json` is a `Searched`. AP figures are fractions."""

from dataclasses import dataclass, field
from pathlib import Path

from detector.ablation.results import Failure
from detector.runtime.display import Displayed


@dataclass(frozen=True)
class CandidateResult:
    node: str
    kind: str
    latency_ratio: float | None  # with this block alone, estimated from the block's own time
    dropped: str | None = None  # why it was never trained
    runs: int = 0  # that carried it
    effect: float | None = None  # as the screening estimated it. It is noisy, and the best ones are flattered.
    latency_range: tuple[float, float] | None = None  # the spread of `latency_ratio`


@dataclass(frozen=True)
class Searched(Displayed):
    format: int
    model: Path  # the YAML of the network to use
    weights: Path
    attention: dict[str, str]  # its kinds by node; empty where nothing was shown to help
    latency_ratio: float  # of that network to the one with no attention
    delta: float | None  # these three are of `winner` against no attention, from the confirming runs alone
    interval: tuple[float, float] | None
    verdict: str | None
    runs: int
    winner: dict[str, str]  # the best placement of the screening, whether it was confirmed or not
    winner_latency_ratio: float | None
    interval_with_images: tuple[float, float] | None
    ap: float | None  # of the returned network, as the mean over the confirming runs
    baseline_ap: float | None
    baseline_latency_ms: float
    budget: float  # as a ratio
    seeds: int  # of the confirmation
    data: str
    epochs: int
    screen_epochs: int
    candidates: list[CandidateResult]
    page: Path
    leak_share: float | None = None
    failures: list[Failure] = field(default_factory=list)
    winner_latency_range: tuple[float, float] | None = None  # the spread of `winner_latency_ratio`
    baseline_latency_high_ms: float | None = None  # where the spread of `baseline_latency_ms` ends
    winner_ap: float | None = None  # the mean over its confirming runs
    best_screening_ap: float | None = None  # of any screening run
