"""Read a model YAML, and lay it over its `base`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from detector.config.schema import Schema, parse
from detector.config.yaml_files import read_yaml
from detector.errors import UserError, brief, unknown
from detector.runtime.files import CONFIGS, find_config

Entry = dict[str, Any]


class Scale(Schema):
    depth: PositiveFloat = Field(le=8)
    width: PositiveFloat = Field(le=8)
    max_channels: PositiveInt


class BackboneSpec(Schema):
    timm: str
    pretrained: bool = False


class HeadOptions(Schema):
    class_tower: Literal["separable", "dense"] = "separable"  # the kind of its 3x3 convolutions
    class_channels: int | None = Field(default=None, gt=0, le=16384)  # default: from the finest map and the classes
    box_channels: int | None = Field(default=None, gt=0, le=16384)
    dfl_bins: int = Field(default=1, gt=0, le=64)  # above 1, each distance is the mean of a distribution over these
    one2one: bool = True  # whether there is an NMS-free branch


class _HeadEntry(HeadOptions):
    sources: list[str] = Field(alias="from", min_length=1)


class _File(Schema):
    base: str | None = None
    scales: dict[str, Entry | None] | None = None
    backbone: Entry | None = None
    nodes: dict[str, Entry | None] | None = None
    attention: dict[str, Any] | None = None
    head: Entry | None = None


class ModelSpec(Schema):
    """A model with every `base` merged in. The builder checks the entries of `nodes` and `attention`."""

    scales: dict[str, Scale] = {}
    backbone: BackboneSpec | None = None
    nodes: dict[str, Entry] = {}
    attention: dict[str, Entry] = {}
    head: list[str] = []
    head_options: HeadOptions = HeadOptions()


class Architecture(Schema):
    """All that is needed to build a network. Weights files store it."""

    spec: ModelSpec
    scale: str
    gated: list[str] = []  # nodes whose attention was added to trained weights
    inherited: dict[str, int] = {}  # the towers' channels in the weights that it started from, where `spec` has none


def read_spec(name: str | Path, near: Path = Path(), _children: tuple[Path, ...] = ()) -> ModelSpec:
    if str(name).startswith("timm/") and not (near / name).is_file():
        named = BackboneSpec(timm=str(name).removeprefix("timm/"), pretrained=True)
        return read_spec(CONFIGS / "parts" / "timm.yaml").model_copy(update={"backbone": named})
    path = find_config(name, "models", near)
    if path.resolve() in _children:
        chain = " -> ".join(file.name for file in (*_children, path))
        raise UserError(f"{path}: 'base' makes a cycle: {chain}. Base it on another model, such as default.")
    file = parse(_File, read_yaml(path), str(path))
    base = read_spec(file.base, path.parent, (*_children, path.resolve())) if file.base else ModelSpec()

    scales = dict(base.scales)
    for key, scale in (file.scales or {}).items():
        if scale is None:
            scales.pop(key, None)
        else:
            earlier = scales[key].model_dump() if key in scales else {}
            scales[key] = parse(Scale, earlier | scale, f"{path}: scale '{key}'")
    backbone = base.backbone
    if "backbone" in file.model_fields_set:
        earlier = backbone.model_dump() if backbone else {}
        backbone = None if file.backbone is None else parse(BackboneSpec, earlier | file.backbone, f"{path}: backbone")
    nodes = _merge_nodes(base.nodes, file.nodes or {}, path)
    if not nodes or not (file.head or base.head):
        raise UserError(f"{path}: a model needs 'nodes' and 'head', or a 'base' such as default.")
    inherited = dict(base.head_options) | ({"from": base.head} if base.head else {})
    head = dict(parse(_HeadEntry, inherited | (file.head or {}), f"{path}: head"))
    sources, options = head.pop("sources"), HeadOptions(**head)
    attention = {node: entry for node, entry in base.attention.items() if node in nodes}
    spec = ModelSpec(
        scales=scales, backbone=backbone, nodes=nodes, attention=attention, head=sources, head_options=options
    )
    return change_attention(spec, file.attention or {}, str(path))


def change_attention(spec: ModelSpec, changes: Mapping[str, Any], where: str) -> ModelSpec:
    """A mapping replaces a node's entry whole, a bare type keeps its `at`, and null or `none` removes it."""
    attention = dict(spec.attention)
    for node, change in changes.items():
        if node not in spec.nodes:
            raise UserError(f"{where}: attention: {unknown('node', node, spec.nodes)}")
        earlier = attention.pop(node, {})
        if change is None or change == "none":
            continue
        if isinstance(change, str):
            kept = {key: value for key, value in earlier.items() if key == "at" or earlier.get("type") == change}
            change = kept | {"type": change}
        if not isinstance(change, dict):
            raise UserError(f"{where}: attention on '{node}' cannot be {brief(change)}. Write {{type: se}} or null.")
        attention[node] = change
    return spec.model_copy(update={"attention": {node: attention[node] for node in spec.nodes if node in attention}})


def _merge_nodes(base: dict[str, Entry], changes: dict[str, Entry | None], path: Path) -> dict[str, Entry]:
    nodes = dict(base)
    for name, change in changes.items():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or name in ("head", "backbone"):
            raise UserError(f"{path}: rename the node {brief(name)}: use letters, digits and _, not head or backbone.")
        entry = dict(change or {})
        after = entry.pop("after", None)
        if name not in base and (change is None or (base and after is None)):
            raise UserError(f"{path}: {unknown('node', name, base)} A new node says where it goes with 'after'.")
        if change is None:
            del nodes[name]
            continue
        earlier = nodes.get(name, {})
        if entry.get("type", earlier.get("type")) == earlier.get("type"):
            entry = _merged(earlier, entry)
        elif "from" in earlier:  # another type of block has other settings, but the same place in the graph
            entry = _merged({"from": earlier["from"]}, entry)
        nodes[name] = entry
        if after is not None:
            order = [other for other in nodes if other != name]
            if after not in order:
                raise UserError(f"{path}: node '{name}', 'after': {unknown('node', after, order)}")
            order.insert(order.index(after) + 1, name)
            nodes = {other: nodes[other] for other in order}
    return nodes


def _merged(base: Entry, change: Entry) -> Entry:
    merged = dict(base)
    for key, value in change.items():
        if value is None and key in base:
            del merged[key]
        else:
            nested = isinstance(value, dict) and isinstance(base.get(key), dict)
            merged[key] = _merged(base[key], value) if nested else value
    return merged
