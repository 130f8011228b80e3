"""Every hyperparameter, with its default and its reason. Each is also a flag and a key of a config file.

None stands for an automatic value, whose rule is in `training/planning`. docs/training.md has the longer reasons.
A stored run that does not state a hyperparameter takes its default in `Recipe`, so that must be what such runs did.
"""

import math
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from detector.config.plan import shown
from detector.config.schema import Schema

Fraction = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
TopK = Annotated[int, Field(gt=0, le=1000)]

USUAL_FLIP = 0.5


class Schedule(Schema):
    epochs: PositiveInt | None = Field(
        default=None, description="passes over the training images (default: automatic, from the number of images)"
    )
    batch: PositiveInt | None = Field(
        default=None,
        description="images in a batch, over all processes "
        "(default: automatic, from the run's length and the free memory)",
    )
    accumulate: PositiveInt | None = Field(
        default=None, description="batches in an optimiser step (default: automatic, and above 1 only in long runs)"
    )
    # Early epochs learn coarse features, which small images teach as well, at a third of the cost. Trained weights
    # know those already, and need the fine ones.
    progressive: bool | None = Field(
        default=None,
        description="train the early epochs on smaller images "
        "(default: true from scratch, and false from pretrained weights)",
    )
    progressive_start: Fraction = Field(
        default=0.6, description="the first input size under --progressive, as a fraction of --imgsz"
    )
    # A batch of clips shows few scenes, and so teaches less than as many single frames do.
    clip_share: Fraction = Field(
        default=0.35, description="the last fraction of the epochs, in which temporal attention trains on video clips"
    )


class Optimization(Schema):
    lr: PositiveFloat | None = Field(
        default=None,
        description="peak learning rate of the Muon optimiser (default: 0.015, and less in runs of over 400 steps)",
    )
    adam_lr: PositiveFloat | None = Field(
        default=None,
        description="peak learning rate of Adam, which trains biases and output layers (default: two thirds of --lr)",
    )
    # Pretrained layers are near a good solution already, and new ones are not.
    loaded_lr: Fraction = Field(default=0.3, description="the fraction of the learning rate that pretrained layers get")
    # The first layers find edges, as on any data, and their large maps cost a quarter of a step.
    hold_stride: NonNegativeInt = Field(default=0, description="freeze the pretrained nodes up to this stride")
    hold_statistics: bool = Field(default=False, description="freeze the statistics of pretrained BatchNorm layers")
    hold_head_statistics: bool = Field(default=False, description="let --hold-statistics cover the head too")
    whiten: bool = Field(
        default=False, description="step as if the inputs of pretrained 1x1 and depthwise layers were whitened"
    )
    warmup: Fraction | None = Field(
        default=None,
        description="the fraction of the run in which the learning rate rises (default: 0.05, and 2,000 steps at most)",
    )
    # Most of a short run's accuracy comes while the learning rate falls, so the fall is long.
    cooldown: Fraction = Field(
        default=0.6, description="the last fraction of the run, in which the learning rate falls to 0"
    )
    weight_decay: float | None = Field(
        default=None, ge=0, description="decoupled weight decay (default: 0.1, and less in long runs)"
    )
    momentum: Momentum | None = Field(
        default=None, description="momentum of the Muon optimiser (default: 0.85, rising to 0.95 in long runs)"
    )
    muon_iterations: TopK | None = Field(
        default=None,
        description="Newton-Schulz iterations in the Muon optimiser "
        "(default: 3 for steps of up to 8 images, or else 5)",
    )
    # The usual 0.999 would still be warming up when a run of a few hundred steps ends.
    adam_betas: tuple[Momentum, Momentum] = Field(default=(0.9, 0.99), description="the two decay rates of Adam")
    # Both optimisers ignore the gradient's scale, so this only keeps one odd batch out of their momentum.
    clip: PositiveFloat = Field(default=10.0, description="clip the gradient's norm to this")
    bn_momentum: Fraction | None = Field(
        default=None,
        description="momentum of BatchNorm's statistics (default: 0.1, or 0.03 in runs of 5,000 steps or more)",
    )
    ema_steps: float | None = Field(
        default=None,
        ge=1,
        description="steps that the moving average (EMA) of the weights spans "
        "(default: 3% of the run, or up to 15% in a long fine-tune, and 10,000 at most)",
    )


class Losses(Schema):
    # The box gains, alpha and both top-k are YOLO26's. A short run learns classes last, so they count four times as
    # much as there in the loss, and IoU counts less (2, not 6) in the choice of anchors.
    box_gain: NonNegativeFloat = Field(default=7.5, description="weight of the box loss")
    box_loss: str = Field(
        default="ciou", description="the box loss: ciou, iou, giou, diou, eiou, siou, wiou, nwd or a plugin's"
    )
    class_gain: NonNegativeFloat = Field(default=2.0, description="weight of the class loss")
    l1_gain: NonNegativeFloat = Field(default=1.5, description="weight of the L1 loss on a box's sides")
    dfl_gain: NonNegativeFloat = Field(
        default=1.5, description="weight of the distribution focal loss (DFL), for a head that has it"
    )
    one2one_weight: Fraction = Field(
        default=0.5,
        description="the fraction of the loss that trains the NMS-free (one2one) branch, for a head that has one",
    )
    # Four times this scored lower on hold-outs from BCCD and Aquarium.
    teacher_gain: NonNegativeFloat = Field(default=10.0, description="weight of the distillation loss, with --teacher")
    tal_alpha: NonNegativeFloat = Field(
        default=0.5, description="exponent of the class score in task-aligned assignment"
    )
    tal_beta: NonNegativeFloat = Field(default=2.0, description="exponent of the IoU in task-aligned assignment")
    tal_topk: TopK = Field(default=10, description="anchors assigned to each object in the one2many branch")
    # As in DEIM (Huang, 2025). Above 1, a poor box learns a lower score.
    target_power: PositiveFloat = Field(default=1.0, description="exponent of the IoU in an anchor's class target")
    one2one_topk: TopK = Field(
        default=7, description="candidate anchors for each object in the one2one branch, of which one is kept"
    )
    keep_classes: bool = Field(
        default=True, description="keep detecting the classes of --weights that the data lists but has no boxes of"
    )


