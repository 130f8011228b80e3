"""Run one of our ONNX files in ONNX Runtime."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from pydantic import ConfigDict, Field, PositiveInt

from detector.config.card import ModelCard, Postprocess
from detector.config.export_settings import Layout
from detector.config.schema import parse
from detector.errors import UserError
from detector.inference.engine import State
from detector.inference.onnx_layouts import as_anchors, output_count
from detector.ops.categories import Category
from detector.postprocess.arrays import best_rows, decode_maps
from detector.postprocess.candidates import LOWEST_SCORE, min_score
from detector.runtime.cores import usable_cores
from detector.stored.migrations.models import ONNX

log = logging.getLogger(__name__)

INPUT = "images"
HEADER_KEY = "detector"  # in the file's metadata
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"


class OnnxHeader(ModelCard):
    """What a file says about itself: its card, and how it was exported."""

    model_config = ConfigDict(extra="ignore")
    classes: list[Category] = Field(min_length=1)
    stride: PositiveInt
    dynamic: bool
    layout: Layout
    raw: bool  # whether the layout gives every anchor, with no top-k or NMS
    opset: int | None = None  # as it was asked for
    precision: str = "fp32"
    symmetric: bool = False
    preprocessing: dict[str, Any] = {}  # spelt out for other clients
    scores: dict[str, Any] = {}  # what such a client gets, if the file was exported with --data
    reshapable_levels: list[PositiveInt] | None = None  # the head's strides, if `onnx_network.free_size` is exact


def read_header(metadata: Mapping[str, str], path: Path) -> OnnxHeader:
    if HEADER_KEY not in metadata:
        raise UserError(f"{path} was not written by `detector export`, so its classes are unknown. Export it here.")
    try:
        stored = json.loads(metadata[HEADER_KEY])
    except ValueError:
        stored = None
    return parse(OnnxHeader, ONNX.upgrade(stored, path), f"{path} has a damaged header, so export it again")


def open_session(
    model: Path | bytes,
    providers: list[Any] | None = None,
    spin: bool = True,
    threads: int | None = None,
    profile: Path | None = None,
) -> Any:
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # it was set too late if the program imported ONNX Runtime first
        onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or _usual_threads()
    options.log_severity_level = 4  # failures arrive as exceptions
    if profile:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile)
    if not spin:  # threads that busy-wait after a run would slow whichever session is timed next
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=providers or [_CPU])


def _usual_threads() -> int:
    """0 leaves it to ONNX Runtime, which takes the machine's physical cores, even in a container that has fewer."""
    return usable_cores() if usable_cores() < (os.cpu_count() or 0) else 0


def as_input(images: np.ndarray) -> np.ndarray:
    """From uint8 [batch, height, width, 3] to the file's input."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / 255


def make_feed(session: Any, images: np.ndarray, state: State | None = None) -> dict[str, np.ndarray]:
    """From uint8 [batch, height, width, 3] to all of a file's inputs. A `state` of None starts a video."""
    image_input, *state_inputs = session.get_inputs()
    feed = {INPUT: np.ascontiguousarray(images) if image_input.type == "tensor(uint8)" else as_input(images)}
    for number, state_input in enumerate(state_inputs):
        feed[state_input.name] = state[number] if state else _first_state(state_input.shape, images)
    return feed


