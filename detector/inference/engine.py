"""What runs a network, be it PyTorch or ONNX Runtime."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from detector.config.card import ModelCard

State = list[Any]  # one video's KV cache. Only the engine that made it reads it.


class Engine(Protocol):
    runtime: str  # its name, for people
    card: ModelCard
    stride: int
    fixed: bool  # whether it takes no other `--imgsz`
    temporal: bool  # whether it has a frame memory

    def __call__(
        self,
        images: np.ndarray,
        conf: float,
        state: State | None = None,
        labels: Sequence[int] | None = None,
        max_det: int | None = None,
    ) -> tuple[np.ndarray, State]:
        """From uint8 RGB [batch, height, width, 3] to [batch, max_det, 6]: xyxy, score and class, best first.

        Rows under `conf` may have the score 0. A `state` of None starts a video, and any other is for a batch of one.
        `labels` are the only classes to give. `max_det` replaces the card's, as far as the engine can.
        """
