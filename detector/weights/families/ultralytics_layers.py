"""Pair each layer of an Ultralytics checkpoint with ours: its tensors, and the settings that they do not show."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from detector.errors import UserError, brief
from detector.model.detector import Detector
from detector.model.ultralytics_rows import Row, registered
from detector.model.ultralytics_yaml import Place
from detector.weights.families.ultralytics_modules import Layer

_CONV = {"conv": "conv", "bn": "norm", "act": "activation"}
_UNIT = r"m\.(\d+)"
_CHAIN = {"cv1": "enter", "cv2": "leave", _UNIT: r"units.\1"}
_CROSS_STAGE = {"cv1": "enter", "cv2": "bypass", "cv3": "leave", _UNIT: r"units.\1"}
_FEED = r"(?:ffn|mlp)\.(\d)"
_QKV = {"qkv": "qkv", "proj": "project", "pe": "position"}
# For each of their classes, from a pattern of a part's path to our path. An empty path is our layer itself.
_PARTS: dict[str, dict[str, str]] = {
    "Conv": _CONV,
    "DWConv": _CONV,
    "GhostConv": {"cv1": "primary", "cv2": "cheap"},
    "Bottleneck": {"cv1": "first", "cv2": "second"},
    "GhostBottleneck": {r"conv\.0": "first", r"conv\.2": "second"},
    "C2": _CHAIN,
    "C2f": _CHAIN,
    "C2PSA": _CHAIN,
    "C3k": _CROSS_STAGE,
    "C3Ghost": _CROSS_STAGE,
    "SPPF": {"cv1": "enter", "cv2": "leave", "m": "pool"},
    "PSABlock": {"attn": "", _FEED: r"feed.\1"},
    "ABlock": {"attn": "", _FEED: r"feed.\1"},
    "Attention": _QKV,
    "AAttn": _QKV,
    "CBAM": {"channel_attention": "", "spatial_attention": ""},
    "ChannelAttention": {"fc": "excite"},
    "SpatialAttention": {"cv1": "spatial"},
    "Concat": {},
    # These two hold attention, which we keep beside the block, so their paths start at the node.
    "C3k2": {
        "cv1": "block.enter",
        "cv2": "block.leave",
        rf"{_UNIT}(?:\.0)?": r"block.units.\1",
        rf"{_UNIT}\.1": r"attention.\1.as_psa",
    },
    "A2C2f": {
        "cv1": "block.enter",
        "cv2": "block.leave",
        _UNIT: r"block.units.\1",
        rf"{_UNIT}\.(\d)": r"attention.\1.as_a2.layers.\2",
    },
}
_TENSOR_NAMES = {"gamma": "block.layer_scale"}
_PATH_IN_NODE = {"Conv": "block.layer", "DWConv": "block.layer", "GhostConv": "block.layer", "C3k2": "", "A2C2f": ""}
# Parts that have no layer of their own here, with the class that each must have.
_IMPLIED_PARTS = {
    ("GhostBottleneck", "conv.1"): "Identity",
    ("GhostBottleneck", "shortcut"): "Identity",
    ("ChannelAttention", "pool"): "AdaptiveAvgPool2d",
    ("ChannelAttention", "act"): "Sigmoid",
    ("SpatialAttention", "act"): "Sigmoid",
}
# Settings that must equal those of our layer: their name, and ours.
_SHARED_SETTINGS = {
    "Conv2d": {name: name for name in ("stride", "padding", "dilation", "groups", "padding_mode")},
    "MaxPool2d": {name: name for name in ("kernel_size", "stride", "padding", "dilation")},
    "BatchNorm2d": {"eps": "eps"},
    "LeakyReLU": {"negative_slope": "negative_slope"},
    "Upsample": {"mode": "mode"},
    "Bottleneck": {"add": "shortcut"},
    "SPPF": {"n": "pools"},
    "Attention": {"num_heads": "heads", "key_dim": "key_width"},
    "AAttn": {"num_heads": "heads", "head_dim": "width", "area": "areas"},
}
_FIXED_SETTINGS: dict[str, dict[str, Any]] = {
    "Concat": {"d": 1},
    "PSABlock": {"add": True},
    "Upsample": {"scale_factor": 2},
    "AdaptiveAvgPool2d": {"output_size": 1},
}
_LUMA = 0.299, 0.587, 0.114  # how OpenCV, and so Ultralytics, makes one channel of RGB


@dataclass
class Match:
    """What one row of the file gives to our network."""

    tensors: dict[str, Tensor] = field(default_factory=dict)  # by our names
    unknown: list[str] = field(default_factory=list)  # what in it has no counterpart
    differences: list[str] = field(default_factory=list)  # in the settings of layers that have one


def is_rows_module(layer: Layer, row: Row) -> bool:
    """Whether the file's layer is of the class that the row names, and that we know by that name."""
    return layer.kind == row.module.removeprefix("nn.") and (layer.is_stock or bool(registered(row.module)))


