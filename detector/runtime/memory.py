"""Recognise running out of memory, whichever library reports it. None of them is imported for that."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from detector.errors import RunError, UserError

ADVICE = "Lower --batch or --imgsz, or close other programs."

# PyTorch on the CPU, OpenCV and ONNX Runtime raise their general errors, so only the wording tells.
_WORDING = re.compile(
    r"out of memory|(insufficient|not enough|can(no|')t allocate) memory|failed to allocate"
    r"|bad_alloc|bad allocation|STATUS_ALLOC_FAILED|smaller than requested bytes",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, UserError):  # a reader may have taken a failed allocation for a damaged file
        return is_out_of_memory(error.__context__)
    if isinstance(error, OSError):  # its text holds a file's name, which could say anything
        return error.errno == errno.ENOMEM
    from_library = isinstance(error, RuntimeError) or type(error).__module__.startswith(("cv2", "onnxruntime"))
    return from_library and bool(_WORDING.search(str(error)))


@contextmanager
def reporting_out_of_memory(advice: str = ADVICE) -> Iterator[None]:
    """Turn a failed allocation into a one-line `RunError`. It also works as a decorator."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(f"Ran out of memory. {advice}") from error
