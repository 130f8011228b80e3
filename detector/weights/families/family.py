"""The record of a family of pretrained weights: all that other code may know of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from detector.runtime.files import file_digest
from detector.stored.checkpoint import Checkpoint

COCO_CLASSES = 80
# Other projects run their models without these options of ours.
AS_RELEASED = {"rect": False, "reduce_jpeg": False, "multi_label": False, "voters": 0}


class ReleasedFile(NamedTuple):
    title: str  # of its model, in messages
    scale: str
    sha256: str | None = None


class FineTuning(NamedTuple):
    """Defaults for a network that has learnt to detect on a large data set. It has much to lose and little to learn."""

    loaded_lr: float = 0.35  # in a run of 15 epochs
    class_gain: float = 1.0
    tal_topk: int = 14
    target_power: float = 1.5
    zoom: float = 0.25  # in a run of 15 epochs
    hold_stride: int = 4
    hold_statistics: bool = True
    hold_head_statistics: bool = True
    whiten: bool = True


@dataclass(frozen=True)
class Family:
    name: str  # as a model YAML's `weights` names it, and as fine-tuned weights store it
    suffixes: tuple[str, ...]  # of its files, the usual one first

    # Both functions take a file's content as `read_pickle` gives it: plain data, of which nothing has run.
    recognises: Callable[[Any], bool]
    read: Callable[[Any, Path], Checkpoint]  # gives the network too

    url: str  # of the folder that holds the released files
    files: Mapping[str, ReleasedFile]  # by name; all are trained on COCO
    licence: str
    cache_folder: str = "weights"  # in the user's cache folder

    # The shipped YAMLs that train from these weights when a command names no model, with NMS and without.
    model: str | None = None
    nms_free_model: str | None = None

    imgsz: int | None = None  # to fine-tune at, where the files do not store their own
    fine_tuning: FineTuning = FineTuning()  # noqa: RUF009 (it is immutable)

    @property
    def file_by_scale(self) -> dict[str, str]:
        return {file.scale: name for name, file in self.files.items()}

    def released_as(self, path: Path, classes: int) -> ReleasedFile | None:
        """The released file that this one is: by its name and COCO's classes, or else by its hash."""
        if classes != COCO_CLASSES:
            return None
        if path.name in self.files:
            return self.files[path.name]
        digest = file_digest(path)
        return next((file for file in self.files.values() if file.sha256 == digest), None)
