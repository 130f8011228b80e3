"""Scores that are too low to compare."""

from collections.abc import Iterable

FLOOR_AP = 0.01


def learnt_nothing(aps: Iterable[float | None]) -> bool:
    """Whether every score is about 0. Their differences are then tiny whatever a change is worth, so no verdict holds.

    None stands for a run that failed.
    """
    scores = [ap for ap in aps if ap is not None]
    return bool(scores) and max(scores) < FLOOR_AP
