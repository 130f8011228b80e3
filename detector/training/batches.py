"""The batches that one process trains on."""

import logging
import math
import os
from collections.abc import Iterator

from detector.config.recipe import Recipe
from detector.data.sampling.augment import Sampler
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.clips import ClipSampler
from detector.data.sampling.loader import Batch, Request, Samples, load_batches
from detector.data.sampling.unlabelled import WithUnlabelled
from detector.runtime.cores import usable_cores
from detector.training.distributed import World
from detector.training.prepare import Setup

log = logging.getLogger(__name__)


def requests(recipe: Recipe, first_epoch: int, rank: int = 0, processes: int = 1) -> Iterator[Request]:
    """One process's share of every batch. The last batch of an epoch wraps round, so all have one size."""
    share = recipe.batch // processes
    for epoch in range(first_epoch, recipe.epochs):
        augmentation = recipe if epoch < recipe.mosaic_epochs else recipe.model_copy(update={"mosaic": 0.0})
        for number in range(recipe.steps_per_epoch * recipe.accumulate):
            first = number * recipe.batch + rank * share
            yield Request(epoch, range(first, first + share), recipe.imgsz_schedule[epoch], augmentation)


def make_sampler(setup: Setup) -> Samples:
    settings, recipe, split = setup.settings, setup.record.recipe, setup.training
    side, budget = recipe.imgsz_schedule[-1], int(settings.cache * 2**30)
    cache = ImageCache(split.images, side, budget, settings.reduce_jpeg)
    if settings.tile and cache.held < len(split):
        needed = math.ceil(cache.starts[-1] / 2**30)
        log.warning(f"Tiles that miss the cache each decode their whole image, which is slow. Use --cache {needed}.")
    stills = Sampler(split, cache, settings.seed, setup.model.stride)
    if recipe.clip_frames > 1:
        return ClipSampler(stills, recipe.clip_frames, recipe.still_epochs)
    if setup.unlabelled is None:
        return stills
    rest = ImageCache(setup.unlabelled, side, budget - cache.pixels.nbytes, settings.reduce_jpeg)
    return WithUnlabelled(stills, split, rest)


def stream_batches(setup: Setup, world: World) -> Iterator[Batch]:
    """From the first epoch that is not yet done to the end of the run."""
    workers = setup.settings.workers
    if workers is None:  # on a CPU, the cores are better spent on the network
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        workers = 0 if world.device.type == "cpu" else min(16, max(usable_cores() // neighbours - 1, 1))
    wanted = requests(setup.record.recipe, len(setup.progress.history), world.rank, world.size)
    return load_batches(make_sampler(setup), wanted, workers, world.device.type == "cuda")
