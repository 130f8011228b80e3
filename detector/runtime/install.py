"""What the light install lacks, and the one line that a command says when it needs more."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from detector.errors import UserError

FULL_ONLY = frozenset({"onnx_ir", "onnxscript", "onnxslim", "psutil", "safetensors", "torch", "torchvision"})
SCORING_EXTRA = frozenset({"imagehash", "matplotlib", "scipy"})


def has(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def needs_scoring_extra(what: str) -> UserError:
    return UserError(f"{what} needs the `scoring` extra of the light install: `pip install './light[scoring]'`.")


def needs_full_install(missing: str) -> UserError:
    return UserError(
        f"This needs {missing}, which the light install leaves out: it runs only `predict` and `val`, on ONNX "
        "files. For everything, run `pip install .` in the checkout."
    )


@contextmanager
def reporting_light_install() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in FULL_ONLY | SCORING_EXTRA:
            raise
        raise needs_full_install(package) from None
