"""Choose a device, and what it can do natively."""

import ctypes
import functools
import logging
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from detector.errors import UserError, unknown
from detector.runtime import cuda

log = logging.getLogger(__name__)


def choose_device(name: str | int) -> torch.device:
    text = str(name).strip().lower()
    if text == "auto":
        text = _best_device()
    if text == "cuda":
        text = os.environ.get("LOCAL_RANK", "0")
    number = text.removeprefix("cuda:")
    if number.isdecimal():
        return _chosen_gpu(int(number), name)
    if "," in text:
        raise UserError(f"--device {name}: give one device. To train on several, use `torchrun ... train.py`.")
    if text not in ("cpu", "mps"):
        raise UserError(f"--device: {unknown('device', name, ['auto', 'cpu', 'cuda', 'mps'])}")
    if text == "mps" and not torch.backends.mps.is_available():
        raise UserError("--device mps: this machine has no Apple GPU. Use --device cpu, or leave it out.")
    return torch.device(text)


def _chosen_gpu(number: int, name: str | int) -> torch.device:
    count = torch.cuda.device_count()
    if number >= count:
        lack = f"this machine has {count} CUDA GPUs. Use --device cpu, or leave it out."
        raise UserError(f"--device {name}: {cuda.build_problem() or lack}")
    if problem := cuda.gpu_problem(number):
        raise UserError(f"--device {name}: {problem}")
    return torch.device("cuda", number)


def _best_device() -> str:
    """`device_count` asks the driver, and so counts a GPU that this torch cannot use."""
    if torch.cuda.device_count():
        problem = cuda.gpu_problem(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
        if problem is None:
            return "cuda"
    elif torch.backends.mps.is_available():
        return "mps"
    else:
        problem = cuda.build_problem() if cuda.may_have_gpu() else None
    if problem:
        log.warning(f"This runs on the CPU. {problem}")
    return "cpu"


def memory_format(device: torch.device, training: bool, channels_last: bool | None = None) -> torch.memory_format:
    """Channels-last is the faster layout, but for two platforms where it is reported to do harm."""
    if channels_last is None:
        slow = device.type == "cuda" and platform.system() == "Windows"  # Ultralytics PR 26105
        # BatchNorm's backward pass: pytorch issues 175189 and 181411.
        wrong = training and device.type == "mps" and torch.__version__ < "2.14"
        channels_last = not (slow or wrong)
    return torch.channels_last if channels_last else torch.contiguous_format


def network_input(images: torch.Tensor, device: torch.device, layout: torch.memory_format) -> torch.Tensor:
    """From uint8 [batch, height, width, 3] to [batch, 3, height, width] in 0 to 1."""
    planes = images.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)
    return planes.to(torch.float32, memory_format=layout).div_(255)


def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest float that the device computes natively. Emulated bf16 is some 80 times slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    features = torch.cpu.get_capabilities()
    native = device.type == "cpu" and (features.get("avx512_bf16") or features.get("amx_bf16"))
    # oneDNN alone says yes to any AVX-512. The processor alone knows nothing of ONEDNN_MAX_CPU_ISA.
    if native and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """PyTorch has one setting for the whole program, so it is put back afterwards."""
    if threads is None:
        yield
        return
    earlier = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(earlier)


@contextmanager
def tuning_kernels(enabled: bool) -> Iterator[None]:
    """cuDNN times its kernels anew for each shape. That pays in training, which has few, and not in validation."""
    earlier = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = earlier


@functools.cache
def tune_allocator() -> None:
    """Set glibc up for training on the CPU, for the rest of the process.

    Left alone, it returns each step's activations to the system, only to fault them in again, 4 kB at a time.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold = -1  # these two are from malloc.h
    mmap_max = -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, -1)
    libc.mallopt(mmap_max, 0)
    # Grow the heap once and ask for huge pages there. Until it is written, that range takes no memory.
    libc.malloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(4 * 2**30)
    if start := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
