"""`detector export`."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from detector.config.settings import ExportSettings, as_pair
from detector.data.dataset import open_split
from detector.data.records import Split
from detector.data.sampling.tiled import cut_split
from detector.data.splitting.hold_out import open_for_training
from detector.deploy import onnx_graph
from detector.deploy.latency import measure_latency
from detector.deploy.metadata import describe
from detector.deploy.verify import TOLERANCES, Difference, made_up_images, reshapes, verify
from detector.errors import RunError, UserError
from detector.evaluation.detections import detect_split
from detector.evaluation.scores import score, scoring_cap
from detector.inference.onnx_engine import OnnxEngine
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.model.detector import Detector
from detector.preprocess.letterbox import check_size, letterbox
from detector.runtime.files import replacing
from detector.stored.checkpoint import Checkpoint
from detector.weights.loading import open_weights

log = logging.getLogger(__name__)

CALIBRATION_IMAGES = 128
NOTABLE_LOSS = {"fp32": 0.001, "fp16": 0.003, "int8": 0.01}  # of AP


@dataclass(frozen=True)
class Exported:
    file: Path
    precision: str
    imgsz: tuple[int, int]
    bytes: int
    latency_ms: float
    checked_shapes: list[tuple[int, ...]]
    error: Difference
    tolerance: Difference
    ap_before: float | None
    ap_after: float | None


def export(settings: ExportSettings) -> Exported:
    out = Path(settings.out or Path(settings.weights).with_suffix(".onnx")).expanduser()
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UserError(f"--out {out} must name a file that ends in .onnx.")
    if settings.precision == "int8" and settings.data is None:
        raise UserError("--precision int8 is calibrated on your training images. Add --data.")
    if settings.symmetric and settings.precision != "int8":
        raise UserError("--symmetric is a kind of INT8. Add --precision int8.")
    checkpoint = open_weights(settings.weights)
    model = checkpoint.model()
    size = as_pair(settings.imgsz, (checkpoint.imgsz, checkpoint.imgsz))
    check_size(size, model.stride)
    # A program that reads a raw file runs no NMS unless it asked for it, so that file has the NMS-free branch.
    nms_free = settings.raw and settings.nms is None and model.head.one2one is not None
    checkpoint = checkpoint.with_flags((dict(settings) | ({"nms": False} if nms_free else {})).items())
    postprocess = checkpoint.card.postprocess
    calibration, scored = [], None
    if settings.precision == "int8":
        dataset = open_for_training(str(settings.data)).with_pixel_range(checkpoint.card.preprocess.pixel_range)
        scored, training, tile = (
            (dataset.splits["val"], dataset.classes),
            dataset.splits["train"],
            checkpoint.card.preprocess.tile,
        )
        calibration = _letterboxed(cut_split(training, tile) if tile else training, CALIBRATION_IMAGES, size)
    elif settings.data is not None:
        scored = open_split(settings.data)

    content, reference = _convert(model, checkpoint, size, settings, calibration)
    batches = _trial_inputs(scored[0] if scored else None, size, model, settings.dynamic)
    with replacing(out) as partial:
        partial.write_bytes(content)
        try:
            error = verify(partial, model, batches, settings.precision, postprocess, settings.raw)
        except RunError as failure:
            if settings.dynamic and (culprit := onnx_graph.find_culprit(model, size, dynamic=True)):
                raise RunError(f"{culprit} cannot be exported with --dynamic: its ONNX form fits one size.") from None
            advice = " Try a higher --precision." if settings.precision != "fp32" else ""
            raise RunError(f"The export failed its check, so {out} was not written: {failure}.{advice}") from None
        before = after = None
        if scored:
            exported = Pipeline(OnnxEngine(partial, "cpu"), size)
            original = Pipeline(TorchEngine(checkpoint, torch.device("cpu"), model), size, exported.preprocess)
            before, after = (
                score(*scored, detect_split(own, *scored), scoring_cap(postprocess)).ap for own in (original, exported)
            )

    latency, *float_latency = measure_latency([content, *filter(None, [reference])], size, rounds=10)
    if float_latency and latency >= float_latency[0]:
        log.warning(f"INT8 is no faster on this machine: {latency:.1f} ms against {float_latency[0]:.1f} ms in fp32.")
    if before is not None and after is not None and before - after > NOTABLE_LOSS[settings.precision]:
        log.warning(
            f"This file loses {100 * (before - after):.1f} mAP, which is more than {settings.precision} should."
        )
    shapes = list(dict.fromkeys((len(images), 3, *images.shape[1:3]) for images in batches))
    tolerance = TOLERANCES[settings.precision]
    return Exported(out, settings.precision, size, len(content), latency, shapes, error, tolerance, before, after)


def _convert(
    model: Detector,
    checkpoint: Checkpoint,
    size: tuple[int, int],
    settings: ExportSettings,
    calibration: list[np.ndarray],
) -> tuple[bytes, bytes | None]:
    """The file, and for INT8 a float32 one to time it against."""
    classes, postprocess = checkpoint.classes, checkpoint.card.postprocess
    body, tail = onnx_graph.trace(model, size, postprocess, settings.dynamic, settings.raw)
    reference = None
    if settings.precision == "int8":
        from detector.deploy.int8 import to_int8

        reference = onnx_graph.join(body, tail, len(classes), settings.raw, postprocess.max_det).SerializeToString()
        body = to_int8(body, calibration, settings.symmetric)
    elif settings.precision == "fp16":
        from detector.deploy.fp16 import to_half

        body = to_half(body)
    joined = onnx_graph.join(body, tail, len(classes), settings.raw, postprocess.max_det)
    if settings.uint8:
        onnx_graph.take_uint8(joined)
    static_still = not settings.dynamic and model.frames == 1
    reshapable = static_still and reshapes(joined, model, size, postprocess.nms, settings.precision)
    describe(joined, checkpoint, size, model.stride, settings, model.levels if reshapable else None)
    return joined.SerializeToString(), reference


def _letterboxed(split: Split, count: int, size: tuple[int, int]) -> list[np.ndarray]:
    chosen = np.random.default_rng(0).permutation(len(split))[:count]
    return [letterbox(split.images.read(i), size)[0] for i in chosen]


def _trial_inputs(split: Split | None, size: tuple[int, int], model: Detector, dynamic: bool) -> list[np.ndarray]:
    def images(count: int, shape: tuple[int, int]) -> np.ndarray:
        return np.stack(_letterboxed(split, count, shape) * count)[:count] if split else made_up_images(count, shape)

    # A frame memory is run until it has been filled twice.
    stride, batches = model.stride, list(images(max(4 if split else 2, 2 * model.frames), size)[:, None])
    if dynamic:  # another batch with fewer anchors than rows, then sides that are odd at the last stride
        batches += [images(3, (3 * stride, 2 * stride)), *images(model.frames, (11 * stride, 23 * stride))[:, None]]
    return batches
