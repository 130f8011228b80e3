"""Read a model YAML, and lay it over its `base`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from detector.config.schema import Schema, parse
from detector.config.yaml_files import read_yaml
from detector.errors import UserError, brief, unknown
from detector.model.head import HeadOptions
from detector.runtime.files import CONFIGS, find_config

Entry = dict[str, Any]
Activation = Literal["silu", "relu", "hardswish"]


class Scale(Schema):
    depth: PositiveFloat = Field(le=8)
    width: PositiveFloat = Field(le=8)
    max_channels: PositiveInt


class BackboneSpec(Schema):
    timm: str
    pretrained: bool = False


class _HeadEntry(HeadOptions):
    sources: list[str] = Field(alias="from", min_length=1)


class _File(Schema):
    base: str | None = None
    activation: Activation | None = None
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
    attention: dict[str, Entry | list[Entry]] = {}
    head: list[str] = []
    head_options: HeadOptions = HeadOptions()
    activation: Activation = "silu"

    def stack(self, node: str) -> dict[str, Entry]:
        """A node's attention in order, by keys such as `p5/cbam` that stay the same when other blocks come or go."""
        entries, stack = self.attention.get(node, []), {}
        for entry in entries if isinstance(entries, list) else [entries]:
            key = f"{node}/{entry.get('type')}"
            while key in stack:
                key += "+"
            stack[key] = entry
        return stack

    def all_attention(self) -> dict[str, Entry]:
        return {key: entry for node in self.attention for key, entry in self.stack(node).items()}


class Architecture(Schema):
    """All that is needed to build a network. Weights files store it."""

    spec: ModelSpec
    scale: str
    gated: list[str] = []  # attention that was added to trained weights: a node, or one key of its stack
    inherited: dict[str, int] = {}  # the towers' channels in the weights that it started from, where `spec` has none

    def is_gated(self, key: str) -> bool:
        return key in self.gated or key.partition("/")[0] in self.gated

    def with_gates(self, keys: Collection[str]) -> "Architecture":
        gated = []
        for node in self.spec.attention:
            own = [key for key in self.spec.stack(node) if key in keys]
            gated += [node] if len(own) == len(self.spec.stack(node)) else own
        return self.model_copy(update={"gated": gated})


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
    parts = {"scales": scales, "backbone": backbone, "nodes": nodes, "attention": attention, "head": sources}
    spec = ModelSpec(**parts, head_options=options, activation=file.activation or base.activation)
    return change_attention(spec, file.attention or {}, str(path))


def change_attention(spec: ModelSpec, changes: Mapping[str, Any], where: str) -> ModelSpec:
    """A change replaces all of a node's attention, and null or `none` removes it. A list, or `a+b`, is a stack."""
    attention = dict(spec.attention)
    for node, change in changes.items():
        if node not in spec.nodes:
            raise UserError(f"{where}: attention: {unknown('node', node, spec.nodes)}")
        attention.pop(node, None)
        if change in (None, "none", []):
            continue
        items = change.split("+") if isinstance(change, str) else change if isinstance(change, list) else [change]
        earlier = list(spec.stack(node).values())
        entries = [_named(item, earlier, len(items) == 1) if isinstance(item, str) else item for item in items]
        if not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{where}: attention on '{node}' cannot be {brief(change)}. Write {{type: se}} or null.")
        attention[node] = entries if len(entries) > 1 else entries[0]
    return spec.model_copy(update={"attention": {node: attention[node] for node in spec.nodes if node in attention}})


def _named(kind: str, earlier: list[Entry], alone: bool) -> Entry:
    """A bare type keeps the settings that it had on the node. In another's place, it keeps that one's `at`."""
    if same := next((entry for entry in earlier if entry.get("type") == kind), None):
        return same
    replaced = earlier[0] if alone and len(earlier) == 1 else {}
    return {key: value for key, value in replaced.items() if key == "at"} | {"type": kind}


def swapped_out(before: ModelSpec, after: ModelSpec) -> list[str]:
    """Say where new attention took the place of other attention, which its author may have meant to keep."""
    notes = []
    for node in after.attention:
        old, new = before.stack(node), after.stack(node)
        gone, come = ([str(a[key].get("type")) for key in a if key not in b] for a, b in ((old, new), (new, old)))
        if gone and come:
            both = "+".join(gone + come)
            notes.append(f"{'+'.join(come)} replaces {'+'.join(gone)} on {node}. To keep both, write {node}={both}.")
    return notes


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
