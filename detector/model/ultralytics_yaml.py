"""An Ultralytics detection YAML as our model: its numbered rows become named nodes, with attention on them."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import ConfigDict, Field, PositiveFloat

from detector.config.schema import Schema, parse
from detector.errors import UserError, brief, unknown
from detector.model.architecture import Architecture, Entry, ModelSpec
from detector.model.attention import KINDS
from detector.model.blocks import BLOCKS
from detector.model.builder import build_nodes, errors_at
from detector.model.head import HeadOptions
from detector.model.layers import UNSCALED, Activation, MapShape, Scale
from detector.model.ultralytics_rows import Part, Row, refuse_shipped_attention, registered, settings_of, translate
from detector.model.user_blocks import takes_list
from detector.runtime import limits
from detector.runtime.plugins import is_built_in

ACTIVATIONS: dict[str, Activation] = {
    "SiLU": "silu",
    "ReLU": "relu",
    "Hardswish": "hardswish",
    "LeakyReLU": "leaky_relu",
    "Mish": "mish",
}
# The first YOLOv8 files have a depth and a width in place of named scales.
_SCALE_NAMES: dict[tuple[object, object], str] = {
    (0.33, 0.5): "s",
    (0.67, 0.75): "m",
    (1.0, 1.0): "l",
    (1.0, 1.25): "x",
}
_SEPARABLE_HEAD_AFTER = {"C3k2", "A2C2f", "C2fCIB"}  # Ultralytics chooses its head by the modules before it
_QUOTED = {"None": None, "True": True, "False": False}

Parts = dict[str, Part]  # a row at each scale at which it can be built


class _File(Schema):
    model_config = ConfigDict(extra="ignore")  # such as `nc`: the classes come from the data
    backbone: list[Any] = Field(min_length=1)
    head: list[Any] = Field(min_length=1)
    scales: dict[str, tuple[Any, Any, Any]] | None = Field(default=None, max_length=16)
    scale: str | None = None
    depth_multiple: PositiveFloat | None = None
    width_multiple: PositiveFloat | None = None
    activation: str | None = None
    reg_max: int = Field(default=16, gt=0, le=64)
    end2end: bool | None = None


class _RowEntry(Schema):
    sources: int | Annotated[list[int], Field(min_length=1, max_length=16)] = Field(alias="from")
    repeats: int = Field(gt=0, le=64)
    module: str = Field(pattern=r"^[A-Za-z_][\w.-]{0,79}$")
    args: list[Any]


@dataclass(frozen=True)
class TheirModel:
    rows: list[Row]  # all but the last
    head: Row
    backbone_rows: int
    scales: dict[str, Scale]
    scale: str
    has_named_scales: bool  # or else its one scale's name is ours, and Ultralytics changed no row by it
    head_options: HeadOptions
    activation: Activation


class Place(NamedTuple):
    """Where a row went."""

    node: str
    attention: int | None  # its position in the node's stack, if the row is attention alone


class Conversion(NamedTuple):
    architecture: Architecture
    places: dict[int, Place]  # by row. A Concat that became a list in `from` has none.


def is_ultralytics_yaml(values: Mapping[Any, Any]) -> bool:
    return isinstance(values.get("backbone"), list) or isinstance(values.get("head"), list)


def convert_yaml(values: Mapping[Any, Any], scale: str | None, where: str) -> Architecture:
    """`scale` is the one in the file's name, if any."""
    model = read_rows(values, scale, where)
    with errors_at(where):
        if model.head.module != "Detect":
            raise UserError(f"{model.head}: only detection is supported, so the last row must be Detect.")
        refuse_shipped_attention(model.rows)
        parts = {row.number: at_every_scale(row, model) for row in model.rows}
        for row in unused_rows(model):
            raise UserError(f"{row}: nothing on the way to Detect reads it. Check the rows' numbers in 'from'.")
        return assemble(model, parts).architecture


