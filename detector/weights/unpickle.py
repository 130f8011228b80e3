"""Open a pickled Ultralytics checkpoint as plain data."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from detector.errors import UserError, some

# The only classes that a file may name, beside the tensors and containers that `weights_only` loading allows.
_CLASSES = {
    "ultralytics.nn.tasks": "DetectionModel",
    "ultralytics.nn.modules.conv": "Conv DWConv Concat",
    "ultralytics.nn.modules.block": "Attention Bottleneck C2f C2PSA C3k C3k2 PSABlock SPPF DFL",
    "ultralytics.nn.modules.head": "Detect",
    "ultralytics.nn.modules": "Conv Concat Bottleneck C2f SPPF DFL Detect",  # where the first YOLOv8 files have them
    "ultralytics.yolo.utils": "IterableSimpleNamespace",
    "ultralytics.utils": "IterableSimpleNamespace",
    "ultralytics.utils.loss": "E2ELoss E2EDetectLoss v8DetectionLoss BboxLoss DFLoss",
    "ultralytics.utils.tal": "TaskAlignedAssigner",
    "torch.nn.modules.batchnorm": "BatchNorm2d",
    "torch.nn.modules.container": "ModuleList Sequential",
    "torch.nn.modules.conv": "Conv2d",
    "torch.nn.modules.linear": "Identity",
    "torch.nn.modules.loss": "BCEWithLogitsLoss",
    "torch.nn.modules.pooling": "MaxPool2d",
    "torch.nn.modules.upsampling": "Upsample",
    "pathlib": "PosixPath WindowsPath",
    "pathlib._local": "PosixPath WindowsPath",
}
# And anything of these. Custom augmentations lie in `train_args`, with their random generators, and are never read.
_PACKAGES = ("albumentations.", "albucore.", "numpy.", "random.", "torch.nn.modules.activation.")
_OTHERS = {
    "SegmentationModel": "a segmentation model",
    "PoseModel": "a pose model",
    "OBBModel": "an oriented-box (OBB) model",
    "ClassificationModel": "a classification model",
    "RTDETRDetectionModel": "an RT-DETR model",
    "WorldModel": "a YOLO-World model",
    "YOLOEModel": "a YOLOE model",
    "YOLOESegModel": "a YOLOE model",
    "v10Detect": "a YOLOv10 model",
    "A2C2f": "a YOLO12 model",
    "RepNCSPELAN4": "a YOLOv9 model",
    "C3": "a YOLOv5 model",
}


class Inert:
    """Stands in for a class. It keeps the attributes that the file gives it, and has no behaviour."""

    def __init__(self, *_: object) -> None:
        """Any arguments are dropped."""

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


_KNOWN = {f"{module}.{name}" for module, names in _CLASSES.items() for name in names.split()}


def unreadable(path: Path, what: str) -> UserError:
    return UserError(f"{path} is {what}. Only YOLO26, YOLO11 and YOLOv8 detection weights can be read.")


def read_pickle(path: Path) -> Any:
    """Every class and function that the file names is replaced by an inert stand-in, so none of them runs."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is cut off, or is not a PyTorch checkpoint. Download or copy it again.")
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)  # reads the pickle without running it
        bare = {name.rpartition(".")[2] for name in named}
        if other := next((what for name, what in _OTHERS.items() if name in bare), None):
            raise unreadable(path, other)
        if strangers := sorted(name for name in set(named) - _KNOWN if not name.startswith(_PACKAGES)):
            raise unreadable(path, f"refused, and none of it was run: it asks for {some(strangers)}")
        stand_ins: list[Any] = [(type(name.rpartition(".")[2], (Inert,), {}), name) for name in named]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except UserError:
        raise
    except Exception as error:  # a damaged archive or pickle can raise nearly any type
        raise unreadable(path, f"refused: it is damaged, or holds more than weights ({type(error).__name__})") from None


def layers_of(module: Inert, prefix: str = "") -> Iterator[tuple[str, Inert]]:
    """What `named_modules` would give for the module that this stands in for. Each name ends in a dot."""
    yield prefix, module
    for name, child in vars(module)["_modules"].items():
        if child is not None:
            yield from layers_of(child, f"{prefix}{name}.")


def tensors_of(module: Inert) -> Iterator[tuple[str, Tensor]]:
    """What `state_dict` would give."""
    for prefix, layer in layers_of(module):
        for name, tensor in (vars(layer)["_parameters"] | vars(layer)["_buffers"]).items():
            if isinstance(tensor, Tensor):
                yield prefix + name, tensor.detach()
