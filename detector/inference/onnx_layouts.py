"""The outputs of each layout of ONNX file."""

from collections.abc import Sequence

import numpy as np

from detector.config.export_settings import Layout

OUTPUT = "output0"
SPLIT_BOXES = "boxes"
SPLIT_SCORES = "scores"


def output_count(layout: Layout) -> int:
    """The states of a frame memory come after these."""
    return 2 if layout == "split" else 1


def as_anchors(outputs: Sequence[np.ndarray], layout: Layout) -> np.ndarray:
    """From the outputs of a file that gives every anchor to [batch, anchors, 4 + classes] rows of xyxy and scores."""
    if layout == "split":
        return np.concatenate(outputs, axis=1).mT
    (output,) = outputs
    if layout == "yolov8":
        centres, sizes, scores = np.split(output, [2, 4], axis=1)
        return np.concatenate([centres - sizes / 2, centres + sizes / 2, scores], axis=1).mT
    return output
