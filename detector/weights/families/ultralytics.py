"""Turn the numbered layers of YOLO26, YOLO11 and YOLOv8 into our named nodes."""

import re
from collections import Counter
from collections.abc import Container, Mapping
from pathlib import Path

import torch
from torch import Tensor

from detector.config.card import ModelCard, Postprocess
from detector.errors import some
from detector.model.builder import build
from detector.model.spec import Architecture, ModelSpec, read_spec
from detector.ops.categories import Category, class_name
from detector.stored.checkpoint import Checkpoint
from detector.weights.families.ultralytics_layers import first_difference
from detector.weights.unpickle import Inert, layers_of, read_pickle, tensors_of, unreadable

_FAMILIES = {"yolo26": "YOLO26", "yolo11": "YOLO11", "yolov8": "YOLOv8"}
# By YOLO26's and YOLO11's numbers. YOLOv8 has no C2PSA at 10, so its later layers come one earlier.
_NODES = {
    0: "stem", 1: "down2", 2: "p2", 3: "down3", 4: "p3", 5: "down4", 6: "p4", 7: "down5", 8: "stage5", 9: "p5",
    13: "mid4", 16: "out3", 17: "out3_down", 19: "out4", 20: "out4_down", 22: "out5",
}  # fmt: skip
# Applied in order, to a name such as `6.m.0.cv1.bn.weight`.
_RULES = (
    (r"^23\.(one2one_)?cv3\.(\d)\.([01])\.([01])\.",  # a separable tower has pairs of layers where we have a list
     lambda m: f"23.{m[1] or ''}classes.{m[2]}.{2 * int(m[3]) + int(m[4])}."),
    (r"^23\.(one2one_)?cv3\.", r"23.\1classes."),
    (r"^23\.(one2one_)?cv2\.", r"23.\1boxes."),
    (r"^23\.one2one_", "head.one2one."),
    (r"^23\.", "head.one2many."),
    (r"^10\.", "nodes.p5.attention.0.as_c2psa."),
    (r"^22\.m\.(\d+)\.1\.", r"nodes.out5.attention.\1.as_psa."),
    (r"^22\.m\.(\d+)\.0\.", r"22.m.\1."),
    (r"^(\d+)\.(conv|bn)\.", r"\1.layer.\2."),
    (r"^(\d+)\.", lambda m: f"nodes.{_NODES.get(int(m[1]), m[1])}.block."),
    (r"(\.(?:block|as_c2psa))\.cv1\.", r"\1.enter."),
    (r"(\.(?:block|as_c2psa))\.cv2\.|()\.cv3\.", r"\1.leave."),
    (r"\.attn\.qkv\.", ".qkv."),
    (r"\.attn\.proj\.", ".project."),
    (r"\.attn\.pe\.", ".position."),
    (r"\.ffn\.", ".feed."),
    (r"\.bn\.", ".norm."),
)  # fmt: skip


def rename(name: str, family: str, all_names: Container[str]) -> str:
    """From a name in Ultralytics' `state_dict` to ours."""
    # Inside a unit, cv1 and cv2 are a bottleneck's two layers, or the two ways into a C3k, which also has a cv3.
    if unit := re.match(r"(.*\.m\.\d+(?:\.0)?)\.cv([12])\.(.*)", name):
        ours = ("enter", "bypass") if f"{unit[1]}.cv3.conv.weight" in all_names else ("first", "second")
        name = f"{unit[1]}.{ours[int(unit[2]) - 1]}.{unit[3]}"
    name = re.sub(r"^model\.(\d+)", lambda m: str(int(m[1]) + (family == "yolov8" and int(m[1]) >= 10)), name)
    if family != "yolov8":
        name = re.sub(r"^(23\.(?:one2one_)?cv3\.\d)\.2\.", r"\1.4.", name)
    for pattern, replacement in _RULES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name.replace(".m.", ".units.")


def load_ultralytics(path: Path) -> Checkpoint:
    stored = read_pickle(path)
    model = (stored.get("ema") or stored.get("model")) if isinstance(stored, dict) else None
    if not isinstance(model, Inert) or type(model).__name__ != "DetectionModel":
        raise unreadable(path, "not an Ultralytics checkpoint: it holds no detection model")
    try:
        theirs, layers, names = dict(tensors_of(model)), dict(layers_of(model)), vars(model)["names"]
        names = [class_name(str(names[number])) for number in range(len(names))]
        sizes = (stored.get("train_args") or {}).get("imgsz") or 640
        imgsz = -(-int(max(sizes) if isinstance(sizes, list | tuple) else sizes) // 32) * 32
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise unreadable(path, "damaged: its model lacks its layers or its class names") from None
    if not any(name.endswith("running_mean") for name in theirs):
        raise unreadable(path, "a fused model, whose BatchNorm layers are gone")

    repeated = Counter(names)  # classes are matched by name, so each needs its own
    classes = [Category(i, name if repeated[name] == 1 else f"{name} ({i})") for i, name in enumerate(names)]
    has_c2f = any(type(layer).__name__ == "C2f" for layer in layers.values())
    family = "yolov8" if has_c2f else "yolo26" if any("one2one" in name for name in theirs) else "yolo11"
    # The DFL layer's weights are the numbers of its bins.
    tensors = {rename(name, family, theirs): tensor for name, tensor in theirs.items() if ".dfl." not in name}
    tensors = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}

    architecture, difference = _fit(_spec_of(family, layers), len(classes), tensors)
    if not difference:
        with torch.device("meta"):
            ours = build(architecture, max(len(classes), 1))
        difference = first_difference(layers, ours, lambda name: rename(name, family, theirs))
    if difference:
        raise unreadable(path, f"a changed network: it differs from {_FAMILIES[family]} in {difference}")
    # These are the settings of Ultralytics' own `predict`.
    postprocess = Postprocess(nms=family != "yolo26", iou=0.7, multi_label=False)
    card = ModelCard(classes=classes, imgsz=(imgsz, imgsz), postprocess=postprocess)
    return Checkpoint(architecture=architecture, card=card, tensors=tensors, source=path, foreign=True)


def _spec_of(family: str, layers: Mapping[str, Inert]) -> ModelSpec:
    """The family's network, with the file's own SPPF, which releases of Ultralytics have built in different ways."""
    spec, pool, entry = read_spec(family), layers.get("model.9."), layers.get("model.9.cv1.act.")
    found = {"activate": type(entry).__name__ != "Identity", "shortcut": getattr(pool, "add", False) is True}
    usual = {"activate": False, "shortcut": True} | spec.nodes["p5"]
    own = spec.nodes["p5"] | {key: value for key, value in found.items() if value != usual[key]}
    return spec.model_copy(update={"nodes": spec.nodes | {"p5": own}})


def _fit(spec: ModelSpec, classes: int, tensors: Mapping[str, Tensor]) -> tuple[Architecture, str]:
    """The scale whose tensors are nearest to these, and those that differ."""
    shapes, fits = {name: tensor.shape for name, tensor in tensors.items()}, []
    for scale in spec.scales:
        architecture = Architecture(spec=spec, scale=scale)
        with torch.device("meta"):
            wanted = {name: tensor.shape for name, tensor in build(architecture, max(classes, 1)).state_dict().items()}
        fits.append((architecture, sorted({name for name, _ in wanted.items() ^ shapes.items()})))
        if not fits[-1][1]:
            break
    architecture, differing = min(fits, key=lambda fit: len(fit[1]))
    return architecture, some(differing)
