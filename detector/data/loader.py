"""Batches for a whole run, from one stream, so that workers start once and run ahead across epochs."""

import signal
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from detector.config.recipe import Augmentation
from detector.data.augment import Sampler
from detector.errors import UserError


class Request(NamedTuple):
    """All that decides a batch, beside the seed."""

    epoch: int
    indices: range
    side: int
    augmentation: Augmentation


class Batch(NamedTuple):
    images: Tensor  # [batch, side, side, 3], uint8 RGB
    boxes: Tensor  # [objects, 4], xyxy in pixels
    labels: Tensor  # [objects]
    batch_idx: Tensor  # [objects]: which image


def make_batch(sampler: Sampler, request: Request) -> Batch:
    samples = [sampler.sample(request.epoch, index, request.side, request.augmentation) for index in request.indices]
    images, boxes, labels = zip(*samples, strict=True)
    batch_idx = np.repeat(np.arange(len(samples)), [len(own) for own in labels])
    return Batch(*map(torch.from_numpy, (np.stack(images), np.concatenate(boxes), np.concatenate(labels), batch_idx)))


class _Batches(Dataset[Batch | UserError]):
    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def __getitem__(self, request: Request) -> Batch | UserError:
        try:
            return make_batch(self.sampler, request)
        except UserError as error:  # raised in a worker, it would come back wrapped in a traceback
            return error


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle


def load_batches(sampler: Sampler, requests: Iterable[Request], workers: int, pin: bool) -> Iterator[Batch]:
    loader = DataLoader(
        _Batches(sampler),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # the loader draws a seed, which must not come from the one that dropout uses
    )
    for batch in loader:
        if isinstance(batch, UserError):
            raise batch
        yield batch