def read_rows(values: Mapping[Any, Any], scale: str | None, where: str) -> TheirModel:
    file = parse(_File, values, where)
    written = file.backbone + file.head
    with errors_at(where):
        if len(written) > limits.FOREIGN_ROWS:
            raise UserError(f"it has {len(written):,} rows, past the limit of {limits.FOREIGN_ROWS}.")
        *rows, head = (_read_row(number, row) for number, row in enumerate(written))
        stated_scale = scale or file.scale
        scales = _read_scales(file, stated_scale)
        scale = stated_scale or next(iter(scales))
        if scale not in scales:
            raise UserError(unknown("scale", scale, scales))
        units = sum(scales[scale].repeats(row.repeats) for row in rows)
        if units > limits.FOREIGN_UNITS:
            raise UserError(f"its rows have {units:,} repeats in all, past the limit of {limits.FOREIGN_UNITS:,}.")
        activation = _read_activation(file.activation)
    is_separable = any(row.module in _SEPARABLE_HEAD_AFTER for row in rows)
    return TheirModel(
        rows=rows,
        head=head,
        backbone_rows=len(file.backbone),
        scales=scales,
        scale=scale,
        has_named_scales=bool(file.scales or stated_scale),
        head_options=HeadOptions(
            class_tower="separable" if is_separable else "dense", dfl_bins=file.reg_max, one2one=bool(file.end2end)
        ),
        activation=activation,
    )


def _read_scales(file: _File, stated_scale: str | None) -> dict[str, Scale]:
    if file.scales:
        return {name: _read_scale(name, *factors) for name, factors in file.scales.items()}
    name = stated_scale or _SCALE_NAMES.get((file.depth_multiple, file.width_multiple), "n")
    return {name: _read_scale(name, file.depth_multiple or 1, file.width_multiple or 1, UNSCALED.max_channels)}


def _read_scale(name: str, depth: Any, width: Any, max_channels: Any) -> Scale:
    if not re.fullmatch(r"\w{1,32}", name):
        raise UserError(f"rename the scale {brief(name)}: use letters and digits.")
    return parse(Scale, {"depth": depth, "width": width, "max_channels": max_channels}, f"scale '{name}'")


def _read_activation(written: str | None) -> Activation:
    """Ultralytics evaluates this text as Python. Here it is only looked up."""
    if not written:
        return "silu"
    bare = re.sub(r"\s|^torch\.|,?\s*inplace\s*=\s*(True|False)|negative_slope\s*=", "", written)
    choices = {f"nn.{kind}({'0.1' if kind == 'LeakyReLU' else ''})": ours for kind, ours in ACTIVATIONS.items()}
    if bare not in choices:
        raise UserError(unknown("activation", written, choices))
    return choices[bare]


def _read_row(number: int, written: Any) -> Row:
    where = f"row {number}"
    if not isinstance(written, list | tuple) or len(written) != 4:
        raise UserError(f"{where} is {brief(written)}. A row is [from, repeats, module, [arguments]].")
    entry = parse(_RowEntry, dict(zip(("from", "repeats", "module", "args"), written, strict=True)), where)
    listed = entry.sources if isinstance(entry.sources, list) else [entry.sources]
    args = tuple(_QUOTED.get(arg, arg) if isinstance(arg, str) else arg for arg in entry.args)
    row = Row(number=number, sources=(), repeats=entry.repeats, module=entry.module, args=args)
    if number == 0 and listed == [-1]:
        return row
    for source in listed:
        if not -number <= source < number:
            raise UserError(f"{row} reads {brief(source)}, which is no earlier row.")
    return row._replace(sources=tuple(source % number for source in listed))


def at_every_scale(row: Row, model: TheirModel) -> Parts:
    """A row is refused only at the model's own scale. Any other at which it cannot be built is left out."""
    parts = {}
    for name, scale in model.scales.items():
        try:
            parts[name] = translate(row, name if model.has_named_scales else "", scale)
        except UserError:
            if name == model.scale:
                raise
    return parts


def unused_rows(model: TheirModel) -> list[Row]:
    used = set(model.head.sources)
    for row in reversed(model.rows):
        if row.number in used:
            used.update(row.sources)
    return [row for row in model.rows if row.number not in used]


@dataclass
class _Draft:
    """A node before it has a name."""

    row: Row
    entry: Entry
    sources: list[int]  # other drafts, by their rows' numbers
    attention: list[Entry]
    is_side_branch: bool = False  # whether it only holds attention, which some readers of its input bypass


