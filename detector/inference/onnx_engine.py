"""Run one of our ONNX files in ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from detector.errors import UserError, check_format
from detector.ops.boxes import MAX_DETECTIONS
from detector.ops.categories import Category

FORMAT = 1
INPUT, OUTPUT = "images", "output0"


def open_session(model: Path | bytes, providers: list[Any] | None = None, spin: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    if not spin:  # threads that busy-wait after a run would slow whichever session is timed next
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=providers or ["CPUExecutionProvider"])


def as_input(images: np.ndarray) -> np.ndarray:
    """From uint8 [batch, height, width, 3] to the file's input."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / 255


def best_rows(cells: np.ndarray) -> np.ndarray:
    """The top-k that a `--raw` file leaves out: from one image's [cells, 4 + classes] to [up to 300, 6]."""
    scores = cells[:, 4:].ravel()
    count = min(MAX_DETECTIONS, len(scores))
    best = np.argpartition(-scores, count - 1)[:count]
    best = best[np.lexsort((best, -scores[best]))]
    cell, label = np.divmod(best, cells.shape[1] - 4)
    return np.column_stack([cells[cell, :4], scores[best], label])


class OnnxEngine:
    max_det = MAX_DETECTIONS

    def __init__(self, path: Path, device: str = "auto") -> None:
        providers: list[Any] = ["CPUExecutionProvider"]
        number = "0" if device in ("auto", "cuda") else device.removeprefix("cuda:")
        if number.isdecimal() and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(number)}))
        elif device not in ("auto", "cpu"):
            raise UserError(f"--device {device}: this ONNX Runtime cannot use it. Use cpu, or install onnxruntime-gpu.")
        try:
            self.session = open_session(path, providers, spin=False)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise UserError(f"{path} is cut off, or is not an ONNX model. Export it again. ({error})") from None
        metadata = self.session.get_modelmeta().custom_metadata_map
        if "detector" not in metadata:
            raise UserError(f"{path} was not written by `detector export`, so its classes are unknown. Export it here.")
        header = json.loads(metadata["detector"])
        check_format(header.get("format"), FORMAT, path)
        self.classes = [Category(*pair) for pair in header["classes"]]
        self.size: tuple[int, int] = tuple(header["imgsz"])
        self.stride: int = header["stride"]
        self.fixed: bool = not header["dynamic"]
        self.raw: bool = header["raw"]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        parts = np.split(images, len(images)) if self.fixed else [images]
        outputs = np.concatenate([self.session.run([OUTPUT], {INPUT: as_input(part)})[0] for part in parts])
        return np.stack([best_rows(cells) for cells in outputs]) if self.raw else outputs
