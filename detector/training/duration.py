"""Estimate how long a run will take, from a few real steps on a copy of its model."""

import copy
import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from detector.config.settings import Hardware
from detector.data.sampling.cache import cached_shapes
from detector.data.sampling.loader import make_batch
from detector.evaluation.detections import detect_split
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.stored.checkpoint import Checkpoint
from detector.training import whitening
from detector.training.batches import GIB, USUAL_CACHE, make_sampler, requests
from detector.training.distributed import World
from detector.training.objective import Objective
from detector.training.setup import Setup
from detector.training.step import Step

_TRIALS = 4
_SAVING_SECONDS = 0.3  # to store an epoch's weights and the state to resume from
_VALIDATION_IMAGES = 8


class Seconds(NamedTuple):
    training: float
    validation: float
    saving: float


def estimate_seconds(setup: Setup, device: torch.device) -> float:
    return sum(time_parts(setup, device))


def time_parts(setup: Setup, device: torch.device) -> Seconds:
    """Of the epochs that are left. The random state stays as it was."""
    epochs_left = setup.record.recipe.epochs - len(setup.progress.history)
    with torch.cuda.device(device if device.type == "cuda" else -1), torch.random.fork_rng(devices=[]):
        training = _training_seconds(setup, device)
        validation = _validation_seconds(setup, device, epochs_left)
    return Seconds(training=training, validation=validation, saving=_SAVING_SECONDS * epochs_left)


def filled_fraction(setup: Setup) -> float:
    """Of the square input. Without mosaic, a batch keeps its images' shape."""
    sizes = setup.training.images.sizes
    return float(np.mean(sizes.min(1) / sizes.max(1))) if setup.record.recipe.rect else _mosaic_fraction(setup)


def _mosaic_fraction(setup: Setup) -> float:
    return min(setup.card.imgsz) / max(setup.card.imgsz)


def _training_seconds(setup: Setup, device: torch.device) -> float:
    recipe = setup.record.recipe
    objective = Objective(copy.deepcopy(setup.model), recipe, setup.record.kept_classes)
    step = Step(objective, recipe, setup.progress.lr_scales, World(device), Hardware(amp=setup.settings.amp))
    sampler = make_sampler(setup)
    request = next(requests(recipe, 0))
    batch = make_batch(sampler, request)

    def take_step() -> None:
        step([make_batch(sampler, request) if device.type == "cpu" else batch], 0)  # a GPU has loader workers
        int(step.streak)  # waits for the device

    seconds_a_pixel = _usual_seconds(take_step) / np.prod(batch.size)
    fractions = _mosaic_fraction(setup), filled_fraction(setup)
    mosaic_epochs = recipe.mosaic_epochs if recipe.mosaic else 0
    epochs_left = range(len(setup.progress.history), recipe.epochs)
    pixels = sum(recipe.imgsz_schedule[epoch] ** 2 * fractions[epoch >= mosaic_epochs] for epoch in epochs_left)
    pixels *= recipe.steps_per_epoch * recipe.accumulate
    if recipe.whiten and not setup.progress.history:  # measuring a batch takes about as long as learning from it
        pixels += np.prod(batch.size) * whitening.IMAGES / recipe.batch
    steps_seconds = float(seconds_a_pixel * pixels)
    return steps_seconds + (_decoding_seconds(setup, len(epochs_left)) if device.type == "cpu" else 0)


def _decoding_seconds(setup: Setup, epochs: int) -> float:
    """Every image is decoded once, and those that the cache has no room for are in every epoch."""
    images = setup.training.images
    side = max(setup.card.imgsz)
    positions = itertools.cycle(range(len(setup.training)))
    seconds_an_image = _usual_seconds(lambda: images.read(next(positions), side))
    cache_bytes = USUAL_CACHE if setup.settings.cache is None else setup.settings.cache * GIB
    missed = max(1 - cache_bytes / (3 * cached_shapes(images, side).prod(1).sum()), 0)
    return float(seconds_an_image * len(setup.training) * (1 + missed * max(epochs - 1, 0)))


def _validation_seconds(setup: Setup, device: torch.device, epochs_left: int) -> float:
    every = setup.settings.val_every
    if not every:
        return 0.0
    split = setup.dataset.splits["val"]
    sample = split.subset(np.arange(len(split)) < _VALIDATION_IMAGES)
    model = copy.deepcopy(setup.model).eval()
    checkpoint = Checkpoint(architecture=model.architecture, card=setup.card, tensors=model.state_dict())
    pipeline = Pipeline(TorchEngine(checkpoint, device, model))
    seconds_an_image = _usual_seconds(lambda: detect_split(pipeline, sample, setup.dataset.classes)) / len(sample)
    return seconds_an_image * len(split) * math.ceil(epochs_left / every)


def _usual_seconds(work: Callable[[], object]) -> float:
    """The first call is left out, since it also sets its kernels up. The fastest would flatter a long run."""
    seconds = []
    for _ in range(_TRIALS):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])
