"""Describe the network that `--model`, `--scale` and `--attention` ask for, fit to take the weights of `--weights`."""

import logging
from typing import NamedTuple

from detector.config.settings import ModelSettings
from detector.model.architecture import Architecture, ModelSpec
from detector.model.spec import NamedModel, change_attention, read_model, swapped_out
from detector.stored.checkpoint import Checkpoint
from detector.weights.loading import as_weights, open_weights, weights_file
from detector.weights.transfer import changed_attention, inherited_widths

log = logging.getLogger(__name__)

SCRATCH_MODEL = "default"


class OpenedModel(NamedTuple):
    checkpoint: Checkpoint | None
    architecture: Architecture
    name: str  # in messages


def open_model(settings: ModelSettings) -> OpenedModel:
    settings = as_weights(settings)
    file = weights_file(settings.weights)
    checkpoint = open_weights(file) if file else None
    name = settings.model or (settings.weights if file else SCRATCH_MODEL)
    return OpenedModel(checkpoint=checkpoint, architecture=choose_architecture(settings, checkpoint), name=str(name))


def choose_architecture(settings: ModelSettings, checkpoint: Checkpoint | None) -> Architecture:
    """Attention that trained weights do not already have is gated, so that it starts as the identity."""
    if checkpoint and settings.model is None:
        model = NamedModel(spec=checkpoint.architecture.spec, scale=None)
    else:
        model = read_model(settings.model or SCRATCH_MODEL)
    scale = settings.scale or model.scale
    spec = change_attention(model.spec, dict(settings.attention), "--attention")  # type: ignore[arg-type]
    # A stack that is written out in full leaves no doubt of what is meant.
    named_briefly = [node for node, change in dict(settings.attention).items() if not isinstance(change, list)]  # type: ignore[arg-type]
    for note in swapped_out(model.spec, spec, named_briefly):
        log.warning(note)
    if checkpoint is None:
        return Architecture(spec=spec, scale=scale or spec.usual_scale, gated=_pretrained_taps(spec))

    stored = checkpoint.architecture
    if spec.activation != stored.spec.activation:
        log.warning(
            f"{checkpoint.source} was trained with another activation than {spec.activation}, and must relearn much."
        )
    architecture = Architecture(spec=spec, scale=scale or stored.scale)
    changed = changed_attention(architecture, stored, str(settings.model or settings.weights))
    already_gated = [key for key in spec.all_attention() if stored.is_gated(key)]
    architecture = architecture.with_gates([*changed, *already_gated])
    return architecture.model_copy(update={"inherited": inherited_widths(architecture, checkpoint)})


def _pretrained_taps(spec: ModelSpec) -> list[str]:
    """The nodes with attention that are maps of a pretrained timm backbone."""
    if spec.backbone is None or not spec.backbone.pretrained:
        return []
    return [node for node in spec.attention if spec.nodes[node].get("type") == "backbone"]
