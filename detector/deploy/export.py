"""Write weights as an ONNX file, which takes its name only once it has passed the check."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from detector.config.export_settings import ExportSettings
from detector.config.settings import as_pair
from detector.data.records import Split
from detector.deploy import onnx_graph
from detector.deploy.assembly import take_uint8, with_outputs
from detector.deploy.budget import TriedSize
from detector.deploy.destination import choose_file, replacing_export
from detector.deploy.equalisation import equalised
from detector.deploy.latency import time_files
from detector.deploy.metadata import describe, make_header
from detector.deploy.opsets import OPSET, PORTABLE_OPSET, check_opset, in_opset
from detector.deploy.tracing import Tracer
from detector.deploy.verify import TOLERANCES, Difference, input_shape, made_up_images, reshapes, verify
from detector.errors import RunError
from detector.evaluation.goals import ClassThreshold
from detector.inference.onnx_engine import OnnxHeader
from detector.model.detector import Detector
from detector.preprocess.letterbox import check_size, letterbox
from detector.runtime.display import Displayed
from detector.runtime.timing import Timing
from detector.stored.checkpoint import Checkpoint
from detector.stored.migrations.lineage import trained_on
from detector.weights.loading import open_weights

log = logging.getLogger(__name__)

CALIBRATION_IMAGES = 128


@dataclass(frozen=True)
class Exported(Displayed):
    file: Path
    precision: str
    imgsz: tuple[int, int]
    bytes: int
    latency_ms: float
    checked_shapes: list[tuple[int, ...]]
    error: Difference
    tolerance: Difference
    fp32_latency_ms: float | None = None  # of the same network, beside an INT8 file
    ap_before: float | None = None
    ap_after: float | None = None
    images: int | None = None  # that were scored
    left_out: int = 0  # images that were not scored, as the weights have seen them
    leak_share: float | None = None  # of the scored images, those with a near copy in training; None if unknown
    conf: float | None = None  # the threshold that the file stores
    class_conf: dict[str, float] = field(default_factory=dict)  # and those of single classes, by name
    faster_imgsz: tuple[int, int] | None = None  # a shape that takes the scored images with much less padding
    per_class: list[ClassThreshold] = field(default_factory=list)  # the stored thresholds, on the scored images
    budget_ms: float | None = None
    sizes: list[TriedSize] = field(default_factory=list)  # that were tried for that budget, the largest first


@dataclass(frozen=True)
class ExportPlan:
    """An export that nothing stands against."""

    settings: ExportSettings
    checkpoint: Checkpoint  # with the flags in its card
    model: Detector
    header: OnnxHeader
    file: Path


def export(settings: ExportSettings) -> Exported:
    """An export that needs no data. The command opens any `--data`, and takes these steps itself."""
    plan = plan_export(settings)
    content, exported = build_export(plan)
    with replacing_export(plan.file) as partial:
        partial.write_bytes(content)
    return exported


def plan_export(settings: ExportSettings) -> ExportPlan:
    check_opset(settings.opset)
    checkpoint = open_weights(settings.weights)
    model = checkpoint.model()
    size = as_pair(settings.imgsz, checkpoint.card.imgsz)
    check_size(size, model.stride)
    if settings.layout == "raw" and settings.nms is None and model.head.one2one is not None:
        # A program that reads a raw file runs no NMS unless it asked for it, so that file has the NMS-free branch.
        settings = settings.model_copy(update={"nms": False})
    checkpoint = checkpoint.with_flags(settings)
    card = checkpoint.card.model_copy(update={"imgsz": size, "trained_on": trained_on(checkpoint)})
    header = make_header(card, model.stride, settings)
    file = choose_file(settings, header)
    return ExportPlan(settings=settings, checkpoint=checkpoint, model=model, header=header, file=file)


def draft_export(plan: ExportPlan, tracer: Tracer, calibration: Split | None = None) -> bytes:
    """A file to time or to score, which is not checked. INT8 needs `calibration`."""
    graph = _assemble(plan, tracer, plan.header.precision, calibration)
    describe(graph, plan.header)
    return graph.SerializeToString()


def build_export(
    plan: ExportPlan, calibration: Split | None = None, trial: Split | None = None, tracer: Tracer | None = None
) -> tuple[bytes, Exported]:
    """The file's content. INT8 needs `calibration`. The check runs on the images of `trial`, or on made-up ones."""
    header = plan.header
    tracer = tracer or Tracer()
    graph = _assemble(plan, tracer, header.precision, calibration)
    if not header.dynamic and plan.model.frames == 1 and reshapes(graph, plan.model, header):
        header = header.model_copy(update={"reshapable_levels": list(plan.model.levels)})
    describe(graph, header)
    content = graph.SerializeToString()
    batches = _trial_batches(plan, trial)
    error = _check(plan, content, batches)

    fp32_timing = None
    if header.precision == "int8":
        in_float = _assemble(plan, tracer, "fp32").SerializeToString()
        timing, fp32_timing = time_files([content, in_float], header.imgsz, threads=plan.settings.threads)
        _report_int8_speed(timing, fp32_timing)
    else:
        (timing,) = time_files([content], header.imgsz, rounds=10, threads=plan.settings.threads)

    shapes = [tuple(input_shape(images)) for images in batches]
    return content, Exported(
        file=plan.file,
        precision=header.precision,
        imgsz=header.imgsz,
        bytes=len(content),
        latency_ms=timing.ms,
        checked_shapes=list(dict.fromkeys(shapes)),
        error=error,
        tolerance=TOLERANCES[header.precision],
        fp32_latency_ms=fp32_timing.ms if fp32_timing else None,
        conf=header.thresholds.overall,
        class_conf=header.thresholds.by_class,
    )