def match_row(layer: Layer, row: Row, place: Place | None, model: Detector) -> Match:
    matcher = _Matcher(model)
    their_path = f"model.{row.number}"
    if place is None:  # a Concat
        matcher.check_settings(layer, their_path, ours=None)
        return matcher.finish(prefixes=[])

    node = model.named_nodes[place.node]
    node_path = f"nodes.{place.node}"
    slot_paths = {slot: f"{node_path}.attention.{number}" for number, slot in enumerate(node.slots)}
    if place.attention is not None:
        key = list(model.architecture.spec.stack(place.node))[place.attention]
        slot = next(slot for slot in node.slots if slot.attachment.key == key)
        our_path = f"{slot_paths[slot]}.as_{slot.kind}"
        prefixes = [our_path]
    else:
        inside = "block.own" if registered(row.module) else _PATH_IN_NODE.get(layer.kind, "block")
        our_path = _joined(node_path, inside)
        inner_paths = [path for slot, path in slot_paths.items() if slot.attachment.unit is not None]
        prefixes = [f"{node_path}.block", *inner_paths]

    if registered(row.module):
        matcher.pair_by_name(layer, their_path, our_path)
    elif row.module.startswith("nn."):
        matcher.check_settings(layer, their_path, node.block)
    else:
        matcher.pair(layer, their_path, our_path)
    if not row.sources:
        matcher.read_grey_as_rgb()
    return matcher.finish(prefixes)


def match_head(layer: Layer, row: Row, model: Detector) -> Match:
    matcher = _Matcher(model)
    for name, child in layer.children.items():
        their_path = f"model.{row.number}.{name}"
        if towers := re.fullmatch(r"(one2one_)?cv([23])", name):
            our_path = f"head.{'one2one' if towers[1] else 'one2many'}.{'boxes' if towers[2] == '2' else 'classes'}"
            for level, tower in child.children.items():
                # A separable tower has pairs of layers where we have one list.
                for number, (path, part) in enumerate(tower.parts()):
                    matcher.pair(part, f"{their_path}.{level}.{path}", f"{our_path}.{level}.{number}")
        elif name != "dfl" or not _is_plain_dfl(child):
            matcher.match.unknown.append(child.kind)
    return matcher.finish(prefixes=["head"])


def _is_plain_dfl(layer: Layer) -> bool:
    """Its weights are the numbers of its bins."""
    conv = layer.find("conv")
    if conv is None or "weight" not in conv.tensors:
        return layer.kind == "Identity"
    weight = conv.tensors["weight"]
    return weight.numel() <= 64 and torch.allclose(weight.flatten().float(), torch.arange(weight.numel()).float())


def _joined(*paths: str) -> str:
    return ".".join(filter(None, paths))


