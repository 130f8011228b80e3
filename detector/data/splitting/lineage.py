"""Which images weights and their ancestors trained on: the text in `ModelCard.trained_on`."""

import base64
from collections.abc import Sequence

import numpy as np

from detector.data.records import Images


def remember(earlier: str, images: Images) -> str:
    """`earlier` is what the starting weights remember, or empty."""
    return base64.b64encode(np.union1d(_decode(earlier), images.digests).tobytes()).decode()


def merged(*trained_on: str) -> str:
    """What several weights remember between them."""
    return base64.b64encode(np.unique(np.concatenate([_decode(text) for text in ("", *trained_on)])).tobytes()).decode()


def seen(images: Images, trained_on: Sequence[str]) -> np.ndarray:
    """For each image, whether any of these weights trained on it, or on a near copy of it."""
    return np.isin(images.digests, np.concatenate([_decode(text) for text in ("", *trained_on)]))


def _decode(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), np.uint64)
