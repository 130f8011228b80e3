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
from detector.model.attention import KINDS
from detector.model.backbone import TimmBackbone
from detector.model.blocks import BLOCKS, Block
from detector.model.detector import Attachment, Detector, Node, Slot, Wiring
from detector.model.head import Head, HeadOptions
from detector.model.layers import Site, set_activation
from detector.model.spec import Architecture, Entry, Scale
from detector.model.user_blocks import UserBlock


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
    with _at(name or "The model"):
        return _Builder(architecture, seed).assemble(classes, download)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


class _Builder:
    def __init__(self, architecture: Architecture, seed: int) -> None:
        self.architecture, self.spec, self.seed = architecture, architecture.spec, seed
        scales = self.spec.scales or {"n": Scale(depth=1, width=1, max_channels=2**14)}
        if architecture.scale not in scales:
            raise UserError(unknown("scale", architecture.scale, scales))
        self.scale = scales[architecture.scale]
        self.entries = {name: parse(_NodeEntry, entry, f"node '{name}'") for name, entry in self.spec.nodes.items()}
        self.nodes: dict[str, Node] = {}
        self.backbone: TimmBackbone | None = None

    def assemble(self, classes: int, download: bool) -> Detector:
        inputs = self._inputs()
        self._add_backbone(download)
        for name in self.entries:
            self.nodes[name] = self._node(name, inputs[name])
        for name in self.spec.head:
            if name not in self.nodes:
                raise UserError(f"head: {unknown('node', name, self.nodes)}")
        levels = [self.nodes[name] for name in self.spec.head]
        strides = [node.wiring.stride for node in levels]
        if strides != sorted(set(strides)):
            raise UserError(f"head: 'from' has the strides {strides}. List one node a stride, the finest first.")
        self._refuse_unused()
        written = self.spec.head_options
        options = HeadOptions.model_validate(self.architecture.inherited | written.model_dump(exclude_none=True))
        with self._seeded("head"):
            head = Head([node.block.channels for node in levels], strides, classes, options)
        model = Detector(self.architecture, self.backbone, list(self.nodes.values()), head)
        set_activation(model, self.spec.activation)
        return model

    @contextmanager
    def _seeded(self, name: str) -> Iterator[None]:
        """Draw first weights from the seed and the block's name alone, so variants share those of shared blocks."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(zlib.crc32(f"{self.seed}/{name}".encode()))
            yield

    def _inputs(self) -> dict[str, tuple[str, ...]]:
        names = list(self.entries)
        inputs: dict[str, tuple[str, ...]] = {}
        for position, (name, entry) in enumerate(self.entries.items()):
            if hasattr(nn.ModuleDict(), name):
                raise UserError(f"the node name '{name}' is reserved by PyTorch. Use '{name}1'.")
            if entry.type not in BLOCKS:
                hint = (
                    " Attention goes under 'attention', on a node."
                    if entry.type in KINDS
                    else " Load your own with --plugin."
                )
                raise UserError(f"node '{name}': {unknown('block', entry.type, BLOCKS)}{hint}")
            listed = [entry.inputs] if isinstance(entry.inputs, str) else entry.inputs
            if entry.type == "backbone" and listed:
                raise UserError(f"node '{name}' reads the timm backbone. Remove its 'from'.")
            inputs[name] = () if entry.type == "backbone" else tuple(listed or names[:position][-1:])
            for other in inputs[name]:
                if other not in names:
                    raise UserError(f"node '{name}', 'from': {unknown('node', other, names)}")
        try:
            graphlib.TopologicalSorter(inputs).prepare()
        except graphlib.CycleError as error:
            raise UserError(f"the nodes form a cycle: {' -> '.join(error.args[1])}. Change one 'from'.") from None
        for position, name in enumerate(names):
            if later := set(inputs[name]) - set(names[:position]):
                raise UserError(f"node '{name}' reads '{min(later)}', which comes later. Move it below that node.")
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
        kind, options = self.entries[name].type, self._options(name)
        strides = {other: self.nodes[other].wiring.stride for other in inputs}
        if len(set(strides.values())) > 1:
            joined = " and ".join(f"'{other}' (stride {stride})" for other, stride in strides.items())
            first = strides[inputs[0]]
            fitting = [other for other, node in self.nodes.items() if node.wiring.stride == first]
            raise UserError(f"node '{name}' joins {joined}. The nodes at stride {first} are: {', '.join(fitting)}.")
        channels, stride = sum(self.nodes[other].block.channels for other in inputs) or 3, max([1, *strides.values()])
        if kind == "backbone" and self.backbone:
            channels, stride = self.backbone.channels[options["stride"]], options["stride"]
        with self._seeded(name), _at(f"node '{name}'"):
            layer = BLOCKS[kind](Site(channels, channels, self.scale, stride), **options)
            block = layer if isinstance(layer, Block) else UserBlock(layer, channels)
        if (stride * block.stride).denominator != 1:
            raise UserError(f"node '{name}' upsamples a map of stride {stride}. Put it after a strided node.")
        wiring = Wiring(name, kind, inputs, int(stride * block.stride))
        return Node(
            wiring,
            block,
            [slot for pair in self.spec.stack(name).items() for slot in self._slots(wiring, block, *pair)],
        )

    def _slots(self, wiring: Wiring, block: Block, key: str, written: Entry) -> list[Slot]:
        where = f"attention on '{wiring.name}'"
        entry = parse(_AttentionEntry, written, where)
        if entry.type not in KINDS:
            raise UserError(f"{where}: {unknown('type', entry.type, [*KINDS, 'none'])} Load your own with --plugin.")
        kind, inner = KINDS[entry.type], entry.at == "inner"
        options = self._settings(kind, entry.model_extra or {}, where)
        if inner and not block.unit_count:
            raise UserError(f"{where}: a {wiring.type} node has no units for 'at: inner'. Use 'at: after'.")
        if entry.source and not kind.reads_source:
            raise UserError(f"{where}: '{entry.type}' reads no other node. Remove 'from', or use 'cross'.")
        source = self._source(entry.source, wiring.stride, where) if kind.reads_source else None
        channels = block.unit_channels if inner else block.channels
        site = Site(channels, self.nodes[source].block.channels if source else channels, self.scale, wiring.stride)
        units = range(block.unit_count) if inner else [None]
        with self._seeded(key), _at(where):
            layers = [kind(site, **options) for _ in units]
        # A layer that works a setting out, such as its heads, keeps the result under the setting's name.
        resolved = {name: own for name in options if isinstance(own := getattr(layers[0], name, None), int)}
        settings = options | resolved | {"at": entry.at, "from": source, "dropout": None}
        gated = channels if self.architecture.is_gated(key) else None
        return [
            Slot(entry.type, layer, Attachment(key, unit, source, settings), gated)
            for unit, layer in zip(units, layers, strict=True)
        ]

    def _source(self, named: str | None, stride: int, where: str) -> str:
        if named is None:
            others = [name for name, node in self.nodes.items() if node.wiring.stride != stride]
            if not others:
                raise UserError(f"{where}: no earlier node has another stride to read. Put it on a later node.")
            return others[-1]
        if named not in self.nodes:
            raise UserError(f"{where}, 'from': {unknown('earlier node', named, self.nodes)}")
        return named

    def _refuse_unused(self) -> None:
        """Attention or a layer that the head never sees would pass for a tested idea that does not help."""
        used = set(self.spec.head)
        for name, node in reversed(self.nodes.items()):
            if name in used:
                used.update(node.wiring.inputs, (slot.attachment.source or name for slot in node.slots))
            elif node.wiring.type != "backbone" or node.slots:
                raise UserError(
                    f"nothing on the way to the head reads node '{name}', so it and its attention would have no "
                    "effect. Name it in a later node's 'from', or remove it."
                )
