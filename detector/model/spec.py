"""Find a model YAML, ours or Ultralytics', read it and lay it over its `base`, or write one."""

import importlib.util
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from detector.config.schema import Schema, parse
from detector.config.yaml_files import dump_yaml, read_yaml
from detector.errors import UserError, brief, unknown
from detector.model.architecture import Architecture as Architecture, BackboneSpec, Entry, ModelSpec
from detector.model.head import HeadOptions
from detector.model.layers import Activation, Scale
from detector.model.ultralytics_yaml import convert_yaml, is_ultralytics_yaml
from detector.runtime.files import CONFIGS, find_config

_SCALE_IN_NAME = re.compile(r"(yolov?\d+)([nslmx])")  # as in yolo11s.yaml and my-yolov8n-p2.yaml
_WEIGHTS_SUFFIXES = ".pt", ".pth", ".safetensors", ".onnx"


class NamedModel(NamedTuple):
    spec: ModelSpec
    scale: str | None  # the one that its name or its file asks for, if any
    family: str | None = None  # of the pretrained weights that it trains from, unless --weights names others


class _HeadEntry(HeadOptions):
    sources: list[str] = Field(alias="from", min_length=1)


class _File(Schema):
    base: str | None = None
    scale: str | None = None
    weights: str | None = None
    activation: Activation | None = None
    scales: dict[str, Entry | None] | None = None
    backbone: Entry | None = None
    nodes: dict[str, Entry | None] | None = None
    attention: dict[str, Any] | None = None
    head: Entry | None = None


def read_spec(name: str | Path) -> ModelSpec:
    return read_model(name).spec


def read_model(name: str | Path, near: Path = Path(), children: tuple[Path, ...] = ()) -> NamedModel:
    """`name` is a shipped name, `timm/NAME`, or a path from `near`. `children` are the files based on it."""
    if _is_timm(name, near):
        backbone = BackboneSpec(timm=str(name).removeprefix("timm/"), pretrained=True)
        neck = read_spec(CONFIGS / "parts" / "timm.yaml")
        return NamedModel(spec=neck.model_copy(update={"backbone": backbone}), scale=None)
    path = _find_file(name, near)
    if path.resolve() in children:
        chain = " -> ".join(file.name for file in (*children, path))
        raise UserError(f"{path}: 'base' makes a cycle: {chain}. Base it on another model, such as default.")
    values = read_yaml(path)
    scale_in_name = _SCALE_IN_NAME.search(Path(name).name)
    scale = scale_in_name[2] if scale_in_name else None
    if is_ultralytics_yaml(values):
        return _read_ultralytics(values, scale, path)
    if path.stem == Path(name).stem:  # a file of ours says its scale inside, whatever its name
        scale = None
    file = parse(_File, values, str(path))
    base = NamedModel(spec=ModelSpec(), scale=None)
    if file.base:
        base = read_model(file.base, path.parent, (*children, path.resolve()))
    family = file.weights if "weights" in file.model_fields_set else base.family
    return NamedModel(spec=_lay_over(base.spec, file, path), scale=scale or file.scale or base.scale, family=family)


def _read_ultralytics(values: dict[Any, Any], scale: str | None, path: Path) -> NamedModel:
    architecture = convert_yaml(values, scale, str(path))
    # A file that lists the usual scales and chooses none leaves the choice to the pretrained weights.
    is_open = not (scale or values.get("scale")) and architecture.scale == "n" and len(architecture.spec.scales) > 1
    return NamedModel(spec=architecture.spec, scale=None if is_open else architecture.scale)


def find_model(name: str | Path, near: Path = Path()) -> str:
    """A name for the same model, at the same scale, that `read_model` finds from any folder."""
    if _is_timm(name, near):
        return str(name)
    path = _find_file(name, near)
    return str(path.with_stem(Path(name).stem).absolute())


