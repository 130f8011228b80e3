"""What runs a network, be it PyTorch or ONNX Runtime."""

from typing import Any, Protocol

import numpy as np

from detector.config.card import ModelCard

State = list[Any]  # one video's KV cache. Only the engine that made it reads it.


class Engine(Protocol):
    card: ModelCard
    stride: int
    fixed: bool  # whether it takes no other `--imgsz`
    temporal: bool  # whether it has a frame memory

    def __call__(self, images: np.ndarray, conf: float, state: State | None = None) -> tuple[np.ndarray, State]:
        """From uint8 RGB [batch, height, width, 3] to [batch, rows, 6]: xyxy, score and class, best first.

        Rows under `conf` may be left out. A `state` of None starts a video, and any other is for a batch of one.
        """
