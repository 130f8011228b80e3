"""Weights files: safetensors, with the architecture, the classes and the image size in their metadata."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import Field
from torch import Tensor

from detector.config.schema import Schema, parse
from detector.errors import UserError, check_format, some
from detector.model.builder import build
from detector.model.detector import Detector
from detector.model.spec import Architecture
from detector.ops.categories import Category
from detector.postprocess.arrays import Decoding
from detector.preprocess.letterbox import Framing
from detector.preprocess.pixel_range import Levels
from detector.runtime.files import write

log = logging.getLogger(__name__)

FORMAT = 2


class _Header(Schema):
    architecture: Architecture
    classes: list[Category]
    imgsz: int
    decoding: Decoding = Field(default=Decoding())
    pixel_levels: Levels = None
    framing: Framing = Field(default=Framing())


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    classes: list[Category]
    imgsz: int
    tensors: Mapping[str, Tensor]
    source: Path | None = None
    decoding: Decoding = field(default_factory=Decoding)
    pixel_levels: Levels = None  # how the network was shown images of more than 8 bits
    framing: Framing = field(default_factory=Framing)

    def refuse_non_finite(self) -> None:
        """Such weights would load, and detect nothing."""
        if broken := [name for name, tensor in self.tensors.items() if not tensor.isfinite().all()]:
            raise UserError(
                f"{self.source} holds NaN or infinity in {some(broken)}, so it is damaged or its training diverged. "
                "Use an earlier checkpoint."
            )

    def decoding_with(self, nms: bool | None, max_det: int | None) -> Decoding:
        if nms is False and not self.architecture.spec.head_options.one2one:
            log.warning(f"--nms false: {self.source} has no NMS-free branch, so an object will get several boxes.")
        return self.decoding.overridden(nms, max_det)

    def model(self) -> Detector:
        model = build(self.architecture, len(self.classes), name=str(self.source))
        wanted = model.state_dict()
        wrong = wanted.keys() ^ self.tensors.keys()
        wrong = wrong or {name for name, tensor in wanted.items() if tensor.shape != self.tensors[name].shape}
        if wrong:
            raise UserError(
                f"{self.source}: its tensors do not fit the network that it describes: {some(sorted(wrong))}. "
                "The file is damaged, or a plugin has changed since it was trained."
            )
        model.load_state_dict(self.tensors)
        return model.eval()


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = _Header(**{key: getattr(checkpoint, key) for key in _Header.model_fields})
    write_tensors(path, checkpoint.tensors, {"format": FORMAT} | header.model_dump(mode="json"))


def load_checkpoint(path: Path) -> Checkpoint:
    tensors, stored = read_tensors(path, FORMAT)
    if "architecture" not in stored:
        raise UserError(f"{path} holds a run's resume state, not weights. Use last.safetensors or best.safetensors.")
    header = parse(_Header, stored, str(path))
    return Checkpoint(**dict(header), tensors=tensors, source=path)


def stored_name(name: str) -> str:
    """Files call the head's branches `many` and `one`, and programs that read them rely on it."""
    return re.sub(r"(^|/)head\.one2(many|one)\.", r"\1\2.", name)


def live_name(stored: str) -> str:
    return re.sub(r"(^|/)(many|one)\.", r"\1head.one2\2.", stored)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    dense = {stored_name(name): tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    # One key, because safetensors orders several at random, and equal weights should make equal files.
    write(path, safetensors.torch.save(dense, {"detector": json.dumps(header)}))


def read_tensors(path: Path, supported: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("detector", "{}"))
            check_format(header, supported, path)
            # Copies, as a tensor keeps its file mapped, and Windows refuses to replace a mapped file.
            return {live_name(name): file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError) as error:
        raise UserError(f"{path} is cut off, or is not a safetensors file ({error}). Copy it again.") from None
