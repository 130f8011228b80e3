"""Batches for a whole run, from one stream, so that workers start once and run ahead across epochs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from detector.config.recipe import Augmentation
from detector.data.sampling.augment import Sample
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
    tiles: Tensor = torch.empty(0)  # [batch, 4, 6]: where each sample's images lie, as in `Sample`


def make_batch(sampler: Samples, request: Request) -> Batch:
    samples = sampler.samples(request.epoch, request.indices, request.side, request.augmentation)
    images, boxes, labels, tiles = zip(*samples, strict=True)
    batch_idx = np.repeat(np.arange(len(samples)), [len(own) for own in labels])
    arrays = np.stack(images), np.concatenate(boxes), np.concatenate(labels), batch_idx, np.stack(tiles)
    return Batch(*map(torch.from_numpy, arrays))


def load_batches(sampler: Samples, requests: Iterable[Request], workers: int, pin: bool) -> Iterator[Batch]:
    """Batches in the order of their requests, the same for any number of workers.

    Each worker is a thread. Where processes can be forked, it only waits for one, which keeps the interpreter's lock
    free for the training loop. Elsewhere it does the work itself, mostly in Pillow and OpenCV, which release that
    lock: a spawned process would run the user's script again, and could not share the cache.
    """
    if not workers:
        for request in requests:
            batch = make_batch(sampler, request)
            yield _pinned(batch) if pin else batch
        return
    gpu = torch.cuda.current_device() if pin else -1
    with ExitStack() as stack:
        idle: SimpleQueue[Callable[[Request], Batch]] = SimpleQueue()
        for worker in _start_workers(sampler, workers, stack):
            idle.put(worker)

        def fetch(request: Request) -> Batch:
            worker = idle.get()
            try:
                batch = worker(request)
            finally:
                idle.put(worker)
            if not pin:
                return batch
            with torch.cuda.device(gpu):  # a new thread would otherwise open a context on the first GPU
                return _pinned(batch)

        threads = ThreadPoolExecutor(workers, "loader")
        stack.callback(threads.shutdown, cancel_futures=True)
        pending: deque[Future[Batch]] = deque()
        for request in requests:
            pending.append(threads.submit(fetch, request))
            if len(pending) > AHEAD * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _start_workers(sampler: Samples, count: int, stack: ExitStack) -> list[Callable[[Request], Batch]]:
    if not can_fork():
        return [partial(make_batch, sampler)] * count

    def as_arrays(request: Request) -> list[np.ndarray]:
        """Pickling a tensor would copy it several times."""
        return [tensor.numpy() for tensor in make_batch(sampler, request)]

    def as_batch(worker: Callable[[Request], list[Any]], request: Request) -> Batch:
        return Batch(*map(torch.from_numpy, worker(request)))

    return [partial(as_batch, worker) for worker in stack.enter_context(forked_workers(as_arrays, count))]


def _pinned(batch: Batch) -> Batch:
    return Batch(*(tensor.pin_memory() for tensor in batch))
