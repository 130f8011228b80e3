"""Read YOLOX's checkpoints, the released ones and users' fine-tunes, into the `yolox` network."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from detector.config.card import ModelCard
from detector.errors import UserError, some
from detector.model.architecture import Architecture
from detector.model.builder import build
from detector.model.detector import Detector
from detector.model.layers import Conv, Scale
from detector.model.spec import read_spec
from detector.ops.categories import Category
from detector.stored.checkpoint import Checkpoint
from detector.weights.families.family import AS_RELEASED, Family, ReleasedFile

_FILES = {
    "yolox_nano.pth": ReleasedFile(
        "YOLOX-Nano", "n", "cd28f55fbbc1829f99d9ac9b38a16d259a22889739c8728ea877610201feff7b"
    ),
    "yolox_tiny.pth": ReleasedFile(
        "YOLOX-Tiny", "t", "9de513de589ac98bb92d3bca53b5af7b9acfa9b0bacb831f7999d0f7afaee8f0"
    ),
    "yolox_s.pth": ReleasedFile("YOLOX-S", "s", "f55ded7181e1b0c13285c56e7790b8f0e8f8db590fe4edb37f0b7f345c913a30"),
    "yolox_m.pth": ReleasedFile("YOLOX-M", "m", "60076992b32da82951c90cfa7bd6ab70eba9eda243e08b940a396f60ac2d19b6"),
    "yolox_l.pth": ReleasedFile("YOLOX-L", "l", "1e6b7fa6240375370b2a8a8eab9066b3cdd43fd1d0bfa8d2027fd3a51def2917"),
}

_COCO_NAMES = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella,
handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli,
carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote,
keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier,
toothbrush"""
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})

_STEM = "backbone.backbone.stem.conv.conv.weight"
_CLASS_BIASES = "head.cls_preds.0.bias"
_MIN_KERNEL_LENGTH = 1e-6  # Weight decay leaves the kernels of unused channels shorter than this.

# Where each of YOLOX's layers under `backbone` lies among our nodes.
_NODES = {
    "backbone.stem.conv": "stem.block.layer",
    "backbone.dark2.0": "down2.block.layers",
    "backbone.dark2.1": "p2.block",
    "backbone.dark3.0": "down3.block.layers",
    "backbone.dark3.1": "p3.block",
    "backbone.dark4.0": "down4.block.layers",
    "backbone.dark4.1": "p4.block",
    "backbone.dark5.0": "down5.block.layers",
    "backbone.dark5.1": "pool5.block",
    "backbone.dark5.2": "p5.block",
    "lateral_conv0": "p5_narrow.block.layer",
    "C3_p4": "mid4.block",
    "reduce_conv1": "mid4_narrow.block.layer",
    "C3_p3": "out3.block",
    "bu_conv2": "out3_down.block.layers",
    "C3_n3": "out4.block",
    "bu_conv1": "out4_down.block.layers",
    "C3_n4": "out5.block",
}
# Applied in order, once the node is named.
_RULES = (
    (r"\.m\.(\d+)\.conv1\.", r".units.\1.first."),
    (r"\.m\.(\d+)\.conv2\.", r".units.\1.second."),
    (r"pool5\.block\.conv2\.", "pool5.block.leave."),
    (r"\.conv1\.", ".enter."),
    (r"\.conv2\.", ".bypass."),
    (r"\.conv3\.", ".leave."),
    (r"\.(layers|second)\.(conv|bn)\.", r".\1.0.\2."),
    (r"\.(layers|second)\.dconv\.", r".\1.0."),
    (r"\.(layers|second)\.pconv\.", r".\1.1."),
    (r"^head\.stems\.", "head.one2many.stems."),
    (r"^head\.reg_(convs|preds)\.", "head.one2many.boxes."),
    (r"^head\.cls_(convs|preds)\.", "head.one2many.classes."),
    # A separable tower has two pairs of layers, where ours is one list.
    (r"\.1\.dconv\.", ".2."),
    (r"\.1\.pconv\.", ".3."),
    (r"\.0\.dconv\.", ".0."),
    (r"\.0\.pconv\.", ".1."),
    (r"\.bn\.", ".norm."),
)


def is_yolox(stored: Any) -> bool:
    return _STEM in _state_dict(stored)


def read_yolox(stored: Any, path: Path) -> Checkpoint:
    theirs = _state_dict(stored)
    if not any(name.endswith(".running_mean") for name in theirs):
        raise UserError(f"{path} is a fused YOLOX model, whose BatchNorm layers are gone. Use its checkpoint.")
    try:
        architecture = _architecture_of(theirs)
        classes = _classes(len(theirs[_CLASS_BIASES]))
        tensors = _convert(theirs)
    except (KeyError, ValueError, TypeError, IndexError, RuntimeError):
        raise UserError(f"{path} is damaged, or is a changed YOLOX whose stem or head cannot be read.") from None

    with torch.device("meta"):
        model = build(architecture, len(classes), name=str(path))
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    if differing := sorted({name for name, _ in expected.items() ^ shapes.items()}):
        raise UserError(
            f"{path} is a changed network, which cannot be read: it differs from YOLOX in {some(differing)}."
        )
    _normalise_kernels(tensors, model)

    # A file stores neither. These are the sizes and the settings that YOLOX scores its own models with.
    side = 416 if architecture.scale in ("n", "t") else 640
    card = ModelCard(classes=classes, imgsz=(side, side)).with_options(nms=True, iou=0.65, **AS_RELEASED)
    return Checkpoint(architecture=architecture, card=card, tensors=tensors, source=path)


