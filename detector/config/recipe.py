"""The one default recipe, fitted to the length of the run. docs/speed.md gives the reasons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from detector.config.settings import TrainSettings
from detector.data.augment import Augmentation
from detector.data.loader import Request
from detector.errors import UserError
from detector.loss.criterion import Balance


@dataclass(frozen=True)
class Recipe:
    """A run stores this, so that it resumes unchanged under a release with other defaults."""

    epochs: int
    batch: int  # over all processes
    accumulate: int
    steps_per_epoch: int  # of the optimiser
    lr: float  # Muon's
    adam_lr: float
    weight_decay: float
    momentum: float
    iterations: int  # of Muon's orthogonalisation
    warmup: float  # share of the steps
    decay: float  # share of the steps, at the end, over which the rate falls
    norm_momentum: float
    ema_steps: float  # the length of the average
    one_weight: float  # of the one-to-one loss; the one-to-many loss has the rest
    class_gain: float
    overlap_power: float
    sides: list[int]  # of the input, for each epoch
    mosaic_epochs: int
    val_every: int

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate(self, step: int) -> float:
        """The share of the peak rates at a step: up, flat, then straight down to nothing."""
        return min(1.0, (step + 1) / max(self.warmup * self.steps, 1), (self.steps - step) / (self.decay * self.steps))

    def requests(self, settings: TrainSettings, first_epoch: int, rank: int, world: int) -> Iterator[Request]:
        """One process's share of every batch. The last batch of an epoch wraps round, so all have one size."""
        share = self.batch // world
        for epoch in range(first_epoch, self.epochs):
            mosaic = settings.mosaic if epoch < self.mosaic_epochs else 0.0
            augmentation = Augmentation(
                mosaic, settings.zoom, settings.shift, settings.hue, settings.saturation, settings.brightness,
                settings.flip,
            )  # fmt: skip
            for number in range(self.steps_per_epoch * self.accumulate):
                first = number * self.batch + rank * share
                yield Request(epoch, range(first, first + share), self.sides[epoch], augmentation)


def fit_recipe(settings: TrainSettings, images: int, imgsz: int, stride: int, world: int) -> Recipe:
    epochs, seen = settings.epochs, images * settings.epochs
    # A short run needs many small steps; a long one does better with fewer, steadier ones.
    ideal = min(max(2 ** round(math.log2(seen / 100) / 2), 4), 64)
    batch = settings.batch or math.ceil(min(ideal, 16 * world, images) / world) * world
    if batch % world:
        raise UserError(f"--batch {batch} is shared by {world} processes. Use {math.ceil(batch / world) * world}.")
    accumulate = settings.accumulate or (max(min(ideal, images) // batch, 1) if seen > 200_000 else 1)
    steps_per_epoch = math.ceil(images / (batch * accumulate))
    steps = epochs * steps_per_epoch
    lr = settings.lr or 0.015 * min(1.0, (400 / steps) ** 0.25)
    mosaic_off = min(0.25, 15 / epochs) if settings.mosaic_off is None else settings.mosaic_off
    return Recipe(
        epochs=epochs,
        batch=batch,
        accumulate=accumulate,
        steps_per_epoch=steps_per_epoch,
        lr=lr,
        adam_lr=lr * 2 / 3,
        # Weights then forget their past about five times in a run, however long it is.
        weight_decay=min(0.1, 5 / (lr * steps)) if settings.weight_decay is None else settings.weight_decay,
        momentum=0.85 if steps < 2000 else 0.9 if steps < 5000 else 0.95,
        iterations=3 if batch * accumulate <= 8 else 5,  # five would be a fifth of so small a step
        warmup=min(0.05, 2000 / steps) if settings.warmup is None else settings.warmup,
        decay=0.6,
        norm_momentum=0.1 if steps < 5000 else 0.03,
        ema_steps=min(max(0.03 * steps, 1), 10_000),
        one_weight=0.5,
        class_gain=Balance().class_gain,
        overlap_power=Balance().overlap_power,
        sides=[_side(epoch / epochs if settings.progressive else 1, imgsz, stride) for epoch in range(epochs)]
        if epochs > 2
        else [imgsz] * epochs,
        mosaic_epochs=epochs - round(mosaic_off * epochs),
        val_every=math.ceil(epochs / 10) if settings.val_every is None else settings.val_every,
    )


def _side(progress: float, imgsz: int, stride: int) -> int:
    """Three sizes at most, so that a compiled network meets few shapes."""
    share = 0.6 if progress < 0.35 else 0.8 if progress < 0.65 else 1.0
    return min(max(round(share * imgsz / stride), 4) * stride, imgsz)
