"""Recognise running out of memory, whichever library reports it. None of them is imported for that."""

import errno
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from detector.errors import RunError, UserError

# PyTorch on the CPU, OpenCV and ONNX Runtime raise their general errors, so only the wording tells.
# Under `ulimit -v`, it may be an import that fails.
_WORDING = re.compile(
    r"out of memory|(insufficient|not enough|can(no|')t allocate) memory|failed to allocate"
    r"|bad_alloc|bad allocation|STATUS_ALLOC_FAILED|smaller than requested bytes|invalid buffer size"
    r"|failed to map segment",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, UserError):  # a reader may have taken a failed allocation for a damaged file
        return is_out_of_memory(error.__context__)
    if error is None or isinstance(error, RunError):  # that one has its own advice
        return False
    if isinstance(error, OSError):  # its text may hold a file's name, which could say anything
        return error.errno == errno.ENOMEM or str(error).startswith("out of memory")  # Pillow's has no number
    library = type(error).__module__.partition(".")[0]
    if isinstance(error, RuntimeError | ImportError) or library in ("cv2", "onnxruntime"):
        return bool(_WORDING.search(str(error))) or is_out_of_memory(error.__cause__)  # the exporter wraps errors
    return False


@contextmanager
def reporting_out_of_memory(settings: Collection[str] = ()) -> Iterator[None]:
    """Turn a failed allocation into a one-line `RunError`. Its advice names only flags that are among `settings`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        flags = " or ".join(f"--{name}" for name in ("batch", "imgsz") if name in settings)
        advice = f"Lower {flags}, or close other programs." if flags else "Close other programs and try again."
        raise RunError(f"Ran out of memory. {advice}") from error