def _state_dict(stored: Any) -> dict[str, Tensor]:
    """From a trainer's checkpoint or a bare state dict, with or without DistributedDataParallel's prefix."""
    state = stored.get("model", stored) if isinstance(stored, dict) else None
    if not isinstance(state, dict):
        return {}
    tensors = {str(name).removeprefix("module."): value for name, value in state.items() if _is_stored_whole(value)}
    # YOLOX counts its FLOPs with thop, which can leave its counters among the buffers.
    return {name: tensor.detach() for name, tensor in tensors.items() if not name.endswith(("_ops", "_params"))}


def _is_stored_whole(value: object) -> bool:
    """A view can claim any shape over a few bytes, and a copy of it would fill memory."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
        return False
    return 0 < value.nbytes <= value.untyped_storage().nbytes()


def _is_separable(theirs: Mapping[str, Tensor]) -> bool:
    return any(".dconv." in name for name in theirs)


def _architecture_of(theirs: Mapping[str, Tensor]) -> Architecture:
    """The scale that is nearest in width, changed to the file's own depth, width and kind of convolution."""
    spec = read_spec("yolox")
    width = len(theirs[_STEM]) / 64
    name = min(spec.scales, key=lambda scale: abs(spec.scales[scale].width - width))
    scale = spec.scales[name]
    units = sum(bool(re.fullmatch(r"backbone\.C3_p4\.m\.\d+\.conv1\.conv\.weight", key)) for key in theirs)
    depth = scale.depth if round(3 * scale.depth) == units else units / 3
    changes: dict[str, Any] = {}
    changes["scales"] = spec.scales | {name: Scale(depth=depth, width=width, max_channels=scale.max_channels)}

    separable = _is_separable(theirs)
    if separable != (name == "n"):
        changes["nodes"] = {
            node: entry | {"separable": separable} if "separable" in entry else entry
            for node, entry in spec.nodes.items()
        }
        tower = "separable" if separable else "dense"
        changes["head_options"] = spec.head_options.model_copy(update={"class_tower": tower})
    return Architecture(spec=spec.model_copy(update=changes), scale=name)


def _classes(count: int) -> list[Category]:
    """A file names no classes. Eighty are taken for COCO's."""
    if count == len(_COCO_IDS):
        names = [name.strip() for name in _COCO_NAMES.split(",")]
        return [Category(id=number, name=name) for number, name in zip(_COCO_IDS, names, strict=True)]
    return [Category(id=label, name=f"class_{label}") for label in range(count)]


def _convert(theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors in float32, under our names and in our layout."""
    tensors = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in theirs.items()}
    tensors[_STEM] = _unstacked(tensors[_STEM])
    for name in [name for name in tensors if name.startswith("head.reg_preds.")]:
        objectness = tensors.pop(name.replace("reg_preds", "obj_preds"))
        tensors[name] = torch.cat([tensors[name], objectness])
    tower_depth = 4 if _is_separable(theirs) else 2
    return {_rename(name, tower_depth): tensor for name, tensor in tensors.items()}


def _unstacked(kernel: Tensor) -> Tensor:
    """From a 3x3 kernel over stacked 2x2 patches of BGR in 0 to 255, to a 6x6 kernel over RGB in 0 to 1."""
    by_pixel = kernel.unflatten(1, (2, 2, 3))  # [outputs, x in the patch, y in the patch, colour, y, x]
    by_place = by_pixel.permute(0, 3, 4, 2, 5, 1).reshape(len(kernel), 3, 6, 6)
    return by_place.flip(1) * 255


def _rename(name: str, tower_depth: int) -> str:
    for theirs, ours in _NODES.items():
        if name.startswith(f"backbone.{theirs}."):
            name = name.replace(f"backbone.{theirs}.", f"nodes.{ours}.", 1)
    name = re.sub(r"^(head\.\w+_preds\.\d+)\.", rf"\1.{tower_depth}.", name)  # an output is its tower's last layer
    for pattern, replacement in _RULES:
        name = re.sub(pattern, replacement, name)
    return name


def _normalise_kernels(tensors: dict[str, Tensor], model: Detector) -> None:
    """Give every kernel that BatchNorm follows a length of 1, and let BatchNorm make up for it. No output changes.

    Muon and Adam take steps of a set size, so a kernel's length sets how fast it turns. Lengths are an accident of
    how a file was trained, and with them gone one learning rate suits every file.
    """
    for name, layer in model.named_modules():
        if not isinstance(layer, Conv):
            continue
        norm: nn.BatchNorm2d = layer.norm
        kernel = tensors[f"{name}.conv.weight"]
        lengths = kernel.flatten(1).double().norm(dim=1)
        factor = torch.where(lengths > _MIN_KERNEL_LENGTH, 1 / lengths, 1.0)
        variance = tensors[f"{name}.norm.running_var"].double()
        scaled_variance = variance * factor**2
        gain = ((scaled_variance + norm.eps) / (variance + norm.eps)).sqrt() / factor  # 1, but for eps
        scaled = {
            "conv.weight": kernel * factor.view(-1, 1, 1, 1),
            "norm.running_mean": tensors[f"{name}.norm.running_mean"] * factor,
            "norm.running_var": scaled_variance,
            "norm.weight": tensors[f"{name}.norm.weight"] * gain,
        }
        tensors.update({f"{name}.{key}": tensor.float() for key, tensor in scaled.items()})


FAMILY = Family(
    name="YOLOX",
    suffixes=(".pth", ".pth.tar"),
    recognises=is_yolox,
    read=read_yolox,
    url="https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0",
    files=_FILES,
    licence="Apache 2.0",
    model="pretrained",
    nms_free_model="pretrained-nms-free",
    imgsz=640,
)
