"""Scored images that a model has in effect trained on."""

from collections.abc import Sequence

import numpy as np

from detector.data.records import Images
from detector.data.splitting.lineage import seen


def leaking(scored: Images, training: Images | None = None, trained_on: Sequence[str] = ()) -> np.ndarray:
    """For each scored image, whether it or a near copy is in `training`, or was trained on by the weights."""
    shared = np.isin(scored.digests, [] if training is None else training.digests)
    return shared | seen(scored, trained_on)


def describe_leak(share: float) -> str:
    return f"{share:.1%} of the scored images, or near copies of them, were trained on, which flatters the scores."
