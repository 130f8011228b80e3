"""Batches for a whole run, from one stream, so that workers start once and run ahead across epochs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from detector.config.recipe import Augmentation
from detector.data.sampling.augment import Placements, Sample
from detector.data.sampling.workers import can_fork, forked_workers

AHEAD = 2  # batches a worker


class Samples(Protocol):
    def samples(self, epoch: int, indices: range, side: int, settings: Augmentation) -> list[Sample]: ...


class Request(NamedTuple):
    """All that decides a batch, beside the seed."""

    epoch: int
    indices: range
    side: int
    augmentation: Augmentation


class Batch(NamedTuple):
    images: Tensor  # [batch, height, width, 3], uint8 RGB
    boxes: Tensor  # [objects, 4], xyxy in pixels
    labels: Tensor  # [objects]
    batch_idx: Tensor  # [objects]: which image
    placements: Placements | None = None  # which stay on the host

    @property
    def size(self) -> tuple[int, int]:
        return self.images.shape[1], self.images.shape[2]


class _Arrays(NamedTuple):
    """A batch as a worker hands it over. Pickling a tensor would copy it several times."""

    images: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    batch_idx: np.ndarray
    placements: Placements


def make_batch(sampler: Samples, request: Request) -> Batch:
    return _as_batch(_make_arrays(sampler, request), pin=False)


def _make_arrays(sampler: Samples, request: Request) -> _Arrays:
    samples = sampler.samples(request.epoch, request.indices, request.side, request.augmentation)
    images, boxes, labels, placements = zip(*samples, strict=True)
    object_counts = [len(sample.labels) for sample in samples]
    return _Arrays(
        images=np.stack(images),
        boxes=np.concatenate(boxes),
        labels=np.concatenate(labels),
        batch_idx=np.repeat(np.arange(len(samples)), object_counts),
        placements=Placements(*map(np.stack, zip(*placements, strict=True))),
    )


def _as_batch(arrays: _Arrays, pin: bool) -> Batch:
    def as_tensor(array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if pin else tensor

    return Batch(
        images=as_tensor(arrays.images),
        boxes=as_tensor(arrays.boxes),
        labels=as_tensor(arrays.labels),
        batch_idx=as_tensor(arrays.batch_idx),
        placements=arrays.placements,
    )


def load_batches(sampler: Samples, requests: Iterable[Request], workers: int, pin: bool) -> Iterator[Batch]:
    """Batches in the order of their requests, the same for any number of workers.

    Each worker is a thread. Where processes can be forked, it only waits for one, which keeps the interpreter's lock
    free for the training loop. Elsewhere it does the work itself, mostly in Pillow and OpenCV, which release that
    lock: a spawned process would run the user's script again, and could not share the cache.
    """
    make_arrays = partial(_make_arrays, sampler)
    if not workers:
        for request in requests:
            yield _as_batch(make_arrays(request), pin)
        return
    gpu = torch.cuda.current_device() if pin else -1
    with ExitStack() as stack:
        idle: SimpleQueue[Callable[[Request], _Arrays]] = SimpleQueue()
        started = stack.enter_context(forked_workers(make_arrays, workers)) if can_fork() else [make_arrays] * workers
        for worker in started:
            idle.put(worker)

        def fetch(request: Request) -> Batch:
            worker = idle.get()
            try:
                arrays = worker(request)
            finally:
                idle.put(worker)
            # To pin memory, a new thread would otherwise open a context on the first GPU.
            with torch.cuda.device(gpu) if pin else nullcontext():
                return _as_batch(arrays, pin)

        threads = ThreadPoolExecutor(workers, "loader")
        stack.callback(threads.shutdown, cancel_futures=True)
        pending: deque[Future[Batch]] = deque()
        for request in requests:
            pending.append(threads.submit(fetch, request))
            if len(pending) > AHEAD * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