class _Matcher:
    def __init__(self, model: Detector) -> None:
        self.model = model
        self.match = Match()

    def pair(self, layer: Layer, their_path: str, our_path: str) -> None:
        """Pair one of Ultralytics' or PyTorch's own layers, and all inside it."""
        ours = self._ours(our_path)
        is_leaf = isinstance(getattr(nn, layer.kind, None), type)
        if ours is None or not layer.is_stock or not (is_leaf or layer.kind in _PARTS):
            self.match.unknown.append(layer.kind)
            return
        if is_leaf and not isinstance(ours, getattr(nn, layer.kind)):
            self.match.differences.append(f"the {_role(our_path)} {their_path}: {layer.kind}, not {_kind(ours)}")
        self.check_settings(layer, their_path, ours)
        for name, tensor in layer.tensors.items():
            self.match.tensors[_joined(our_path, _TENSOR_NAMES.get(name, name))] = tensor
        for path, part in layer.parts():
            if part.is_stock and _IMPLIED_PARTS.get((layer.kind, path)) == part.kind:
                self.check_settings(part, f"{their_path}.{path}", ours=None)
            elif (our_part := _our_part(layer.kind, path)) is not None:
                self.pair(part, f"{their_path}.{path}", _joined(our_path, our_part))
            else:
                self.match.unknown.append(part.kind)
        if layer.kind in ("Conv", "DWConv"):
            self._fold_bias(our_path)

    def pair_by_name(self, layer: Layer, their_path: str, our_path: str) -> None:
        """A plugin's class is the user's own, so its parts have the names that they have in the file."""
        ours = self._ours(our_path)
        if layer.is_stock and hasattr(nn, layer.kind) and _kind(ours) == layer.kind:
            self.check_settings(layer, their_path, ours)
        for name, tensor in layer.tensors.items():
            self.match.tensors[f"{our_path}.{name}"] = tensor
        for name, child in layer.children.items():
            self.pair_by_name(child, f"{their_path}.{name}", f"{our_path}.{name}")

    def check_settings(self, layer: Layer, their_path: str, ours: nn.Module | None) -> None:
        """A setting that an older file lacks has the usual value."""
        for name, expected in _expected_settings(layer.kind, ours):
            stored = layer.settings.get(name, expected)
            if stored != expected:
                self.match.differences.append(f"the {name} of {their_path}: {brief(stored)}, not {brief(expected)}")

    def read_grey_as_rgb(self) -> None:
        """A first convolution of one channel becomes the one that turns RGB grey on the way."""
        for name, weight in self.match.tensors.items():
            conv = self._ours(name.removesuffix(".weight"))
            if isinstance(conv, nn.Conv2d) and conv.weight.shape[1] == 3 and weight.shape == conv.weight[:, :1].shape:
                self.match.tensors[name] = weight.float() * torch.tensor(_LUMA).view(1, 3, 1, 1)

    def finish(self, prefixes: list[str]) -> Match:
        """Keep the tensors that fit. Together they must be all that our layers under `prefixes` have."""
        shapes: dict[str, torch.Size] = {}
        for prefix in prefixes:
            state = self.model.get_submodule(prefix).state_dict(prefix=f"{prefix}.")
            shapes |= {name: tensor.shape for name, tensor in state.items()}
        fitting = {name: tensor for name, tensor in self.match.tensors.items() if shapes.get(name) == tensor.shape}
        if not self.match.unknown and not len(fitting) == len(shapes) == len(self.match.tensors):
            self.match.unknown.append("other tensors than its row describes")
        self.match.tensors = fitting
        return self.match

    def _ours(self, path: str) -> nn.Module | None:
        try:
            return self.model.get_submodule(path)
        except AttributeError:
            return None

    def _fold_bias(self, our_path: str) -> None:
        """A bias before a BatchNorm only shifts the mean that it takes away. Some forks' convolutions have one."""
        tensors = self.match.tensors
        bias = tensors.get(f"{our_path}.conv.bias")
        mean = tensors.get(f"{our_path}.norm.running_mean")
        if bias is not None and mean is not None and bias.shape == mean.shape and mean.numel() < 2**20:
            tensors[f"{our_path}.norm.running_mean"] = mean.float() - tensors.pop(f"{our_path}.conv.bias").float()


def _our_part(kind: str, path: str) -> str | None:
    for pattern, template in _PARTS.get(kind, {}).items():
        if matched := re.fullmatch(pattern, path):
            return matched.expand(template)
    return None


def _expected_settings(kind: str, ours: Any) -> Iterator[tuple[str, Any]]:
    yield from _FIXED_SETTINGS.get(kind, {}).items()
    for their_name, our_name in _SHARED_SETTINGS.get(kind, {}).items():
        value = getattr(ours, our_name, None)
        yield their_name, list(value) if isinstance(value, tuple) else value
    if kind == "Attention" and hasattr(ours, "key_width"):
        yield "scale", ours.key_width**-0.5


def _kind(layer: nn.Module | None) -> str:
    return type(layer).__name__


def _role(our_path: str) -> str:
    return "activation" if our_path.endswith(".activation") else "layer"


def check_inputs(layer: Layer, row: Row) -> None:
    """Ultralytics runs a layer on what its own `f` names, whatever the YAML says."""
    stored = layer.settings.get("f")
    listed: list[Any] = stored if isinstance(stored, list) else [stored]
    if row.sources and all(isinstance(source, int) for source in listed):
        agrees = [source + row.number if source < 0 else source for source in listed] == list(row.sources)
    else:
        agrees = stored is None or (stored == -1 and not row.sources)
    if not agrees:
        raise UserError(changed_network(f"what layer {row.number} reads: {brief(stored)}, not {list(row.sources)}"))


def changed_network(difference: str) -> str:
    return f"it is a changed network, which differs from its own YAML in {difference}."
