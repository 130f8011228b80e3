"""Open weights of either origin, and choose the architecture that a command's settings describe."""

import logging
from pathlib import Path

from detector.config.settings import ModelSettings
from detector.errors import UserError
from detector.model.spec import Architecture, change_attention, read_spec, swapped_out
from detector.runtime.files import existing
from detector.stored.checkpoint import Checkpoint, load_checkpoint
from detector.weights.download import locate_weights
from detector.weights.families.ultralytics import load_ultralytics
from detector.weights.transfer import changed_attention, inherited_widths

log = logging.getLogger(__name__)

DEFAULT_IMGSZ = 640
_READERS = {".safetensors": load_checkpoint, ".pt": load_ultralytics}


def open_weights(path: str | Path) -> Checkpoint:
    path = existing(locate_weights(path), "The weights file")
    if path.is_file() and (read := _READERS.get(path.suffix.lower())):
        checkpoint = read(path)
        checkpoint.refuse_non_finite()
        return checkpoint
    hint = " An ONNX file serves only val and predict." if path.suffix.lower() == ".onnx" else ""
    raise UserError(f"{path} is not a weights file. Pass a run's best.safetensors, or an Ultralytics .pt.{hint}")


def choose_start(settings: ModelSettings) -> tuple[Checkpoint | None, Architecture, str, int]:
    """The weights to start from, the network, its name in messages, and its usual image size."""
    start = open_weights(settings.weights) if settings.weights else None
    name = str(settings.model or settings.weights or "default")
    return start, choose_architecture(settings, start), name, start.imgsz if start else DEFAULT_IMGSZ


def choose_architecture(settings: ModelSettings, start: Checkpoint | None) -> Architecture:
    """Attention that trained weights do not already have is gated, so that it starts as the identity."""
    base = start.architecture.spec if start and settings.model is None else read_spec(settings.model or "default")
    spec = change_attention(base, dict(settings.attention), "--attention")  # type: ignore[arg-type]
    for note in swapped_out(base, spec):
        log.warning(note)
    usual = "n" if "n" in spec.scales else next(iter(spec.scales), "n")
    scale = settings.scale or (start.architecture.scale if start else usual)
    fresh = Architecture(spec=spec, scale=scale)
    if start is None:
        pretrained = spec.backbone is not None and spec.backbone.pretrained
        tapped = [node for node in spec.attention if pretrained and spec.nodes[node].get("type") == "backbone"]
        return fresh.model_copy(update={"gated": tapped})
    if spec.activation != start.architecture.spec.activation:
        log.warning(
            f"{start.source} was trained with another activation than {spec.activation}, and must relearn much."
        )
    changed = changed_attention(fresh, start.architecture, str(settings.model or settings.weights))
    gated = fresh.with_gates([*changed, *filter(start.architecture.is_gated, spec.all_attention())])
    return gated.model_copy(update={"inherited": inherited_widths(fresh, start)})
