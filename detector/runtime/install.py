"""What an install may lack, and the one line that a command then says."""

import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager

from detector.errors import UserError

FULL_ONLY = frozenset({"onnx_ir", "onnxscript", "onnxslim", "psutil", "safetensors", "torch", "torchvision"})
SCORING_EXTRA = frozenset({"imagehash", "matplotlib", "scipy"})
_ABSENT_LIBRARY = re.compile(r"(\S+): cannot open shared object file")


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
    except ImportError as error:
        package = (error.name or "").partition(".")[0]
        is_absent = isinstance(error, ModuleNotFoundError)
        if is_absent and package in FULL_ONLY | SCORING_EXTRA:
            raise needs_full_install(package) from None
        if is_absent and package == "cv2":
            raise UserError("OpenCV is not installed. Run `pip install opencv-python-headless`.") from None
        if package == "cv2" and (library := _ABSENT_LIBRARY.match(str(error))):
            raise UserError(
                f"OpenCV needs {library[1]}, which this system lacks. Run `apt install libgl1 libglib2.0-0`, or "
                "use the build without windows: `pip uninstall opencv-python && pip install opencv-python-headless`."
            ) from None
        raise