def assemble(model: TheirModel, parts: dict[int, Parts]) -> Conversion:
    """Join the rows in `parts` into a model."""
    scales = {name: scale for name, scale in model.scales.items() if all(name in part for part in parts.values())}
    drafts = {}
    for number, by_scale in parts.items():
        row = model.rows[number]
        node = _merge_scales({name: by_scale[name].node for name in scales}, BLOCKS)
        attention = _merge_scales({name: by_scale[name].attention for name in scales}, KINDS)
        drafts[number] = _Draft(
            row=row,
            entry=node or {"type": "identity"},
            sources=list(row.sources),
            attention=[attention] if attention else [],
            is_side_branch=node is None,
        )
    shapes = _measure(model, scales, drafts)
    levels = list(model.head.sources)
    moved = _attach_attention(drafts, levels)
    _fold_concatenations(drafts, levels)
    names = _name_nodes(drafts, levels, shapes, model.backbone_rows)

    places = {number: Place(node=names[number], attention=None) for number in drafts}
    for number, (holder, position) in moved.items():
        places[number] = Place(node=names[holder], attention=position)
    spec = _spec(model, scales, drafts, names).model_copy(update={"head": [names[number] for number in levels]})
    return Conversion(architecture=Architecture(spec=spec, scale=model.scale), places=places)


def _merge_scales(by_scale: dict[str, Entry | None], table: Mapping[str, Any]) -> Entry | None:
    """One entry for all scales, with no setting that is its default."""
    entries = {name: entry for name, entry in by_scale.items() if entry}
    if not entries:
        return None
    first = next(iter(entries.values()))
    fields = settings_of(table[first["type"]])
    merged = {}
    for key, value in first.items():
        values = {name: entry.get(key) for name, entry in entries.items()}
        if any(other != value for other in values.values()):
            merged[key] = values
        elif key not in fields or value != fields[key].default:
            merged[key] = value
    return merged


def _spec(model: TheirModel, scales: dict[str, Scale], drafts: dict[int, _Draft], names: dict[int, str]) -> ModelSpec:
    nodes: dict[str, Entry] = {}
    attention: dict[str, Entry | list[Entry]] = {}
    previous: list[str] = []
    for number, draft in drafts.items():
        name = names[number]
        sources = [names[source] for source in draft.sources]
        nodes[name] = {"type": draft.entry["type"]}
        if sources != previous:
            nodes[name]["from"] = sources if len(sources) > 1 else sources[0]
        nodes[name] |= draft.entry
        if draft.attention:
            attention[name] = draft.attention if len(draft.attention) > 1 else draft.attention[0]
        previous = [name]
    return ModelSpec(
        scales=scales, nodes=nodes, attention=attention, head_options=model.head_options, activation=model.activation
    )


def without_values(spec: ModelSpec) -> contextlib.AbstractContextManager[object]:
    """Build on the meta device, which costs no memory. A plugin is run as it is built, and may need real values."""
    kinds = [BLOCKS[entry["type"]] for entry in spec.nodes.values()]
    kinds += [KINDS[entry["type"]] for entry in spec.all_attention().values()]
    return torch.device("meta") if all(map(is_built_in, kinds)) else contextlib.nullcontext()


def _measure(model: TheirModel, scales: dict[str, Scale], drafts: dict[int, _Draft]) -> dict[int, MapShape]:
    """Build each row as a node that is named after it, so that any error names the row."""
    names = {number: f"row {number}" for number in drafts}
    spec = _spec(model, scales, drafts, names)
    with without_values(spec):
        nodes = build_nodes(Architecture(spec=spec, scale=model.scale))
    parameters = sum(weight.numel() for node in nodes.values() for weight in node.parameters())
    if parameters > limits.FOREIGN_PARAMETERS:
        raise UserError(f"it has {parameters:,} parameters, past the limit of {limits.FOREIGN_PARAMETERS:,}.")
    shapes = {number: nodes[name].shape for number, name in names.items()}
    for number, shape in shapes.items():
        _check_shape(drafts[number], shape, scales[model.scale])
    strides = [shapes[number].stride for number in model.head.sources]
    if strides != sorted(set(strides)):
        raise UserError(f"{model.head} reads the strides {strides}. List one row a stride, the finest first.")
    return shapes


