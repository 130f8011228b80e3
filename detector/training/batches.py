"""The batches that one process trains on."""

import logging
import math
from collections.abc import Iterator

import psutil

from detector.config.recipe import Recipe
from detector.data.sampling.augment import Sampler, WithUnlabelled
from detector.data.sampling.cache import ImageCache, cached_shapes
from detector.data.sampling.clips import ClipSampler
from detector.data.sampling.loader import Batch, Request, Samples, load_batches
from detector.runtime.cores import usable_cores
from detector.training.distributed import World, local_processes
from detector.training.setup import Setup

log = logging.getLogger(__name__)

GIB = 2**30
USUAL_CACHE = 2 * GIB
LARGEST_AUTOMATIC_CACHE = 8 * GIB  # a container may have far less memory than its machine reports
MOST_WORKERS = 16


def requests(recipe: Recipe, first_epoch: int, rank: int = 0, processes: int = 1) -> Iterator[Request]:
    """One process's part of every batch. The last batch of an epoch wraps round, so all have one size."""
    per_process = recipe.batch // processes
    for epoch in range(first_epoch, recipe.epochs):
        augmentation = recipe if epoch < recipe.mosaic_epochs else recipe.model_copy(update={"mosaic": 0.0})
        for number in range(recipe.steps_per_epoch * recipe.accumulate):
            first = number * recipe.batch + rank * per_process
            yield Request(epoch, range(first, first + per_process), recipe.imgsz_schedule[epoch], augmentation)


def make_sampler(setup: Setup) -> Samples:
    recipe = setup.record.recipe
    side = recipe.imgsz_schedule[-1]
    reduce_jpeg = setup.card.preprocess.reduce_jpeg
    budget = _cache_bytes(setup)
    cache = ImageCache(setup.training.images, side, budget, reduce_jpeg)
    stills = Sampler(setup.training, cache, setup.settings.seed, setup.model.stride)
    if recipe.clip_frames > 1:
        return ClipSampler(stills, recipe.clip_frames, recipe.still_epochs)
    if setup.unlabelled is None:
        return stills
    unlabelled_cache = ImageCache(setup.unlabelled, side, budget - cache.pixels.nbytes, reduce_jpeg)
    return WithUnlabelled(stills, setup.training, unlabelled_cache)


def _cache_bytes(setup: Setup) -> int:
    """A tile that misses the cache decodes its whole image, so tiles get as much memory as can be spared."""
    given = setup.settings.cache
    budget = USUAL_CACHE if given is None else int(given * GIB)
    if not setup.card.preprocess.tile:
        return budget
    needed = 3 * int(cached_shapes(setup.training.images, max(setup.card.imgsz)).prod(1).sum())
    spare = min(psutil.virtual_memory().available // 2 // local_processes(), LARGEST_AUTOMATIC_CACHE)
    if given is None and budget < min(needed, spare):
        budget = min(needed, spare)
        log.info(f"The run uses --cache {budget / GIB:.1f}, as each tile that misses it decodes its whole image.")
    if budget < needed:
        log.warning(
            "Tiles that miss the cache each decode their whole image, which is slow. "
            f"If there is that much memory, use --cache {math.ceil(needed / GIB)}."
        )
    return budget


def stream_batches(setup: Setup, world: World) -> Iterator[Batch]:
    """From the first epoch that is not yet done to the end of the run."""
    workers = setup.settings.workers
    if workers is None:
        spare_cores = max(usable_cores() // local_processes() - 1, 1)
        # On a CPU, the cores are better spent on the network.
        workers = 0 if world.device.type == "cpu" else min(spare_cores, MOST_WORKERS)
    remaining = requests(setup.record.recipe, len(setup.progress.history), world.rank, world.size)
    return load_batches(make_sampler(setup), remaining, workers, pin=world.device.type == "cuda")
