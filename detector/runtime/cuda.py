"""Find out whether a CUDA GPU works before any work is given to it, and name the fix where it does not."""

import functools
import platform
import shutil
import warnings

import torch

from detector.errors import first_line

_GET_TORCH = "https://pytorch.org/get-started/locally/"


def run_kernel(number: int) -> None:
    """A GPU may be listed, and take tensors, and still have no kernel that it can run."""
    torch.ones(8, device=torch.device("cuda", number)).add(1).sum().item()


@functools.cache
def gpu_problem(number: int) -> str | None:
    """Why this GPU cannot be used, with the fix. None if it works."""
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch says the same at length, and then fails
            run_kernel(number)
    except RuntimeError as error:
        return _explain(number, error)
    return None


def _explain(number: int, error: RuntimeError) -> str:
    build = f"torch {torch.__version__}"
    if "no kernel image" in str(error):
        major, minor = torch.cuda.get_device_capability(number)
        which = "CUDA 12.6, which has them for older cards" if (major, minor) < (7, 5) else "the newest CUDA"
        return (
            f"{build} has no kernels for GPU {number}, whose compute capability is {major}.{minor}. "
            f"Install torch and torchvision for {which}: see {_GET_TORCH}"
        )
    if "too old" in str(error) or "driver version is insufficient" in str(error):
        return (
            f"The NVIDIA driver is too old for {build}, which needs CUDA {torch.version.cuda}. "
            f"Update the driver, or install torch and torchvision for an older CUDA: see {_GET_TORCH}"
        )
    return f"GPU {number} does not start: {first_line(error)} Check it with `nvidia-smi`."


def build_problem() -> str | None:
    """Where torch was built for the CPU alone, on a system that has CUDA builds."""
    if torch.version.cuda or torch.version.hip or platform.system() == "Darwin":
        return None
    origin = ", as PyPI's is on Windows" if platform.system() == "Windows" else ""
    return (
        f"torch {torch.__version__} was built without CUDA{origin}. For a GPU, install a CUDA build: see {_GET_TORCH}"
    )


def may_have_gpu() -> bool:
    """Whether a user could be surprised to get the CPU from a build without CUDA."""
    return platform.system() == "Windows" or shutil.which("nvidia-smi") is not None
