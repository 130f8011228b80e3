"""Compare the settings of an Ultralytics file's layers with our network's. Tensors' shapes do not show them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from detector.model.detector import Detector
from detector.weights.unpickle import Inert

# What each layer reads, by the number of layers: YOLOv8 has 23, and the others 24.
_INPUTS = {
    23: {11: [-1, 6], 14: [-1, 4], 17: [-1, 12], 20: [-1, 9], 22: [15, 18, 21]},
    24: {12: [-1, 6], 15: [-1, 4], 18: [-1, 13], 21: [-1, 10], 23: [16, 19, 22]},
}
_FIXED: dict[str, dict[str, Any]] = {
    "BatchNorm2d": {"eps": 1e-3},
    "Concat": {"d": 1},
    "MaxPool2d": {"kernel_size": 5, "stride": 1, "padding": 2, "dilation": 1},
    "PSABlock": {"add": True},
    "SPPF": {"n": 3},
    "Upsample": {"mode": "nearest", "scale_factor": 2},
}


def first_difference(layers: Mapping[str, Inert], ours: Detector, rename: Callable[[str], str]) -> str:
    """`layers` are named as `layers_of` gives them, and their tensors are known to fit. Empty if all agree."""
    top = [layer for name, layer in layers.items() if name.count(".") == 2]
    for number, layer in enumerate(top):
        wanted = _INPUTS.get(len(top), {}).get(number, -1)
        if (found := getattr(layer, "f", wanted)) not in (wanted, number - 1 if wanted == -1 else wanted):
            return f"what layer {number} reads: {found}, not {wanted}"

    def holder(tensor: str, depth: int) -> Any:
        """Our layer that lies `depth` levels above one of their tensors."""
        return ours.get_submodule(rename(tensor).rsplit(".", depth)[0])

    for name, layer in layers.items():
        for setting, found, wanted in _settings(name, layer, holder):
            if found != wanted:
                return f"the {setting} of {name.rstrip('.')}: {found}, not {wanted}"
    return ""


def _settings(name: str, layer: Inert, holder: Callable[[str, int], Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each setting's name, its value in the file and ours. A setting that an older file lacks has the usual value."""
    kind, wanted = type(layer).__name__, {}
    if kind == "Conv2d" and ".dfl." not in name:
        own = holder(f"{name}weight", 1)
        wanted = {key: getattr(own, key) for key in ("stride", "padding", "dilation", "groups", "padding_mode")}
    elif kind in ("Conv", "DWConv"):
        activations = vars(layer)["_modules"].get("act"), holder(f"{name}conv.weight", 2).activation
        yield "activation", type(activations[0]).__name__, type(activations[1]).__name__
    elif kind == "Bottleneck":
        wanted = {"add": holder(f"{name}cv1.conv.weight", 3).shortcut}
    elif kind == "Attention":
        own = holder(f"{name}qkv.conv.weight", 3)
        wanted = {"num_heads": own.heads, "key_dim": own.key_width, "scale": own.key_width**-0.5}
    for key, value in (wanted | _FIXED.get(kind, {})).items():
        yield key, getattr(layer, key, value), value
