"""Every hyperparameter, with its default and its reason. Each is also a flag and a key of a config file.

None stands for an automatic value, whose rule is in `training/planning`. docs/training.md has the longer reasons.
A stored run that does not state a hyperparameter takes its default in `Recipe`, so that must be what such runs did.
"""

import math
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from detector.config.schema import Schema

Fraction = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
TopK = Annotated[int, Field(gt=0, le=1000)]

USUAL_FLIP = 0.5


class Schedule(Schema):
    epochs: PositiveInt = Field(default=100, description="passes over the training images")
    batch: PositiveInt | None = Field(default=None, description="images a batch, over all processes (default: fitted)")
    accumulate: PositiveInt | None = Field(default=None, description="batches an optimiser step (default: fitted)")
    # Early epochs learn coarse features, which small images teach as well, at a third of the cost. Trained weights
    # know those already, and need the fine ones.
    progressive: bool | None = Field(default=None, description="smaller images early on (default: without --weights)")
    progressive_start: Fraction = Field(default=0.6, description="the first of those sizes, as a share of --imgsz")
    # A batch of clips shows few scenes, and so teaches less than as many single frames do.
    clip_share: Fraction = Field(default=0.35, description="last share of epochs on clips, for a frame memory")


class Optimization(Schema):
    lr: PositiveFloat | None = Field(default=None, description="Muon's peak learning rate (default: fitted)")
    adam_lr: PositiveFloat | None = Field(default=None, description="that of biases and outputs (default: 2/3 of --lr)")
    # Pretrained layers are near a good solution already, and new ones are not.
    loaded_lr: Fraction = Field(default=0.3, description="share of the learning rate that pretrained layers get")
    # The first layers find edges, as on any data, and their large maps cost a quarter of a step.
    hold_stride: NonNegativeInt = Field(default=0, description="freeze the pretrained nodes up to this stride")
    hold_statistics: bool = Field(default=False, description="freeze the statistics of pretrained BatchNorm layers")
    warmup: Fraction | None = Field(default=None, description="share of the run that warms up (default: fitted)")
    # Most of a short run's accuracy comes while the rate falls, so the fall is long.
    cooldown: Fraction = Field(default=0.6, description="last share of the run, over which the rate falls to 0")
    weight_decay: float | None = Field(default=None, ge=0, description="decoupled weight decay (default: fitted)")
    momentum: Momentum | None = Field(default=None, description="Muon's momentum (default: fitted)")
    muon_iterations: TopK | None = Field(default=None, description="of Newton-Schulz (default: fitted)")
    # The usual 0.999 would still be warming up when a run of a few hundred steps ends.
    adam_betas: tuple[Momentum, Momentum] = Field(default=(0.9, 0.99), description="Adam's two decay rates")
    # Both optimisers ignore the gradient's scale, so this only keeps one odd batch out of their momentum.
    clip: PositiveFloat = Field(default=10.0, description="largest gradient norm")
    bn_momentum: Fraction | None = Field(default=None, description="BatchNorm's momentum (default: fitted)")
    ema_steps: float | None = Field(default=None, ge=1, description="steps that the EMA spans (default: fitted)")


class Losses(Schema):
    # The box gains, alpha and both top-k are YOLO26's. A short run learns classes last, so they count four times as
    # much as there in the loss, and IoU counts less (2, not 6) in the choice of anchors.
    box_gain: NonNegativeFloat = Field(default=7.5, description="weight of the box loss")
    box_loss: str = Field(default="ciou", description="ciou, iou, giou, diou, eiou, siou, wiou, nwd or a plugin's")
    class_gain: NonNegativeFloat = Field(default=2.0, description="weight of the class loss")
    l1_gain: NonNegativeFloat = Field(default=1.5, description="weight of the L1 loss on a box's sides")
    dfl_gain: NonNegativeFloat = Field(default=1.5, description="weight of the DFL loss, in a head with bins")
    one2one_weight: Fraction = Field(default=0.5, description="share of the one2one loss; one2many has the rest")
    # Four times this scored lower on hold-outs from BCCD and Aquarium.
    teacher_gain: NonNegativeFloat = Field(default=10.0, description="weight of the loss against --teacher")
    tal_alpha: NonNegativeFloat = Field(default=0.5, description="power of the class score in task-aligned assignment")
    tal_beta: NonNegativeFloat = Field(default=2.0, description="power of the IoU there")
    tal_topk: TopK = Field(default=10, description="anchors that an object gets in the one2many branch")
    one2one_topk: TopK = Field(default=7, description="anchors that it claims in the one2one branch, to keep one")
    keep_classes: bool = Field(default=True, description="keep listed classes that --weights know and no box shows")