def _find_file(name: str | Path, near: Path) -> Path:
    """As in Ultralytics, `yolo11s.yaml` is `yolo11.yaml` at scale s, unless there is a file of that very name."""
    path = near / Path(name).expanduser()
    if path.suffix.lower() in _WEIGHTS_SUFFIXES:
        raise UserError(f"{path} is a weights file, and no YAML. `detector convert` writes its network as one.")
    if not os.path.isfile(path) and path.suffix in ("", ".yaml", ".yml") and "yolo" in path.name:
        unscaled = _SCALE_IN_NAME.sub(r"\1", path.stem, count=1)
        candidates = [path.with_stem(unscaled)] if path.suffix else []
        if Path(name).name == str(name):
            candidates += [folder / f"{unscaled}.yaml" for folder in _model_folders()]
        for candidate in filter(os.path.isfile, candidates):
            return candidate
    return find_config(name, "models", near)


def _model_folders() -> list[Path]:
    """Ours, and then Ultralytics' if it is installed. Finding a package does not import it."""
    package = importlib.util.find_spec("ultralytics")
    theirs = Path(package.origin).parent.glob("cfg/models/*") if package and package.origin else []
    return [CONFIGS / "models", *sorted(theirs)]


def dump_model(model: NamedModel) -> str:
    """A YAML file that needs no base, with a line for each node."""
    spec = model.spec
    head = {"from": spec.head} | spec.head_options.model_dump(exclude_defaults=True)
    lines = [_line("scale", model.scale)] if model.scale else []
    if model.family:
        lines.append(_line("weights", model.family))
    if spec.activation != "silu":
        lines.append(_line("activation", spec.activation))
    if spec.backbone:
        lines.append(_line("backbone", spec.backbone.model_dump()))
    scales = {name: scale.model_dump() for name, scale in spec.scales.items()}
    sections: dict[str, Mapping[str, object]] = {"scales": scales, "nodes": spec.nodes, "attention": spec.attention}
    for section, entries in sections.items():
        if entries:
            lines += ["", f"{section}:", *(f"  {_line(name, entry)}" for name, entry in entries.items())]
    return "\n".join([*lines, "", _line("head", head), ""]).lstrip()


def _line(key: str, value: object) -> str:
    return dump_yaml({key: value}, one_line=True).strip()[1:-1]


def _is_timm(name: str | Path, near: Path) -> bool:
    return str(name).startswith("timm/") and not (near / name).is_file()


def _lay_over(base: ModelSpec, file: _File, path: Path) -> ModelSpec:
    scales = _merge_scales(base.scales, file.scales or {}, path)
    backbone = _merge_backbone(base.backbone, file, path)
    nodes = _merge_nodes(base.nodes, file.nodes or {}, path)
    if not nodes or not (file.head or base.head):
        raise UserError(f"{path}: a model needs 'nodes' and 'head', or a 'base' such as default.")
    base_head = dict(base.head_options) | ({"from": base.head} if base.head else {})
    head = dict(parse(_HeadEntry, base_head | (file.head or {}), f"{path}: head"))
    head_sources = head.pop("sources")
    spec = ModelSpec(
        scales=scales,
        backbone=backbone,
        nodes=nodes,
        attention={node: entry for node, entry in base.attention.items() if node in nodes},
        head=head_sources,
        head_options=HeadOptions(**head),
        activation=file.activation or base.activation,
    )
    return change_attention(spec, file.attention or {}, str(path))


def _merge_scales(base: dict[str, Scale], changes: dict[str, Entry | None], path: Path) -> dict[str, Scale]:
    scales = dict(base)
    for name, change in changes.items():
        if change is None:
            scales.pop(name, None)
        else:
            earlier = scales[name].model_dump() if name in scales else {}
            scales[name] = parse(Scale, earlier | change, f"{path}: scale '{name}'")
    return scales


