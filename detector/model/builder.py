"""Check an architecture and assemble it, working out every node's channels and stride."""

import graphlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from pydantic import ConfigDict, Field
from torch import nn

from detector.config.schema import Schema, options_of, parse
from detector.errors import UserError, brief, unknown
from detector.model.architecture import Architecture, Entry
from detector.model.attention import KINDS, unknown_kind
from detector.model.backbone import TimmBackbone
from detector.model.blocks import BLOCKS, Block
from detector.model.detector import Attachment, Detector, Node, Slot, Wiring
from detector.model.head import Head, HeadOptions
from detector.model.layers import UNSCALED, MapShape, Site, set_activation
from detector.model.user_blocks import UserBlock, takes_list

_IMAGE = MapShape(channels=3, stride=1)
_MODULE_ATTRIBUTES = frozenset(dir(nn.ModuleDict()))


class _NodeEntry(Schema):
    model_config = ConfigDict(extra="allow")
    type: str
    inputs: str | list[str] | None = Field(default=None, alias="from")


class _AttentionEntry(Schema):
    model_config = ConfigDict(extra="allow")
    type: str
    at: Literal["after", "inner"] = "after"
    source: str | None = Field(default=None, alias="from")


def build(architecture: Architecture, classes: int, seed: int = 0, download: bool = False, name: str = "") -> Detector:
    """Make a network with its first weights. `download` fetches a pretrained backbone's; `name` opens any error."""
    with errors_at(name or "The model"):
        return _Builder(architecture, seed).assemble(classes, download)


def build_nodes(architecture: Architecture) -> dict[str, Node]:
    """The nodes alone, for a caller that needs their channels and strides before it has a head."""
    builder = _Builder(architecture, seed=0)
    builder.add_nodes(download=False)
    return builder.nodes


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


