"""Run one of our ONNX files in ONNX Runtime."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from pydantic import ConfigDict, Field, PositiveInt

from detector.config.card import ModelCard
from detector.config.schema import parse
from detector.errors import UserError
from detector.inference.engine import State
from detector.ops.categories import Category
from detector.postprocess.arrays import best_rows, decode_maps
from detector.postprocess.candidates import min_score
from detector.stored.migrations.models import ONNX

log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"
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


def make_feed(session: Any, images: np.ndarray, state: State | None = None) -> dict[str, np.ndarray]:
    """From uint8 [batch, height, width, 3] to all of a file's inputs. A `state` of None starts a video."""
    image_input, *state_inputs = session.get_inputs()
    feed = {INPUT: np.ascontiguousarray(images) if image_input.type == "tensor(uint8)" else as_input(images)}
    for number, wanted in enumerate(state_inputs):
        feed[wanted.name] = state[number] if state else np.zeros(_state_shape(wanted.shape, images.shape), np.float32)
    return feed


def _state_shape(declared: list[Any], images: tuple[int, ...]) -> list[int]:
    """In a dynamic file, its sides have names such as `height/32`."""
    free = {"batch": images[0], "height": images[1], "width": images[2]}
    names = [str(axis).partition("/") for axis in declared]
    return [free[name] // int(stride or 1) if name in free else int(name) for name, _, stride in names]


class _Header(ModelCard):
    model_config = ConfigDict(extra="ignore")
    classes: list[Category] = Field(min_length=1)
    stride: PositiveInt
    dynamic: bool
    raw: bool
    reshapable_levels: list[PositiveInt] | None = None  # the head's strides, if `onnx_reshaping` suits this file


class OnnxEngine:
    def __init__(self, path: Path, device: str = "auto", **flags: Any) -> None:
        """`flags` are options of the card, to use in place of the file's own."""
        self.session = _open_on(path, path, device)
        header = _read_header(self.session, path)
        self.stride = header.stride
        self.raw = header.raw
        self.fixed = not header.dynamic
        self.temporal = len(self.session.get_inputs()) > 1
        stored = header.postprocess
        if flags.get("nms", stored.nms) != stored.nms:
            raise UserError(
                f"{path} holds only one branch of the head. Export it again with --nms {str(flags['nms']).lower()}."
            )
        if flags.get("max_det", 0) > stored.max_det and not self.raw:
            log.warning(f"{path} stops at {stored.max_det} detections. Export it with a higher --max-det.")
            del flags["max_det"]
        self.card = header.card().with_options(**flags)
        self.levels = header.reshapable_levels if self.fixed and self.card.preprocess.rect else None
        if self.levels:
            import onnx

            from detector.inference.onnx_reshaping import reshapable_network

            self.session = _open_on(reshapable_network(onnx.load(path), self.card.imgsz, self.levels), path, device)
        elif self.fixed and flags.get("rect"):
            raise UserError(f"--rect: {path} takes only one shape. Export it again with --dynamic.")
        elif self.fixed:
            self.card = self.card.with_options(rect=False)

    def __call__(self, images: np.ndarray, conf: float, state: State | None = None) -> tuple[np.ndarray, State]:
        rows, next_state = [], []
        for part in np.split(images, len(images)) if self.fixed else [images]:
            outputs = self.session.run(None, make_feed(self.session, part, state))
            if self.levels:
                maps = [output[0] for output in outputs]
                found = decode_maps(maps, self.levels, min_score(self.card.postprocess, conf))[None]
            else:
                found, *next_state = outputs
            rows += (
                [best_rows(own, self.card.postprocess, conf) for own in found]
                if self.raw or self.levels
                else list(found)
            )
        return np.stack(rows), next_state


def _open_on(model: Path | bytes, path: Path, device: str) -> Any:
    """ONNX Runtime falls back to the CPU when a provider's libraries fail to load, so ask which one it got."""
    number = "0" if device in ("auto", "cuda") else device.removeprefix("cuda:")
    on_gpu = number.isdecimal() and _CUDA in onnxruntime.get_available_providers()
    if not on_gpu and device not in ("auto", "cpu"):
        raise UserError(
            f"--device {device}: this ONNX Runtime cannot use it. Use --device cpu, or the .safetensors weights. For "
            "CUDA, `pip uninstall onnxruntime` first, as the two share files, then `pip install onnxruntime-gpu`."
        )
    providers: list[Any] = [(_CUDA, {"device_id": int(number)})] if on_gpu else []
    try:
        session = open_session(model, [*providers, "CPUExecutionProvider"], spin=False)
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise UserError(f"{path} is cut off, or is not an ONNX model. Export it again. ({error})") from None
    if on_gpu and _CUDA not in session.get_providers():
        problem = "ONNX Runtime could not start CUDA. Check that its CUDA and cuDNN versions are installed"
        if device != "auto":
            raise UserError(f"--device {device}: {problem}, or use --device cpu.")
        log.warning(f"{problem}. {path} runs on the CPU.")
    return session


def _read_header(session: Any, path: Path) -> _Header:
    metadata = session.get_modelmeta().custom_metadata_map
    if "detector" not in metadata:
        raise UserError(f"{path} was not written by `detector export`, so its classes are unknown. Export it here.")
    try:
        stored = json.loads(metadata["detector"])
    except ValueError:
        stored = None
    stored = ONNX.upgrade(stored, path)
    return parse(_Header, stored, f"{path} has a damaged header, so export it again")
