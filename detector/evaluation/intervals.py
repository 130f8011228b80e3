"""A difference in a score, with its 95% interval."""

from dataclasses import dataclass

from scipy import special

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """A difference in a score. 95% of the time, all the intervals of one study cover the truth."""

    delta: float | None = None
    interval: tuple[float, float] | None = None  # over seeds, on these validation images
    verdict: str | None = None  # better, worse or unclear, by `interval`
    interval_with_images: tuple[float, float] | None = None  # over seeds and over the choice of validation images


def estimate(delta: float, half_width: float) -> Estimate:
    low = float(delta - half_width)
    high = float(delta + half_width)
    verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return Estimate(delta=float(delta), interval=(low, high), verdict=verdict)


def critical(comparisons: int, freedom: float) -> float:
    """Student's, with Bonferroni's correction."""
    return float(special.stdtrit(freedom, 1 - ALPHA / comparisons / 2))