class _Builder:
    def __init__(self, architecture: Architecture, seed: int) -> None:
        self.architecture = architecture
        self.spec = architecture.spec
        self.seed = seed
        scales = self.spec.scales or {"n": UNSCALED}
        if architecture.scale not in scales:
            raise UserError(unknown("scale", architecture.scale, scales))
        self.scale = scales[architecture.scale]
        self.entries = {name: parse(_NodeEntry, entry, f"node '{name}'") for name, entry in self.spec.nodes.items()}
        self.nodes: dict[str, Node] = {}
        self.backbone: TimmBackbone | None = None

    def assemble(self, classes: int, download: bool) -> Detector:
        self.add_nodes(download)
        levels = self._levels()
        self._refuse_unused()
        written = self.spec.head_options.model_dump(exclude_none=True)
        options = HeadOptions.model_validate(self.architecture.inherited | written).at_scale(self.architecture.scale)
        with self._seeded("head"):
            head = Head([level.channels for level in levels], [level.stride for level in levels], classes, options)
        model = Detector(self.architecture, self.backbone, list(self.nodes.values()), head)
        set_activation(model, self.spec.activation)
        return model

    def add_nodes(self, download: bool) -> None:
        inputs = self._inputs()
        self._add_backbone(download)
        for name in self.entries:
            self.nodes[name] = self._node(name, inputs[name])

    @contextmanager
    def _seeded(self, name: str) -> Iterator[None]:
        """Draw first weights from the seed and the block's name alone, so variants share those of shared blocks."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(zlib.crc32(f"{self.seed}/{name}".encode()))
            yield

    def _inputs(self) -> dict[str, tuple[str, ...]]:
        """The nodes that each node reads."""
        inputs: dict[str, tuple[str, ...]] = {}
        previous: tuple[str, ...] = ()
        for name, entry in self.entries.items():
            _check_node(name, entry)
            if entry.type == "backbone":
                inputs[name] = ()
            elif entry.inputs:
                inputs[name] = (entry.inputs,) if isinstance(entry.inputs, str) else tuple(entry.inputs)
            else:
                inputs[name] = previous
            for other in inputs[name]:
                if other not in self.entries:
                    raise UserError(f"node '{name}', 'from': {unknown('node', other, self.entries)}")
            previous = (name,)
        _check_order(inputs)
        return inputs

    def _add_backbone(self, download: bool) -> None:
        taps = [self._options(name)["stride"] for name, entry in self.entries.items() if entry.type == "backbone"]
        if bool(taps) != bool(self.spec.backbone):
            raise UserError("'backbone: {timm: NAME}' and nodes of 'type: backbone' go together. See resnet18.yaml.")
        if self.spec.backbone:
            with self._seeded("backbone"):
                self.backbone = TimmBackbone(self.spec.backbone.timm, taps, download and self.spec.backbone.pretrained)

    def _options(self, name: str) -> Entry:
        entry = self.entries[name]
        return self._settings(BLOCKS[entry.type], entry.model_extra or {}, f"node '{name}'")

    def _settings(self, kind: type[nn.Module], written: Entry, where: str) -> Entry:
        """Validate a block's settings, taking this scale's value from any that is given per scale."""
        chosen: dict[str, Any] = {}
        for key, value in written.items():
            if isinstance(value, dict):
                for scale in value.keys() - self.spec.scales.keys():
                    raise UserError(f"{where}, '{key}': {unknown('scale', scale, self.spec.scales)}")
                if self.architecture.scale not in value:
                    raise UserError(f"{where}: '{key}' is {brief(value)}. Add scale {self.architecture.scale} to it.")
                value = value[self.architecture.scale]
            chosen[key] = value
        return dict(parse(options_of(kind.__init__), chosen, where))

    def _node(self, name: str, inputs: tuple[str, ...]) -> Node:
        block_type = self.entries[name].type
        options = self._options(name)
        site = self._site(name, inputs, options)
        with self._seeded(name), errors_at(f"node '{name}'"):
            layer = BLOCKS[block_type](site, **options)
            block = layer if isinstance(layer, Block) else UserBlock(layer, site)
        stride = site.stride * block.stride
        if stride.denominator != 1:
            raise UserError(f"node '{name}' upsamples a map of stride {site.stride}. Put it after a strided node.")
        wiring = Wiring(name=name, type=block_type, inputs=inputs, stride=int(stride))
        slots = []
        for key, entry in self.spec.stack(name).items():
            slots += self._slots(wiring, block, key, entry)
        return Node(wiring, block, slots)

    def _site(self, name: str, inputs: tuple[str, ...], options: Entry) -> Site:
        block_type = self.entries[name].type
        if block_type == "backbone" and self.backbone:
            shapes = [MapShape(channels=self.backbone.channels[options["stride"]], stride=options["stride"])]
        else:
            shapes = [self.nodes[other].shape for other in inputs] or [_IMAGE]
        if takes_list(BLOCKS[block_type]):
            channels = shapes[0].channels
        else:
            self._refuse_mixed_strides(name, inputs)
            channels = sum(shape.channels for shape in shapes)
        return Site(
            channels=channels, source_channels=channels, scale=self.scale, stride=shapes[0].stride, inputs=tuple(shapes)
        )

    def _refuse_mixed_strides(self, name: str, inputs: tuple[str, ...]) -> None:
        strides = {other: self.nodes[other].wiring.stride for other in inputs}
        if len(set(strides.values())) > 1:
            joined = " and ".join(f"'{other}' (stride {stride})" for other, stride in strides.items())
            first = strides[inputs[0]]
            fitting = [other for other, node in self.nodes.items() if node.wiring.stride == first]
            raise UserError(f"node '{name}' joins {joined}. The nodes at stride {first} are: {', '.join(fitting)}.")

    def _slots(self, wiring: Wiring, block: Block, key: str, written: Entry) -> list[Slot]:
        """One attention entry's layers: one on the node's output, or one for each of its units."""
        where = f"attention on '{wiring.name}'"
        entry = parse(_AttentionEntry, written, where)
        if entry.type not in KINDS:
            raise UserError(f"{where}: {unknown_kind(entry.type)}")
        kind = KINDS[entry.type]
        options = self._settings(kind, entry.model_extra or {}, where)
        is_inner = entry.at == "inner"
        if is_inner and not block.unit_count:
            raise UserError(f"{where}: a {wiring.type} node has no units for 'at: inner'. Use 'at: after'.")
        if entry.source and not kind.reads_source:
            raise UserError(f"{where}: '{entry.type}' reads no other node. Remove 'from', or use 'cross'.")

        source = self._source(entry.source, wiring.stride, where) if kind.reads_source else None
        channels = block.unit_channels if is_inner else block.channels
        source_channels = self.nodes[source].block.channels if source else channels
        site = Site(channels=channels, source_channels=source_channels, scale=self.scale, stride=wiring.stride)
        units = range(block.unit_count) if is_inner else [None]
        with self._seeded(key), errors_at(where):
            layers = [kind(site, **options) for _ in units]

        settings = _resolved(options, layers[0]) | {"at": entry.at, "from": source, "dropout": None}
        gated_channels = channels if self.architecture.is_gated(key) else None
        slots = []
        for unit, layer in zip(units, layers, strict=True):
            attachment = Attachment(key=key, unit=unit, source=source, settings=settings)
            slots.append(Slot(entry.type, layer, attachment, gated_channels))
        return slots

    def _source(self, named: str | None, stride: int, where: str) -> str:
        if named is None:
            others = [name for name, node in self.nodes.items() if node.wiring.stride != stride]
            if not others:
                raise UserError(f"{where}: no earlier node has another stride to read. Put it on a later node.")
            return others[-1]
        if named not in self.nodes:
            raise UserError(f"{where}, 'from': {unknown('earlier node', named, self.nodes)}")
        return named

    def _levels(self) -> list[MapShape]:
        """The maps that the head reads."""
        for name in self.spec.head:
            if name not in self.nodes:
                raise UserError(f"head: {unknown('node', name, self.nodes)}")
        levels = [self.nodes[name].shape for name in self.spec.head]
        strides = [level.stride for level in levels]
        if strides != sorted(set(strides)):
            raise UserError(f"head: 'from' has the strides {strides}. List one node a stride, the finest first.")
        return levels

    def _refuse_unused(self) -> None:
        """Attention or a layer that the head never sees would pass for a tested idea that does not help."""
        used = set(self.spec.head)
        for name, node in reversed(self.nodes.items()):
            if name in used:
                used.update(node.wiring.inputs)
                used.update(slot.attachment.source for slot in node.slots if slot.attachment.source)
            elif node.wiring.type != "backbone" or node.slots:
                raise UserError(
                    f"nothing on the way to the head reads node '{name}', so it and its attention would have no "
                    "effect. Name it in a later node's 'from', or remove it."
                )


def _check_node(name: str, entry: _NodeEntry) -> None:
    if name in _MODULE_ATTRIBUTES:
        raise UserError(f"the node name '{name}' is reserved by PyTorch. Use '{name}1'.")
    if entry.type not in BLOCKS:
        hint = "Attention goes under 'attention', on a node." if entry.type in KINDS else "Load your own with --plugin."
        raise UserError(f"node '{name}': {unknown('block', entry.type, BLOCKS)} {hint}")
    if entry.type == "backbone" and entry.inputs:
        raise UserError(f"node '{name}' reads the timm backbone. Remove its 'from'.")


def _check_order(inputs: dict[str, tuple[str, ...]]) -> None:
    try:
        graphlib.TopologicalSorter(inputs).prepare()
    except graphlib.CycleError as error:
        raise UserError(f"the nodes form a cycle: {' -> '.join(error.args[1])}. Change one 'from'.") from None
    earlier: set[str] = set()
    for name, sources in inputs.items():
        if later := set(sources) - earlier:
            raise UserError(f"node '{name}' reads '{min(later)}', which comes later. Move it below that node.")
        earlier.add(name)


def _resolved(options: Entry, layer: nn.Module) -> Entry:
    """A layer that works a setting out, such as its heads, keeps the result under the setting's name."""
    resolved = dict(options)
    for name in options:
        value = getattr(layer, name, None)
        if isinstance(value, int):
            resolved[name] = value
    return resolved
