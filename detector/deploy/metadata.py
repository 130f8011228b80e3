"""What an ONNX file says about itself, to us and to other clients."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from detector import __version__
from detector.config.card import ModelCard
from detector.config.export_settings import ExportSettings
from detector.data.splitting.lineage import as_reference
from detector.inference.onnx_engine import HEADER_KEY, OnnxHeader, read_header
from detector.preprocess.letterbox import GREY
from detector.stored.migrations.models import ONNX

# Ultralytics' client would take the outputs of these layouts for its own, and give wrong boxes without a word. It reads
# `batch` as a number, so it stops at this text and shows it.
_REFUSALS = {
    "raw": "Ultralytics cannot read a --raw file. Export it again without --raw.",
    "split": "Ultralytics cannot read this layout. Export the file again with --layout yolov8.",
}


def make_header(card: ModelCard, stride: int, settings: ExportSettings) -> OnnxHeader:
    preprocessing = {
        "channels": "RGB",
        "range": [0, 255 if settings.uint8 else 1],
        "resize": "bilinear",
        "letterbox": "centre",
        "pad": GREY,
    }
    return OnnxHeader(
        **dict(card),
        stride=stride,
        dynamic=settings.dynamic,
        layout=settings.layout,
        raw=settings.layout != "detections",
        opset=settings.opset,
        precision=settings.precision,
        symmetric=settings.symmetric,
        preprocessing=preprocessing,
    )


def describe(model: onnx.ModelProto, header: OnnxHeader) -> None:
    # Ultralytics' client reads these, as Python literals.
    literals = {
        "task": "detect",
        "stride": header.stride,
        "batch": _REFUSALS.get(header.layout, 1),
        "channels": 3,
        "imgsz": list(header.imgsz),
        "names": {label: category.name for label, category in enumerate(header.classes)},
        "end2end": not header.raw,
        "args": {"batch": 1, "dynamic": header.dynamic, "nms": False},
    }
    metadata = {key: str(value) for key, value in literals.items()}
    # The file will be shipped, and hashes would let anyone test whether a picture was trained on.
    shipped = header.model_copy(update={"trained_on": as_reference(header.trained_on)})
    metadata[HEADER_KEY] = json.dumps(ONNX.stamp(shipped.model_dump(mode="json")))
    onnx.helper.set_model_props(model, metadata)
    model.producer_name = "detector"
    model.producer_version = __version__


def with_header(content: bytes, changes: Mapping[str, Any]) -> bytes:
    """The same file, with fields of its header replaced."""
    model = onnx.load_from_string(content)
    header = read_header({entry.key: entry.value for entry in model.metadata_props}, Path())
    describe(model, header.model_copy(update=changes))
    return model.SerializeToString()


def read_metadata(content: bytes) -> dict[str, str]:
    """Nothing, if this is no ONNX model."""
    try:
        return {entry.key: entry.value for entry in onnx.load_from_string(content).metadata_props}
    except Exception:  # protobuf's, which is no direct dependency
        return {}
