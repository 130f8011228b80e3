"""What an ONNX file says about itself."""

import json
from collections.abc import Sequence

import onnx

from detector import __version__
from detector.config.settings import ExportSettings
from detector.preprocess.letterbox import GREY
from detector.stored.checkpoint import Checkpoint
from detector.stored.migrations.models import ONNX


def describe(
    graph: onnx.ModelProto,
    checkpoint: Checkpoint,
    size: tuple[int, int],
    stride: int,
    settings: ExportSettings,
    reshapable_levels: Sequence[int] | None,
) -> None:
    top = 255 if settings.uint8 else 1
    card = checkpoint.card.model_copy(update={"imgsz": size})
    ours = card.model_dump(mode="json") | {
        "stride": stride,
        "dynamic": settings.dynamic,
        "raw": settings.raw,
        "reshapable_levels": reshapable_levels,
        "precision": settings.precision,
        "preprocessing": {
            "channels": "RGB",
            "range": [0, top],
            "resize": "bilinear",
            "letterbox": "centre",
            "pad": GREY,
        },
    }
    # Ultralytics' client reads these, as Python literals.
    theirs = {
        "task": "detect",
        "stride": stride,
        "batch": 1,
        "channels": 3,
        "imgsz": list(size),
        "names": {index: category.name for index, category in enumerate(checkpoint.classes)},
        "end2end": not settings.raw,
        "args": {"batch": 1, "dynamic": settings.dynamic, "nms": False},
    }
    graph.producer_name, graph.producer_version = "detector", __version__
    onnx.helper.set_model_props(
        graph, {key: str(value) for key, value in theirs.items()} | {"detector": json.dumps(ONNX.stamp(ours))}
    )
