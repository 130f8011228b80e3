"""Weights files: safetensors, with the architecture and the model card in their metadata."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from detector.config.card import ModelCard
from detector.config.schema import parse
from detector.errors import UserError, some
from detector.model.builder import build
from detector.model.detector import Detector
from detector.model.spec import Architecture
from detector.ops.categories import Category
from detector.runtime.files import write
from detector.stored.migrations.models import WEIGHTS
from detector.stored.versions import Header


class _Header(ModelCard):
    architecture: Architecture


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    card: ModelCard
    tensors: Mapping[str, Tensor]
    source: Path | None = None
    foreign: bool = False  # whether another project trained it
    title: str | None = None  # of the model, if the file is one that such a project released
    assumed: tuple[str, ...] = ()  # the options in its card that the file does not store, and that no run inherits
    unknown_layers: tuple[str, ...] = ()  # of a foreign file. The architecture has stand-ins for them, and no tensors.

    @property
    def classes(self) -> list[Category]:
        return self.card.classes

    @property
    def imgsz(self) -> int:
        """The longer side of its input."""
        return max(self.card.imgsz)

    def refuse_non_finite(self) -> None:
        """Such weights would load, and detect nothing."""
        if broken := [name for name, tensor in self.tensors.items() if not tensor.isfinite().all()]:
            raise UserError(
                f"{self.source} holds NaN or infinity in {some(broken)}, so it is damaged or its training diverged. "
                "Use an earlier checkpoint."
            )

    def with_flags(self, settings: Iterable[tuple[str, Any]]) -> "Checkpoint":
        """The same weights, run as a command's flags say."""
        card = self.card.with_flags(settings)
        if self.card.postprocess.nms and not card.postprocess.nms and not self.architecture.spec.head_options.one2one:
            raise UserError(
                f"--nms false: {self.source} has no NMS-free branch, so each object would get several boxes. "
                "Leave the flag out."
            )
        return replace(self, card=card)

    def refuse_unknown_layers(self) -> None:
        if self.unknown_layers:
            raise UserError(
                f"{self.source} is a changed network with unknown layers: {some(self.unknown_layers)}. It cannot run "
                "without them. Register each by its name with --plugin, or fine-tune its other layers with "
                "`detector train --weights`."
            )

    def model(self) -> Detector:
        self.refuse_unknown_layers()
        model = build(self.architecture, len(self.classes), name=str(self.source))
        expected = model.state_dict()
        wrong = expected.keys() ^ self.tensors.keys()
        wrong = wrong or {name for name, tensor in expected.items() if tensor.shape != self.tensors[name].shape}
        if wrong:
            raise UserError(
                f"{self.source}: its tensors do not fit the network that it describes: {some(sorted(wrong))}. "
                "The file is damaged, or a plugin has changed since it was trained."
            )
        model.load_state_dict(self.tensors)
        return model.eval()


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = _Header(architecture=checkpoint.architecture, **dict(checkpoint.card))
    write_tensors(path, checkpoint.tensors, WEIGHTS.stamp(header.model_dump(mode="json")))


def load_checkpoint(path: Path) -> Checkpoint:
    stored = read_tensors(path)
    if "history" in stored:
        raise UserError(f"{path} holds a run's resume state, not weights. Use last.safetensors or best.safetensors.")
    stored = WEIGHTS.upgrade(stored, path)
    tensors = stored.pop("tensors")
    assumed = tuple(stored.pop("assumed", ()))
    header = parse(_Header, stored, str(path))
    return Checkpoint(
        architecture=header.architecture, card=header.card(), tensors=tensors, source=path, assumed=assumed
    )


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Header) -> None:
    dense = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    # One key, because safetensors orders several at random, and equal weights should make equal files.
    write(path, safetensors.torch.save(dense, {"detector": json.dumps(header)}))


def read_tensors(path: Path) -> Header:
    """The header as it was stored, with the file's tensors under the key `tensors`."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("detector", "{}"))
            # Copies, as a tensor keeps its file mapped, and Windows refuses to replace a mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return header | {"tensors": tensors}
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise UserError(f"{path} is cut off, or is not a safetensors file ({error}). Copy it again.") from None
