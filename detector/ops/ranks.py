"""Number the rows within each of their groups."""

import numpy as np


def ranks(groups: np.ndarray, scores: np.ndarray | None = None) -> np.ndarray:
    """Each row's place within its group, from 0 for the best score. Without scores, the rows keep their order."""
    order = np.lexsort((groups,) if scores is None else (-scores, groups))
    ordered = groups[order]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return places
