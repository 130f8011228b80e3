"""The network that a run begins with: build it for the data's classes, and load its pretrained weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from detector.config.plan import Plan
from detector.config.settings import TrainSettings
from detector.data.records import Dataset
from detector.data.splitting.hold_out import open_for_training
from detector.errors import UserError
from detector.model.architecture import Architecture
from detector.model.builder import build
from detector.model.detector import Detector
from detector.stored.checkpoint import Checkpoint
from detector.training import inputs
from detector.training.freezing import intact_nodes
from detector.weights import transfer
from detector.weights.architecture import open_model
from detector.weights.families import family_named
from detector.weights.families.family import FineTuning


@dataclass(frozen=True)
class Loaded:
    model: Detector
    tensors: set[str]  # the names of those that were trained before
    known_classes: list[str]  # whose class weights are reused
    fine_tuning: FineTuning | None  # where the weights have learnt on a large data set, and fit the network well
    is_intact: bool  # whether it has the nodes and the attention of the weights, and at most more attention


class Network:
    """Opening the data can take minutes, so that waits until `dataset` or `loaded` is first read."""

    def __init__(self, settings: TrainSettings, decided: Plan, dataset: Dataset | None = None) -> None:
        """`decided` holds the model and the weights at least. A `dataset` that is given keeps its splits."""
        self.settings = settings
        self.decided = decided
        named = {name: decided[name].value for name in ("model", "weights", "scale") if name in decided}
        opened = open_model(settings.model_copy(update=named))
        self.checkpoint = opened.checkpoint
        self.architecture: Architecture = opened.architecture
        self._name = opened.name
        self.stride = build(self.architecture, 1, name=self._name).stride
        self.lineage = inputs.inherited_lineage(settings, self.checkpoint)
        self._dataset = dataset

    @property
    def has_one2one(self) -> bool:
        return self.architecture.spec.head_options.one2one

    @property
    def has_own_imgsz(self) -> bool:
        """Whether the pretrained weights were trained at a size that somebody chose for their data."""
        if self.checkpoint is None or self.checkpoint.title:
            return False
        family = family_named(self.checkpoint.card.family)
        return not (self.checkpoint.foreign and family and family.imgsz)

    @property
    def options(self) -> dict[str, Any]:
        """Those of pre- and post-processing that the pretrained weights store."""
        if self.checkpoint is None:
            return {}
        return {
            name: value for name, value in self.checkpoint.card.options.items() if name not in self.checkpoint.assumed
        }

    @cached_property
    def dataset(self) -> Dataset:
        cards = [self.checkpoint.card] if self.checkpoint else []
        data = replace(self.settings.require_data(*cards), decodes_sample=self.settings.dry_run)
        return self._dataset or open_for_training(data, [self.lineage])

    @property
    def origin(self) -> str:
        """What the run's first weights are, in words."""
        weights = self.decided["weights"]
        if self.checkpoint is None and self._downloads_backbone:
            return "a pretrained timm backbone"
        if self.checkpoint is None:
            was_asked_for = weights.value or self.decided["model"].source != "default"
            return "random weights" if was_asked_for else f"random weights. {weights.reason}"
        title = self.checkpoint.title
        return f"{title}'s COCO weights" if title else str(self.checkpoint.source)

    @property
    def _downloads_backbone(self) -> bool:
        backbone = self.architecture.spec.backbone
        in_checkpoint = self.checkpoint is not None and self.checkpoint.architecture.spec.backbone == backbone
        return bool(backbone and backbone.pretrained and not in_checkpoint)

    @cached_property
    def loaded(self) -> Loaded:
        classes = self.dataset.classes
        model = build(self.architecture, len(classes), self.settings.seed, self._downloads_backbone, self._name)
        downloaded = {name for name in model.state_dict() if self._downloads_backbone and name.startswith("backbone.")}
        if self.checkpoint:
            loaded = self._transferred(model, downloaded, self.checkpoint)
        else:
            loaded = Loaded(model=model, tensors=downloaded, known_classes=[], fine_tuning=None, is_intact=False)
        if self.settings.freeze and not loaded.tensors:
            raise UserError("--freeze would freeze random weights. Add --weights, or leave it out.")
        transfer.freeze(model, self.settings.freeze)
        if model.frames > 1:
            inputs.require_videos(self.settings, self.dataset)
        return loaded

    def _transferred(self, model: Detector, downloaded: set[str], checkpoint: Checkpoint) -> Loaded:
        transferred = transfer.transfer(model, self.dataset.classes, checkpoint)
        transfer.report(transferred, checkpoint, self.dataset.classes, self.origin)
        tensors = downloaded | set(transferred.loaded)
        same_activation = checkpoint.architecture.spec.activation == self.architecture.spec.activation
        fits_well = same_activation and transferred.fit >= transfer.POOR_MATCH
        lost_layers = any(name.startswith("nodes.") for name in transferred.left_out)
        return Loaded(
            model=model,
            tensors=tensors,
            known_classes=transferred.kept_classes,
            fine_tuning=_fine_tuning(checkpoint) if fits_well else None,
            is_intact=not lost_layers and intact_nodes(model, tensors) == list(model.named_nodes),
        )


def _fine_tuning(checkpoint: Checkpoint) -> FineTuning | None:
    if not (checkpoint.foreign or checkpoint.card.pretrained):
        return None
    family = family_named(checkpoint.card.family)
    return family.fine_tuning if family else FineTuning()