def _check_shape(draft: _Draft, shape: MapShape, scale: Scale) -> None:
    row = draft.row
    if shape.stride > limits.IMAGE_SIDE:
        raise UserError(f"{row} has a stride past the limit of {limits.IMAGE_SIDE:,}.")
    if row.module != "C2PSA" or registered(row.module) or not draft.attention:
        return
    written = row.args[0]
    if not isinstance(written, int) or scale.channels(written) != shape.channels:
        raise UserError(f"{row} cannot change the width of its input. Give it the channels of the row that it reads.")


def _readers(drafts: dict[int, _Draft], number: int) -> list[_Draft]:
    return [draft for draft in drafts.values() if number in draft.sources]


def _attach_attention(drafts: dict[int, _Draft], levels: list[int]) -> dict[int, tuple[int, int]]:
    """Move attention onto the node that it reads, unless something else reads that node as it was.

    A draft with no attention, which is what stands in for a checkpoint's unknown layer, goes the same way.
    Returns, for each row of attention, the draft that holds it and its position in that one's stack.
    """
    moved = {}
    for number, draft in list(drafts.items()):
        if not draft.is_side_branch:
            continue
        source = draft.sources[0] if draft.sources else None
        if source is None or source in levels or len(_readers(drafts, source)) > 1:
            moved[number] = (number, 0)
            continue
        moved[number] = (source, len(drafts[source].attention))
        drafts[source].attention += draft.attention
        del drafts[number]
        for sources in (levels, *(reader.sources for reader in _readers(drafts, number))):
            sources[:] = [source if other == number else other for other in sources]
    return moved


def _fold_concatenations(drafts: dict[int, _Draft], levels: list[int]) -> None:
    """A node concatenates what its `from` lists, so most Concat rows need no node."""
    for number, draft in list(drafts.items()):
        readers = _readers(drafts, number)
        is_plain = draft.row.module == "Concat" and draft.entry["type"] == "identity" and not draft.attention
        if not is_plain or not draft.sources or number in levels:
            continue
        if any(takes_list(BLOCKS[reader.entry["type"]]) or len(reader.sources) > 1 for reader in readers):
            continue
        for reader in readers:
            reader.sources = draft.sources
        del drafts[number]


def _name_nodes(
    drafts: dict[int, _Draft], levels: list[int], shapes: dict[int, MapShape], backbone_rows: int
) -> dict[int, str]:
    """Name each node by its place, as the shipped models do. Rows that are added elsewhere then rename nothing."""
    backbone_outputs = {}  # by stride
    for number, draft in drafts.items():
        if number < backbone_rows and not draft.is_side_branch:
            backbone_outputs[shapes[number].stride] = number
    neck_outputs = set()
    for number in levels:
        while drafts[number].is_side_branch and drafts[number].sources:
            number = drafts[number].sources[0]
        neck_outputs.add(number)

    names: dict[int, str] = {}
    uses: dict[str, int] = defaultdict(int)
    for number, draft in drafts.items():
        stride = shapes[number].stride
        level = stride.bit_length() - 1
        source = draft.sources[0] if draft.sources else None
        source_stride = 1 if source is None else shapes[source].stride
        if level >= 2 and backbone_outputs.get(stride) == number:
            name = f"p{level}"
        elif source is None:
            name = "stem"
        elif draft.is_side_branch:
            name = f"{names[source]}_attention"
        elif number < backbone_rows:
            name = f"down{level}" if stride > source_stride else f"stage{level}"
        elif number in neck_outputs:
            name = f"out{level}"
        elif stride != source_stride:
            name = f"{names[source]}_{'down' if stride > source_stride else 'up'}"
        elif len(draft.sources) > 1 and (draft.entry["type"] == "identity" or takes_list(BLOCKS[draft.entry["type"]])):
            name = f"join{level}"
        else:
            name = f"mid{level}"
        uses[name] += 1
        names[number] = name if uses[name] == 1 else f"{name}_{uses[name]}"
    return names