class Augmentation(Schema):
    # As in Ultralytics, but with milder colour, which a short run has no time to learn to ignore.
    mosaic: Fraction = Field(default=1.0, description="chance that a sample joins four images")
    mosaic_off: Fraction | None = Field(default=None, description="last share of epochs without it (default: fitted)")
    zoom: float = Field(default=0.5, ge=0, lt=1, description="images are scaled by 1 plus or minus up to this")
    shift: float = Field(default=0.1, ge=0, le=0.5, description="largest shift, as a share of the side")
    hue: float = Field(default=0.015, ge=0, le=0.5, description="largest turn of hue, as a share of the circle")
    saturation: Fraction = Field(default=0.5, description="saturation is scaled by 1 plus or minus up to this")
    brightness: Fraction = Field(default=0.3, description="brightness is scaled by 1 plus or minus up to this")
    flip: Fraction = Field(default=USUAL_FLIP, description="chance of a left-right flip")
    flipud: Fraction = Field(default=0.0, description="chance of an up-down flip, for pictures taken from above")
    rotate90: Fraction = Field(default=0.0, description="chance of a quarter turn, either way")
    # Grey padding costs as much as the image does, and teaches nothing.
    rect: bool = Field(default=True, description="keep the images' own shape without mosaic, and in prediction")
    # A memory that has met only one frame rate learns that rate's speeds.
    frame_step: TopK = Field(default=2, description="largest step between the frames of a training clip")


def _by_weights(part: type[Schema], name: str) -> Any:
    """A field whose default in `part` gives way to that of a family of pretrained weights."""
    usual = part.model_fields[name]
    default = f"{str(usual.default).lower()} from scratch, and automatic from pretrained weights"
    return Field(default=None, description=f"{usual.description} (default: {default})")


class Hyperparameters(Augmentation, Losses, Optimization, Schedule):
    """As the user gave them."""

    flip: Fraction | None = Field(  # type: ignore[assignment]
        default=None, description="chance of a left-right flip (default: 0.5, or 0 where classes mirror each other)"
    )
    loaded_lr: Fraction | None = _by_weights(Optimization, "loaded_lr")  # type: ignore[assignment]
    hold_stride: NonNegativeInt | None = _by_weights(Optimization, "hold_stride")  # type: ignore[assignment]
    hold_statistics: bool | None = _by_weights(Optimization, "hold_statistics")  # type: ignore[assignment]
    class_gain: NonNegativeFloat | None = _by_weights(Losses, "class_gain")  # type: ignore[assignment]
    zoom: Annotated[float, Field(ge=0, lt=1)] | None = _by_weights(Augmentation, "zoom")  # type: ignore[assignment]


class Recipe(Hyperparameters):
    """With every value decided. A run stores this, so that it resumes unchanged under a release with other defaults."""

    batch: PositiveInt
    accumulate: PositiveInt
    progressive: bool
    lr: float
    adam_lr: float
    warmup: float
    weight_decay: float
    momentum: float
    muon_iterations: int
    bn_momentum: float
    ema_steps: float
    flip: float
    loaded_lr: float
    class_gain: float
    zoom: float
    hold_stride: int
    hold_statistics: bool
    steps_per_epoch: PositiveInt  # of the optimiser
    imgsz_schedule: list[PositiveInt]  # the input's side in each epoch
    mosaic_epochs: int
    clip_frames: PositiveInt = 1  # of each training clip, for a model with a frame memory

    @model_validator(mode="after")
    def _has_every_epoch(self) -> Self:
        if len(self.imgsz_schedule) != self.epochs:
            raise ValueError("the schedule does not fit the epochs")
        return self

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def still_epochs(self) -> int:
        """Those in which a frame memory trains on single frames, before it meets clips. The last is never one."""
        if self.clip_frames == 1:
            return 0
        return self.epochs - max(round(self.clip_share * self.epochs), 1)

    @property
    def settled_epoch(self) -> int:
        """The first epoch, from 1, that has full-size images and any clips, and ends at half the peak rate or less."""
        small_epochs = self.imgsz_schedule.index(self.imgsz_schedule[-1])
        first_full = max(small_epochs, self.still_epochs) + 1
        if not self.cooldown:
            return first_full
        return max(first_full, math.ceil(self.epochs * (1 - self.cooldown / 2)))

    def lr_factor(self, step: int) -> float:
        """The share of the peak rates at a step: up, flat, then straight down to nothing."""
        rising = (step + 1) / max(self.warmup * self.steps, 1)
        falling = (self.steps - step) / max(self.cooldown * self.steps, 1e-9)
        return min(1.0, rising, falling)


def imgsz_schedule(epochs: int, imgsz: int, stride: int, first_fraction: float) -> list[int]:
    """The input's side in each epoch. There are three sizes at most, so that a compiled network meets few shapes."""
    if epochs <= 2:
        return [imgsz] * epochs
    sides = []
    for epoch in range(epochs):
        progress = epoch / epochs
        fraction = first_fraction if progress < 0.35 else (first_fraction + 1) / 2 if progress < 0.65 else 1.0
        cells = max(round(fraction * imgsz / stride), 4)
        sides.append(min(cells * stride, imgsz))
    return sides
