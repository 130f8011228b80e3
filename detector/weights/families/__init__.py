"""Other projects' weights files. A family is one module here, and one line in `FAMILIES`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from detector.stored.checkpoint import Checkpoint
from detector.weights.families import ultralytics, yolox
from detector.weights.families.release import Release


class Family(NamedTuple):
    """Both functions take a file's content as `read_pickle` gives it: plain data, of which nothing has run."""

    recognises: Callable[[Any], bool]
    read: Callable[[Any, Path], Checkpoint]
    release: Release


_ULTRALYTICS_RELEASE = Release(
    url="https://github.com/ultralytics/assets/releases/download/v8.4.0",
    files={f"yolo{version}{scale}.pt": None for version in ("26", "12", "11", "v8") for scale in "nsmlx"},
    licence="AGPL-3.0, which Ultralytics applies to fine-tunes too",
    cache_folder="ultralytics",
)

FAMILIES = {
    "YOLOX": Family(yolox.is_yolox, yolox.read_yolox, yolox.RELEASE),
    "Ultralytics": Family(ultralytics.is_ultralytics, ultralytics.read_ultralytics, _ULTRALYTICS_RELEASE),
}