def _merge_backbone(base: BackboneSpec | None, file: _File, path: Path) -> BackboneSpec | None:
    if "backbone" not in file.model_fields_set:
        return base
    if file.backbone is None:
        return None
    earlier = base.model_dump() if base else {}
    return parse(BackboneSpec, earlier | file.backbone, f"{path}: backbone")


def _merge_nodes(base: dict[str, Entry], changes: dict[str, Entry | None], path: Path) -> dict[str, Entry]:
    nodes = dict(base)
    for name, change in changes.items():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or name in ("head", "backbone"):
            raise UserError(f"{path}: rename the node {brief(name)}: use letters, digits and _, not head or backbone.")
        entry = dict(change or {})
        after = entry.pop("after", None)
        has_no_place = bool(base) and after is None
        if name not in base and (change is None or has_no_place):
            raise UserError(f"{path}: {unknown('node', name, base)} A new node says where it goes with 'after'.")
        if change is None:
            del nodes[name]
            continue
        nodes[name] = _changed_node(nodes.get(name, {}), entry)
        if after is not None:
            order = [other for other in nodes if other != name]
            if after not in order:
                raise UserError(f"{path}: node '{name}', 'after': {unknown('node', after, order)}")
            order.insert(order.index(after) + 1, name)
            nodes = {other: nodes[other] for other in order}
    return nodes


def _changed_node(earlier: Entry, change: Entry) -> Entry:
    keeps_type = change.get("type", earlier.get("type")) == earlier.get("type")
    if keeps_type:
        return _merged(earlier, change)
    if "from" in earlier:  # another type of block has other settings, but the same place in the graph
        return _merged({"from": earlier["from"]}, change)
    return change


def _merged(base: Entry, change: Entry) -> Entry:
    merged = dict(base)
    for key, value in change.items():
        if value is None and key in base:
            del merged[key]
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged


def change_attention(spec: ModelSpec, changes: Mapping[str, Any], where: str) -> ModelSpec:
    """A change replaces all of a node's attention, and null or `none` removes it. A list, or `a+b`, is a stack."""
    attention = dict(spec.attention)
    for node, change in changes.items():
        if node not in spec.nodes:
            raise UserError(f"{where}: attention: {unknown('node', node, spec.nodes)}")
        attention.pop(node, None)
        if change in (None, "none", []):
            continue
        items = _stack_items(change)
        earlier = list(spec.stack(node).values())
        entries = [_bare_type(item, earlier, len(items) == 1) if isinstance(item, str) else item for item in items]
        if not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{where}: attention on '{node}' cannot be {brief(change)}. Write {{type: se}} or null.")
        attention[node] = entries if len(entries) > 1 else entries[0]
    in_order = {node: attention[node] for node in spec.nodes if node in attention}
    return spec.model_copy(update={"attention": in_order})


def _stack_items(change: Any) -> list[Any]:
    if isinstance(change, str):
        return change.split("+")
    return change if isinstance(change, list) else [change]


def _bare_type(kind: str, earlier: list[Entry], alone: bool) -> Entry:
    """A bare type keeps the settings that it had on the node. In another's place, it keeps that one's `at`."""
    for entry in earlier:
        if entry.get("type") == kind:
            return entry
    if alone and len(earlier) == 1 and "at" in earlier[0]:
        return {"at": earlier[0]["at"], "type": kind}
    return {"type": kind}


def swapped_out(before: ModelSpec, after: ModelSpec, nodes: Iterable[str]) -> list[str]:
    """Say where new attention took the place of other attention, which its author may have meant to keep."""
    notes = []
    for node in nodes:
        removed = _types_only_in(before.stack(node), after.stack(node))
        added = _types_only_in(after.stack(node), before.stack(node))
        if removed and added:
            notes.append(f"{added} replaces {removed} on {node}. To keep both, write {node}={removed}+{added}.")
    return notes


def _types_only_in(stack: dict[str, Entry], other: dict[str, Entry]) -> str:
    return "+".join(str(entry.get("type")) for key, entry in stack.items() if key not in other)