class Augmentation(Schema):
    # As in Ultralytics, but with milder colour, which a short run has no time to learn to ignore.
    mosaic: Fraction = Field(default=1.0, description="probability that a sample is a mosaic of four images")
    mosaic_off: Fraction | None = Field(
        default=None,
        description="the last fraction of the epochs, in which mosaic is off (default: 0.25, and 15 epochs at most)",
    )
    zoom: float = Field(default=0.5, ge=0, lt=1, description="scale images by a random factor within this of 1")
    shift: float = Field(
        default=0.1, ge=0, le=0.5, description="largest random shift of an image, as a fraction of its side"
    )
    hue: float = Field(
        default=0.015, ge=0, le=0.5, description="largest random change of hue, as a fraction of the colour circle"
    )
    saturation: Fraction = Field(default=0.5, description="scale the saturation by a random factor within this of 1")
    brightness: Fraction = Field(default=0.3, description="scale the brightness by a random factor within this of 1")
    flip: Fraction = Field(default=USUAL_FLIP, description="probability of a left-right flip")
    flipud: Fraction = Field(default=0.0, description="probability of an up-down flip, for images taken from above")
    rotate90: Fraction = Field(default=0.0, description="probability of a 90-degree rotation, either way")
    # Grey padding costs as much as the image does, and teaches nothing.
    rect: bool = Field(default=True, description="keep the images' own shape without mosaic, and in prediction")
    aspect: float = Field(default=1.0, ge=0.01, le=100, description="the input's height divided by its width")
    # A memory that has met only one frame rate learns that rate's speeds.
    frame_step: TopK = Field(
        default=2, description="largest step between the frames of a training clip, for temporal attention"
    )


def _by_weights(part: type[Schema], name: str) -> Any:
    """A field whose default in `part` gives way to that of a family of pretrained weights."""
    usual = part.model_fields[name]
    default = f"{shown(usual.default)}, but automatic from COCO-pretrained weights"
    return Field(default=None, description=f"{usual.description} (default: {default})")


class Hyperparameters(Augmentation, Losses, Optimization, Schedule):
    """As the user gave them."""

    flip: Fraction | None = Field(  # type: ignore[assignment]
        default=None,
        description="probability of a left-right flip (default: 0.5, or 0 if mirroring changes a class in the data)",
    )
    aspect: Annotated[float, Field(ge=0.01, le=100)] | None = Field(  # type: ignore[assignment]
        default=None,
        description="the input's height divided by its width "
        "(default: 1 with --imgsz, or else a shape that the images share)",
    )
    loaded_lr: Fraction | None = _by_weights(Optimization, "loaded_lr")  # type: ignore[assignment]
    hold_stride: NonNegativeInt | None = _by_weights(Optimization, "hold_stride")  # type: ignore[assignment]
    hold_statistics: bool | None = _by_weights(Optimization, "hold_statistics")  # type: ignore[assignment]
    hold_head_statistics: bool | None = _by_weights(Optimization, "hold_head_statistics")  # type: ignore[assignment]
    whiten: bool | None = _by_weights(Optimization, "whiten")  # type: ignore[assignment]
    tal_topk: TopK | None = _by_weights(Losses, "tal_topk")  # type: ignore[assignment]
    target_power: PositiveFloat | None = _by_weights(Losses, "target_power")  # type: ignore[assignment]
    class_gain: NonNegativeFloat | None = _by_weights(Losses, "class_gain")  # type: ignore[assignment]
    zoom: Annotated[float, Field(ge=0, lt=1)] | None = _by_weights(Augmentation, "zoom")  # type: ignore[assignment]


class Recipe(Hyperparameters):
    """With every value decided. A run stores this, so that it resumes unchanged under a release with other defaults."""

    epochs: PositiveInt
    aspect: float = 1.0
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
    hold_head_statistics: bool = False
    whiten: bool = False
    tal_topk: int
    target_power: float = 1.0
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
        """The first epoch, from 1, with full-size images, any clips, and at most half the peak learning rate."""
        small_epochs = self.imgsz_schedule.index(self.imgsz_schedule[-1])
        first_full = max(small_epochs, self.still_epochs) + 1
        if not self.cooldown:
            return first_full
        return max(first_full, math.ceil(self.epochs * (1 - self.cooldown / 2)))

    def lr_factor(self, step: int) -> float:
        """The fraction of the peak learning rates at a step: up, flat, then straight down to nothing."""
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
