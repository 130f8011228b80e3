"""Every hyperparameter, with its default and its reason. Each is also a flag and a key of a config file.

None stands for a value that `fit_recipe` fits to the length of the run. docs/training.md has the longer reasons.
A stored run that does not state a hyperparameter takes its default, so adding one needs no migration.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from detector.config.schema import Schema
from detector.errors import UserError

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
    hold_stride: NonNegativeInt | None = Field(
        default=None, description="loaded nodes up to this stride stay fixed (default: 4 from a pretrained start, or 0)"
    )
    hold_statistics: bool | None = Field(
        default=None, description="loaded BatchNorm layers keep their statistics (default: from a pretrained start)"
    )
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


def _by_start(part: type[Schema], name: str) -> Any:
    """A field whose default in `part` gives way to `_fine_tuning`."""
    usual = part.model_fields[name]
    return Field(
        default=None, description=f"{usual.description} (default: {usual.default}, or less from a pretrained start)"
    )


class Hyperparameters(Augmentation, Losses, Optimization, Schedule):
    """As the user gave them."""

    flip: Fraction | None = Field(  # type: ignore[assignment]
        default=None, description="chance of a left-right flip (default: 0.5, or 0 where classes mirror each other)"
    )
    loaded_lr: Fraction | None = _by_start(Optimization, "loaded_lr")  # type: ignore[assignment]
    class_gain: NonNegativeFloat | None = _by_start(Losses, "class_gain")  # type: ignore[assignment]
    zoom: Annotated[float, Field(ge=0, lt=1)] | None = _by_start(Augmentation, "zoom")  # type: ignore[assignment]


class Recipe(Hyperparameters):
    """With nothing left to fit. A run stores this, so that it resumes unchanged under a release with other defaults."""

    batch: int
    accumulate: int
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


def fit_recipe(
    given: Hyperparameters,
    images: int,
    imgsz: int,
    stride: int,
    world: int,
    max_batch: int = 16,
    clip_frames: int = 1,
    pretrained: bool = False,
) -> Recipe:
    """`max_batch` is the most images that one process should take at once. `pretrained` is as in the model card."""
    epochs = given.epochs
    batch, accumulate = _fit_batch(given, images, world, max_batch, clip_frames)
    steps_per_epoch = math.ceil(images / (batch * accumulate))
    steps = epochs * steps_per_epoch
    lr = given.lr or 0.015 * min(1.0, (400 / steps) ** 0.25)
    mosaic_off = min(0.25, 15 / epochs) if given.mosaic_off is None else given.mosaic_off
    progressive = given.progressive is not False
    first_share = given.progressive_start if progressive and epochs > 2 else 1.0
    fitted = {
        "batch": batch,
        "accumulate": accumulate,
        "steps_per_epoch": steps_per_epoch,
        "lr": lr,
        "adam_lr": lr * 2 / 3,
        "weight_decay": min(0.1, 5 / (lr * steps)),  # weights then forget their past about five times in any run
        "momentum": 0.85 if steps < 2000 else 0.9 if steps < 5000 else 0.95,
        "muon_iterations": 3 if batch * accumulate <= 8 else 5,  # five would be a fifth of so small a step
        "warmup": min(0.05, 2000 / steps),
        "bn_momentum": 0.1 if steps < 5000 else 0.03,  # the statistics must keep up with fast-changing weights
        "ema_steps": min(max(0.03 * steps, 1), 10_000),
        "progressive": progressive,
        "imgsz_schedule": [_side(epoch / epochs, first_share, imgsz, stride) for epoch in range(epochs)],
        "mosaic_epochs": epochs - round(mosaic_off * epochs),
        "flip": USUAL_FLIP,
        "clip_frames": clip_frames,
        "loaded_lr": Optimization().loaded_lr,
        "class_gain": Losses().class_gain,
        "zoom": Augmentation().zoom,
        "hold_stride": 0,
        "hold_statistics": False,
    }
    if pretrained:
        fitted |= _fine_tuning(epochs)
    chosen = {key: value for key, value in given if key in Hyperparameters.model_fields and value is not None}
    if given.rotate90:  # a turn needs a square
        chosen["rect"] = False
    return Recipe.model_validate(fitted | chosen)


def _fine_tuning(epochs: int) -> dict[str, Any]:
    """A network that has learnt to detect on a large data set has much to lose, and little to learn."""
    return {
        "loaded_lr": 0.2,
        "class_gain": 1.0,
        "zoom": min(max(0.25 * math.sqrt(epochs / 15), 0.25), 0.5),  # only a longer run needs more against overfitting
        "hold_stride": 4,
        "hold_statistics": True,
    }


def stored_recipe(stored: Mapping[str, Any]) -> Recipe:
    """A run's recipe, with any hyperparameter that was added since at its default."""
    given = Hyperparameters(**{key: stored[key] for key in Hyperparameters.model_fields if key in stored})
    images = stored["steps_per_epoch"] * stored["batch"] * stored["accumulate"]
    if len(stored["imgsz_schedule"]) != given.epochs or images < 1:
        raise ValueError("the schedule does not fit the epochs")
    defaults = fit_recipe(given, images, imgsz=stored["imgsz_schedule"][-1], stride=1, world=1)
    return Recipe.model_validate(dict(defaults) | dict(stored))


def _fit_batch(given: Hyperparameters, images: int, world: int, max_batch: int, clip_frames: int) -> tuple[int, int]:
    """The images a batch, and the batches a step."""
    samples = images * given.epochs
    unit = world * clip_frames
    # A short run needs many small steps; a long one does better with fewer, steadier ones.
    near_root = 2 ** round(math.log2(samples / 100) / 2)
    ideal = min(max(near_root, 4, 2 * clip_frames), 64, images)
    batch = given.batch or math.ceil(min(ideal, max_batch * world) / unit) * unit
    if batch % unit:
        shared = f"is shared by {world} processes" if batch % world else f"is cut into clips of {clip_frames} frames"
        raise UserError(f"--batch {batch} {shared}. Use {math.ceil(batch / unit) * unit}.")
    accumulate = max(ideal // batch, 1) if samples > 200_000 else 1
    return batch, given.accumulate or accumulate


def _side(progress: float, first_share: float, imgsz: int, stride: int) -> int:
    """Three sizes at most, so that a compiled network meets few shapes."""
    if progress < 0.35:
        share = first_share
    elif progress < 0.65:
        share = (first_share + 1) / 2
    else:
        share = 1.0
    cells = max(round(share * imgsz / stride), 4)
    return min(cells * stride, imgsz)
