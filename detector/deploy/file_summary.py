"""What one of our ONNX files holds, and how long it takes. It needs no PyTorch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from detector.config.settings import as_pair
from detector.deploy.latency import time_files
from detector.inference.onnx_engine import OnnxEngine, read_header
from detector.inference.onnx_network import cut_postprocessing, find_levels
from detector.inference.pipeline import Pipeline
from detector.runtime.display import Displayed

_ROUNDS = 100
_SECONDS = 2.0


@dataclass(frozen=True)
class FileSummary(Displayed):
    file: Path
    bytes: int
    precision: str
    layout: str
    opset: int
    imgsz: tuple[int, int]  # that it was timed at
    inputs: dict[str, str]  # each one's type and shape, by name
    outputs: dict[str, str]
    operators: list[str]
    parameters: int | None  # of the network, as it is deployed; None if another tool has rewritten the file
    thresholds: dict[str, float]  # of every class, in the order of their indices
    options: dict[str, Any]  # of pre- and post-processing
    scores: dict[str, Any]  # if it was exported with --data
    latency_ms: float | None  # the fastest round of the whole file, in ONNX Runtime on the CPU


def summarise_file(file: Path, imgsz: tuple[int, int] | int | None, is_timed: bool, threads: int | None) -> FileSummary:
    # Opened as for `predict`, so that a damaged file or a wrong size is refused in the same words.
    engine = OnnxEngine(file, "cpu", threads, rect=False)
    size = Pipeline(engine, as_pair(imgsz, engine.card.imgsz)).imgsz
    model = onnx.load(file)
    header = read_header({entry.key: entry.value for entry in model.metadata_props}, file)
    names = [category.name for category in header.classes]
    return FileSummary(
        file=file,
        bytes=file.stat().st_size,
        precision=header.precision,
        layout=header.layout,
        opset=next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")),
        imgsz=size,
        inputs={value.name: _type_and_shape(value) for value in model.graph.input},
        outputs={value.name: _type_and_shape(value) for value in model.graph.output},
        operators=sorted({node.op_type for node in model.graph.node}),
        parameters=_count_parameters(model),
        thresholds=dict(zip(names, header.thresholds.of(header.classes), strict=True)),
        options=header.options,
        scores=header.scores,
        latency_ms=time_files([file], size, _ROUNDS, threads, _SECONDS)[0].ms if is_timed else None,
    )


def _type_and_shape(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    axes = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
    return f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} [{axes}]"


def _count_parameters(model: onnx.ModelProto) -> int | None:
    """The constants of the network, without its shapes and indices."""
    levels = find_levels(model)
    if not levels:
        return None
    network = onnx.ModelProto(graph=model.graph)
    cut_postprocessing(network, levels)
    used = {name for node in network.graph.node for name in node.input}
    constants = [tensor for tensor in model.graph.initializer if tensor.name in used]
    return sum(math.prod(tensor.dims) for tensor in constants if tensor.data_type != onnx.TensorProto.INT64)
