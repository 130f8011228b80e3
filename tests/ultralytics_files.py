"""Checkpoints that Ultralytics itself builds, from the YAML files of the installed package."""

import copy
from unittest import mock

import numpy as np
import torch

from tests.support import liven

NAMES = ["circle", "square", "other", "more", "most"]


def small_yaml():
    """A few rows, written for these tests, with a width in place of scales as the first YOLOv8 files have."""
    backbone = [
        [-1, 1, "Conv", [32, 3, 2]],
        [-1, 1, "Conv", [32, 3, 4]],
        [-1, 1, "C2f", [32, True]],
        [-1, 1, "Conv", [64, 3, 2]],
        [-1, 1, "SPPF", [64, 5]],
    ]
    head = [
        [-1, 1, "nn.Upsample", ["None", 2, "nearest"]],
        [[-1, 2], 1, "Concat", [1]],
        [-1, 1, "C2f", [48]],
        [[7, 4], 1, "Detect", ["nc"]],
    ]
    return {"nc": 3, "depth_multiple": 0.33, "width_multiple": 0.5, "backbone": backbone, "head": head}


def their_yaml(name, narrow=False):
    """`name` has the scale, as in yolo11n.yaml. `narrow` leaves no map wider than 64 at scale n."""
    from ultralytics.nn.tasks import yaml_model_load

    values = yaml_model_load(name)
    if narrow:
        values["scales"] = {scale: [*factors[:2], 256] for scale, factors in values["scales"].items()}
    return values


def insert_row(values, after, row):
    """As a careful user would: all that read row `after` now read the new one, and later numbers move up."""
    rows = values["backbone"] + values["head"]
    for other in rows:
        sources = other[0] if isinstance(other[0], list) else [other[0]]
        moved = [source + 1 if source >= after else source for source in sources]
        other[0] = moved if isinstance(other[0], list) else moved[0]
    if after < len(values["backbone"]):
        values["backbone"].insert(after + 1, row)
    else:
        values["head"].insert(after + 1 - len(values["backbone"]), row)
    return values


def their_model(values, classes=3, channels=3, kind="DetectionModel", **modules):
    """`modules` are classes that a user has added to Ultralytics' parser."""
    from ultralytics.nn import modules as stock, tasks

    class LateCBAM(torch.nn.Module):
        """Becomes Ultralytics' CBAM when it sees its first map."""

        def __init__(self, _=None, kernel=7):
            super().__init__()
            self.kernel = kernel

        def forward(self, x):
            made = stock.CBAM(x.shape[1], self.kernel)
            self.__class__ = stock.CBAM
            self._modules.update(made._modules)
            return self(x)

    with mock.patch.dict(vars(tasks), {"CBAM": LateCBAM} | modules):
        model = getattr(tasks, kind)(copy.deepcopy(values), ch=channels, nc=classes, verbose=False)
    model.names = dict(enumerate(NAMES[:classes]))
    return model.eval()


def save_theirs(model, path="theirs.pt", imgsz=96, **options):
    """As Ultralytics' trainer saves: the whole module, in half precision. The model keeps the rounded weights."""
    train_args = {"imgsz": imgsz, "task": "detect"} | options.pop("train_args", {})
    torch.save({"model": None, "ema": model.half(), "train_args": train_args}, path, **options)
    return model.float()


def live_file(values, path="theirs.pt", imgsz=96, **options):
    model = their_model(values, **options)
    return save_theirs(liven(model, 2 * int(model.stride.max())), path, imgsz)


@torch.no_grad()
def assert_same_outputs(theirs, ours, images, their_images=None):
    """Every anchor's box and class outputs, in each branch."""
    theirs.model[-1].training = True  # the head alone, so that it returns its branches undecoded
    outputs = theirs(images if their_images is None else their_images)
    theirs.eval()
    branches = outputs if "one2one" in outputs else {"one2many": outputs}
    features = ours.features(images)
    for name, branch in branches.items():
        maps = [x.flatten(2) for x in getattr(ours.head, name)(features)]
        assert maps[len(features)][:, 0].std() > 0.005, "the signal has died out, so any network would pass"
        torch.testing.assert_close(torch.cat(maps[: len(features)], 2), branch["boxes"], rtol=1e-3, atol=1e-3)
        torch.testing.assert_close(torch.cat(maps[len(features) :], 2), branch["scores"], rtol=1e-3, atol=1e-3)


def their_detections(path, image, imgsz):
    from ultralytics import YOLO

    predictor = YOLO(path)
    nms_free = {"nms": False} if hasattr(predictor.model.model[-1], "one2one_cv2") else {}
    return predictor.predict(image, rect=False, conf=1e-5, imgsz=imgsz, verbose=False, **nms_free)[0].boxes


def assert_same_detections(ours, theirs):
    """Random weights give many scores that tie to within rounding, among which NMS may keep another box."""
    assert len(theirs) > 3 and abs(len(ours) - len(theirs)) <= len(theirs) // 50
    np.testing.assert_allclose([detection.score for detection in ours[:50]], theirs.conf[:50], rtol=1e-2)
    boxes = np.array([detection.box for detection in ours])
    for box in theirs.xyxy[:10].numpy():
        assert np.abs(boxes[:20] - box).max(axis=1).min() < 0.1
