"""The processes of one run: this one alone, or those that torchrun started."""

import importlib
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from detector.errors import RunError, UserError

T = TypeVar("T")
# The other ranks wait while rank 0 fills a teacher's cache, scores or exports. If a rank dies, torchrun ends them all.
WAIT = timedelta(days=1)


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def parallel(self, network: nn.Module) -> Any:
        """The network, with its gradients averaged over the processes."""
        if self.size == 1:
            return network
        with warnings.catch_warnings():
            # Its successor, forward_sync_buffers, needs torch 2.13.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated", FutureWarning)
            return nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)

    def average(self, tensor: Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        """Do something once. Every rank gets its result or its error, so none is left waiting."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except (UserError, RunError, OSError) as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


def local_processes() -> int:
    """Those that train on this machine, and so share its cores and memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


@contextmanager
def join_world(device: torch.device, asked: str | int = "auto") -> Iterator[World]:
    """`asked` is `--device` as it was given."""
    size = int(os.environ.get("WORLD_SIZE", "1"))
    neighbours = local_processes()
    if size > 1 and neighbours > 1 and str(asked).removeprefix("cuda:").isdecimal():
        raise UserError(
            f"--device {asked} would put all {neighbours} processes on one GPU. Leave it out, so that each takes its "
            "own, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if size > 1 and device.type == "mps":
        raise UserError("torchrun cannot share an Apple GPU. Train without torchrun, or use --device cpu.")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if size == 1:
        yield World(device)
        return
    starts_group = not dist.is_initialized()
    if starts_group:
        # DistributedDataParallel imports this, and its default arguments would hold the process group for good.
        # Gloo's threads would then live on into Python's exit, where one that is still busy aborts the process.
        importlib.import_module("torch.distributed.nn")
        has_nccl = device.type == "cuda" and dist.is_nccl_available()  # Windows has none
        dist.init_process_group("nccl" if has_nccl else "gloo", timeout=WAIT)
    try:
        yield World(device=device, rank=dist.get_rank(), size=size)
    finally:
        if starts_group:
            dist.destroy_process_group()
