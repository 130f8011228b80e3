"""Turn YOLO26's numbered layers into our named nodes."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from detector.errors import some
from detector.model.builder import build
from detector.model.spec import Architecture, read_spec
from detector.ops.categories import Category, class_name
from detector.weights.checkpoint import Checkpoint
from detector.weights.unpickle import Inert, not_yolo26, read_pickle, tensors_of

_NODES = {
    0: "stem", 1: "down2", 2: "p2", 3: "down3", 4: "p3", 5: "down4", 6: "p4", 7: "down5", 8: "stage5", 9: "p5",
    13: "mid4", 16: "out3", 17: "out3_down", 19: "out4", 20: "out4_down", 22: "out5",
}  # fmt: skip
# Applied in order, to a name such as `model.6.m.0.cv1.bn.weight`.
_RULES = (
    (r"^model\.", ""),
    (r"^23\.(one2one_)?cv3\.(\d)\.([012])(?:\.([01]))?\.",
     lambda m: f"23.{m[1] or ''}classes.{m[2]}.{2 * int(m[3]) + int(m[4] or 0)}."),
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


def rename(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """From Ultralytics' `state_dict` to ours."""
    renamed = {}
    for name, tensor in tensors.items():
        # Inside a unit, cv1 and cv2 are a bottleneck's two layers, or the two ways into a C3k, which also has a cv3.
        if unit := re.match(r"(.*\.m\.\d+(?:\.0)?)\.cv([12])\.(.*)", name):
            ours = ("enter", "bypass") if f"{unit[1]}.cv3.conv.weight" in tensors else ("first", "second")
            name = f"{unit[1]}.{ours[int(unit[2]) - 1]}.{unit[3]}"
        for pattern, replacement in _RULES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        renamed[name.replace(".m.", ".units.")] = tensor.float() if tensor.is_floating_point() else tensor
    return renamed


def load_yolo26(path: Path) -> Checkpoint:
    stored = read_pickle(path)
    model = (stored.get("ema") or stored.get("model")) if isinstance(stored, dict) else None
    if not isinstance(model, Inert) or type(model).__name__ != "DetectionModel":
        raise not_yolo26(path, "not an Ultralytics checkpoint: it holds no detection model")
    try:
        tensors = dict(tensors_of(model))
        names = vars(model)["names"]
        names = [str(names[number]) for number in range(len(names))]
        sizes = (stored.get("train_args") or {}).get("imgsz") or 640
        imgsz = -(-int(max(sizes) if isinstance(sizes, list | tuple) else sizes) // 32) * 32
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise not_yolo26(path, "damaged: its model lacks its layers or its class names") from None
    if not any("one2one" in name for name in tensors) and any(".dfl." in name for name in tensors):
        raise not_yolo26(path, "a YOLO11 model, or another with no NMS-free head")
    if not any(name.endswith("running_mean") for name in tensors):
        raise not_yolo26(path, "a fused model, whose BatchNorm layers are gone")

    names = [class_name(name) for name in names]
    repeated = Counter(names)  # classes are matched by name, so each needs its own
    classes = [Category(i, name if repeated[name] == 1 else f"{name} ({i})") for i, name in enumerate(names)]
    tensors, spec = rename(tensors), read_spec("yolo26")
    differences = []
    for scale in spec.scales:
        architecture = Architecture(spec=spec, scale=scale)
        wanted = {name: tensor.shape for name, tensor in build(architecture, max(len(classes), 1)).state_dict().items()}
        differences.append(wanted.items() ^ {name: tensor.shape for name, tensor in tensors.items()}.items())
        if not differences[-1]:
            return Checkpoint(architecture, classes, imgsz, tensors, path)
    nearest = sorted({name for name, _ in min(differences, key=len)})
    raise not_yolo26(path, f"a changed network, such as a P2 or P6 variant: it differs from YOLO26 in {some(nearest)}")