def _first_state(axes: list[int | str], images: np.ndarray) -> np.ndarray:
    """Zeros. In a dynamic file, some axes have names such as `height/32`."""
    free_sizes = dict(zip(("batch", "height", "width"), images.shape, strict=False))
    shape = []
    for axis in axes:
        name, _, stride = str(axis).partition("/")
        shape.append(free_sizes[name] // int(stride or 1) if name in free_sizes else int(axis))
    return np.zeros(shape, np.float32)


class _Network(NamedTuple):
    """A file without its post-processing subgraph."""

    session: Any
    levels: list[int]


class OnnxEngine:
    """The file's post-processing runs where it does what is asked. Otherwise NumPy works on the network's maps."""

    runtime = "ONNX Runtime"

    def __init__(self, path: Path, device: str = "auto", threads: int | None = None, **flags: Any) -> None:
        """`flags` are options of the card, to use in place of the file's own."""
        self._path = path
        self._threads = threads
        self._session = _open_on(path, path, device, threads)
        self._content = path.read_bytes()  # for `_network`, as the file may be replaced or removed meanwhile
        self._device = device if _CUDA in self._session.get_providers() else "cpu"
        self._header = read_header(self._session.get_modelmeta().custom_metadata_map, path)
        self.stride = self._header.stride
        self.fixed = not self._header.dynamic
        self.temporal = len(self._session.get_inputs()) > 1

        if flags.get("nms") not in (None, self._header.postprocess.nms):
            raise UserError(
                f"{path} holds only one branch of the head. Export it again with --nms {str(flags['nms']).lower()}."
            )
        self.card = self._header.card().with_flags(flags.items())
        self._reshaped = self.fixed and self.card.preprocess.rect and bool(self._header.reshapable_levels)
        self._reshaped = self._reshaped and self._network is not None
        if self.fixed and not self._reshaped:
            if flags.get("rect"):
                raise UserError(f"--rect: {path} takes only one shape. Export it again with --dynamic.")
            self.card = self.card.with_options(rect=False)
        if not self._file_suffices(self.card.postprocess, None):
            self._require_network()

    def __call__(
        self,
        images: np.ndarray,
        conf: float,
        state: State | None = None,
        labels: Sequence[int] | None = None,
        max_det: int | None = None,
    ) -> tuple[np.ndarray, State]:
        postprocess = self.card.postprocess
        if max_det is not None and (self._header.raw or self._network):
            postprocess = postprocess.model_copy(update={"max_det": max_det})
        wants_weaker = conf < LOWEST_SCORE and postprocess.nms and not self._header.raw and self._network is not None
        run = self._run_file if self._file_suffices(postprocess, labels) and not wants_weaker else self._run_network
        rows = []
        for batch in np.split(images, len(images)) if self.fixed else [images]:
            batch_rows, next_state = run(batch, state, postprocess, conf, labels)
            rows += batch_rows
        return np.stack(rows), next_state

    def _file_suffices(self, postprocess: Postprocess, labels: Sequence[int] | None) -> bool:
        if self._reshaped:
            return False
        if self._header.raw:
            return True
        stored = self._header.postprocess
        changed = {name for name, value in postprocess if value != getattr(stored, name)}
        return labels is None and changed <= {"max_det"} and postprocess.max_det <= stored.max_det

    def _run_file(
        self, images: np.ndarray, state: State | None, postprocess: Postprocess, conf: float, labels: Any
    ) -> tuple[list[np.ndarray], State]:
        outputs = self._session.run(None, make_feed(self._session, images, state))
        count = output_count(self._header.layout)
        if self._header.raw:
            by_image = as_anchors(outputs[:count], self._header.layout)
            return [best_rows(anchors, postprocess, conf, labels) for anchors in by_image], outputs[count:]
        return list(outputs[0][:, : postprocess.max_det]), outputs[count:]

    def _run_network(
        self, images: np.ndarray, state: State | None, postprocess: Postprocess, conf: float, labels: Any
    ) -> tuple[list[np.ndarray], State]:
        session, levels = self._require_network()
        outputs = session.run(None, make_feed(session, images, state))
        map_count = 2 * len(levels)
        rows = []
        for maps in zip(*outputs[:map_count], strict=True):  # image by image
            anchors = decode_maps(maps, levels, min_score(postprocess, conf))
            rows.append(best_rows(anchors, postprocess, conf, labels))
        return rows, outputs[map_count:]

    def _require_network(self) -> _Network:
        if self._network is None:
            raise UserError(
                f"Another tool has rewritten {self._path}, so --classes, --iou, --agnostic and a higher --max-det "
                "cannot be applied to it. Export it again."
            )
        return self._network

    @cached_property
    def _network(self) -> _Network | None:
        """Opened when it is first needed. None if the network's last tensors have lost their names."""
        import onnx  # slow to import

        from detector.inference.onnx_network import cut_postprocessing, find_levels, free_size

        model = onnx.load_from_string(self._content)
        levels = find_levels(model)
        if not levels:
            return None
        cut_postprocessing(model, levels)
        if self._reshaped:
            free_size(model, self.card.imgsz)
        session = _open_on(model.SerializeToString(), self._path, self._device, self._threads)
        return _Network(session=session, levels=levels)


def _open_on(model: Path | bytes, path: Path, device: str, threads: int | None) -> Any:
    """ONNX Runtime falls back to the CPU when a provider's libraries fail to load, so ask which one it got."""
    number = "0" if device in ("auto", "cuda") else device.removeprefix("cuda:")
    on_gpu = number.isdecimal() and _CUDA in onnxruntime.get_available_providers()
    if not on_gpu and device not in ("auto", "cpu"):
        raise UserError(
            f"--device {device}: this ONNX Runtime cannot use it. Use --device cpu, or the .safetensors weights. For "
            "CUDA, `pip uninstall onnxruntime` first, as the two share files, then `pip install onnxruntime-gpu`."
        )
    if on_gpu:
        onnxruntime.preload_dlls()  # or it does not find the CUDA and cuDNN that pip installed
    providers: list[Any] = [(_CUDA, {"device_id": int(number)}), _CPU] if on_gpu else [_CPU]
    try:
        session = open_session(model, providers, spin=False, threads=threads)
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise UserError(f"{path} is cut off, or is not an ONNX model. Export it again. ({error})") from None
    if on_gpu and _CUDA not in session.get_providers():
        problem = "ONNX Runtime could not start CUDA. Check that its CUDA and cuDNN versions are installed"
        if device != "auto":
            raise UserError(f"--device {device}: {problem}, or use --device cpu.")
        log.warning(f"{problem}. {path} runs on the CPU.")
    return session
