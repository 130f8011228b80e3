"""A teacher's maps for a set of images: cut to their principal components, and kept on disk by content."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from torch import Tensor

from detector.data.records import Images
from detector.errors import UserError
from detector.runtime.console import progress_bar
from detector.runtime.files import remove_abandoned, replacing
from detector.runtime.hardware import autocast, fast_dtype
from detector.training.distillation.teachers import Teacher

log = logging.getLogger(__name__)

COMPONENTS = 64
SAMPLED_BYTES = 2**28  # of the teacher's own maps, which wait in memory until the components are known
CACHE_BYTES = 10 * 2**30  # past this, the features that were used longest ago are removed
_CELL_BYTES = 2 * COMPONENTS
_READ_AHEAD = 4  # images
_METHOD = 1  # raise this with any change to what is computed


class Features:
    """One [rows, columns, COMPONENTS] map an image, in a mapped file, so that memory holds only what is being read."""

    def __init__(self, teacher: Teacher, images: Images) -> None:
        self.teacher = teacher
        self.images = images
        self.grids = np.array([teacher.grid(size) for size in images.sizes.tolist()])
        self.starts = np.concatenate([[0], np.cumsum(self.grids.prod(1))])
        self.bytes = _CELL_BYTES * int(self.starts[-1])
        digest = hashlib.sha256(repr((_METHOD, COMPONENTS, teacher.key, images.pixel_range)).encode())
        for column in (images.digests, images.apply_exif, images.windows):
            digest.update(column.tobytes())
        self.path = user_cache_path("detector") / "features" / f"{digest.hexdigest()[:32]}.f16"

    def open(self, device: torch.device) -> None:
        """Compute the maps unless they are cached. Of runs that start together, one computes and the rest wait."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(self.path.parent)
        with _lock_of(self.path):
            _make_room(self.path, self.bytes)
            if not (self.path.exists() and self.path.stat().st_size == self.bytes):
                self._compute(device)
            with suppress(PermissionError):  # another user's file, in a shared cache
                os.utime(self.path)  # which marks it as used
            self.cells = np.memmap(self.path, np.float16, "r").reshape(-1, COMPONENTS)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.cells[self.starts[index] : self.starts[index + 1]].reshape(*self.grids[index], COMPONENTS)

    @torch.no_grad()
    def _compute(self, device: torch.device) -> None:
        if self.bytes > shutil.disk_usage(self.path.parent).free:
            raise UserError(f"The teacher's features need {self.bytes / 1e9:.1f} GB in {self.path.parent}. Free it.")
        self.teacher.load(device)
        log.info(f"Caching the teacher's features of {len(self.grids):,} images in {self.path}.")
        maps = self._maps(device)
        sampled: list[tuple[int, Tensor]] = []
        for index, cells in maps:
            sampled.append((index, cells))
            if len(sampled) * cells.nbytes >= SAMPLED_BYTES:
                break
        mean, axes = principal_axes([cells for _, cells in sampled], COMPONENTS)
        with replacing(self.path) as partial, partial.open("wb") as file:
            for index, cells in chain(sampled, maps):
                file.seek(_CELL_BYTES * int(self.starts[index]))
                components = (cells.float() - mean) @ axes
                file.write(components.half().numpy().tobytes())

    def _maps(self, device: torch.device) -> Iterator[tuple[int, Tensor]]:
        """Each image's [cells, channels]. The order is shuffled, so that the first few stand for all."""
        order = np.random.default_rng(0).permutation(len(self.grids)).tolist()
        dtype = fast_dtype(device)
        with ThreadPoolExecutor() as pool, progress_bar("Teacher", len(order)) as advance:
            for start in range(0, len(order), _READ_AHEAD):
                chunk = order[start : start + _READ_AHEAD]
                for index, image in zip(chunk, pool.map(self.images.read, chunk), strict=True):
                    with autocast(device, dtype):
                        cells = self.teacher(image).flatten(0, 1)
                    yield index, cells.to("cpu", torch.float16)
                    advance()


def _lock_of(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"))


def _make_room(needed: Path, needed_bytes: int) -> None:
    """Bring the cache within its bound, which only `needed` may pass. A mapped file stays readable once removed."""
    others = {}
    for path in needed.parent.glob("[!.]*.f16"):
        with suppress(FileNotFoundError):  # another run has just removed it
            others[path] = path.stat()
    others.pop(needed, None)
    total = needed_bytes + sum(stat.st_size for stat in others.values())
    for path in sorted(others, key=lambda path: others[path].st_mtime):
        if total <= CACHE_BYTES:
            return
        # Another run may be about to map the file, and Windows refuses to remove one that is mapped.
        with suppress(Timeout, PermissionError), _lock_of(path).acquire(timeout=0):
            path.unlink(missing_ok=True)
            total -= others[path].st_size


def principal_axes(samples: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The mean of [n, channels] samples, and the [channels, count] matrix that gives their whitened components."""
    total = sum(len(cells) for cells in samples)
    mean = torch.stack([cells.float().sum(0) for cells in samples]).sum(0) / total
    covariance = torch.zeros(len(mean), len(mean), dtype=torch.float64)
    for cells in samples:
        centred = cells.float() - mean
        covariance += centred.T @ centred / total
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)  # the smallest first
    variances = eigenvalues.flip(-1)[:count]
    axes = eigenvectors.flip(-1)[:, :count]
    axes = axes / (variances + 1e-4 * variances[0] + 1e-12).sqrt()
    return mean, torch.nn.functional.pad(axes.float(), (0, count - axes.shape[1]))