def _report_int8_speed(int8: Timing, fp32: Timing) -> None:
    if fp32.is_faster_than(int8):
        log.warning(f"INT8 is slower on this machine: {int8.ms:.1f} ms against {fp32.ms:.1f} ms in fp32.")
    elif not int8.is_faster_than(fp32):
        log.warning(f"INT8 may be no faster on this machine. The timings overlap: {int8} ms, and {fp32} ms in fp32.")


def _assemble(plan: ExportPlan, tracer: Tracer, precision: str, calibration: Split | None = None) -> onnx.ModelProto:
    header = plan.header
    body, maps = tracer.body(plan.model, header.imgsz, header.postprocess.nms, header.dynamic)
    if header.layout == "split" and precision == "fp32":  # an NPU's converter will quantise it
        body = equalised(body, header.imgsz)
    graph = with_outputs(_at_precision(body, precision, header, calibration), maps, header.postprocess, header.layout)
    if plan.settings.uint8:
        take_uint8(graph)
    if header.opset is None and header.layout in ("yolov8", "split"):
        return in_opset(graph, PORTABLE_OPSET, or_later=True)
    return in_opset(graph, header.opset or OPSET)


def _at_precision(
    body: onnx.ModelProto, precision: str, header: OnnxHeader, calibration: Split | None
) -> onnx.ModelProto:
    """ONNX Runtime's tools are slow to import, so only the one that is needed is."""
    if precision == "fp16":
        from detector.deploy.fp16 import to_half

        return to_half(body)
    if precision == "int8":
        from detector.deploy.int8 import to_int8

        assert calibration is not None
        return to_int8(body, _letterboxed(calibration, CALIBRATION_IMAGES, header.imgsz), header.symmetric)
    return body


def _check(plan: ExportPlan, content: bytes, batches: Sequence[np.ndarray]) -> Difference:
    header = plan.header
    try:
        return verify(content, plan.model, header, batches)
    except RunError as failure:
        if header.dynamic and (culprit := onnx_graph.find_culprit(plan.model, header.imgsz, dynamic=True)):
            raise RunError(f"{culprit} cannot be exported with --dynamic: its ONNX form fits one size.") from None
        advice = " Try a higher --precision." if header.precision != "fp32" else ""
        raise RunError(f"The export failed its check, so {plan.file} was not written: {failure}.{advice}") from None


def _letterboxed(split: Split, count: int, size: tuple[int, int]) -> list[np.ndarray]:
    chosen = np.random.default_rng(0).permutation(len(split))[:count]
    return [letterbox(split.images.read(position), size)[0] for position in chosen]


def _trial_batches(plan: ExportPlan, split: Split | None) -> list[np.ndarray]:
    def images(count: int, size: tuple[int, int]) -> np.ndarray:
        if not split:
            return made_up_images(count, size)
        return np.stack(_letterboxed(split, count, size) * count)[:count]  # a small split's images are repeated

    frames = plan.model.frames
    count = max(4 if split else 2, 2 * frames)  # a frame memory is run until it has been filled twice
    batches = np.split(images(count, plan.header.imgsz), count)
    if plan.header.dynamic:
        stride = plan.model.stride
        batches.append(images(3, (3 * stride, 2 * stride)))  # another batch size, with fewer anchors than rows
        batches += np.split(images(frames, (11 * stride, 23 * stride)), frames)  # odd sides at the last stride
    return batches
