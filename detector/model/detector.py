"""The assembled network. `builder.build` makes one."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.model.architecture import Architecture
from detector.model.attention.base import Attention
from detector.model.attention.temporal import Temporal
from detector.model.blocks import Block
from detector.model.head import Head
from detector.model.layers import MapShape, fold
from detector.model.memory import Memory
from detector.model.user_blocks import any_layout
from detector.ops.anchors import Predictions
from detector.runtime.plugins import is_built_in


class Attachment(NamedTuple):
    """Where one attention layer runs."""

    key: str  # as in `ModelSpec.stack`
    unit: int | None  # of the node's block, or None for the node's output
    source: str | None  # the node that it reads keys from
    settings: dict[str, object]  # all that its trained weights depend on


class Slot(nn.Module):
    """Holds one attention layer under its kind's name, so that no other kind's weights can load into it."""

    def __init__(self, kind: str, layer: Attention, attachment: Attachment, gated_channels: int | None) -> None:
        super().__init__()
        self.kind = kind
        self.attachment = attachment
        self.is_plugin = not is_built_in(type(layer))
        self.add_module(f"as_{kind}", layer)
        self.gate = nn.Parameter(torch.zeros(gated_channels)) if gated_channels else None

    @property
    def layer(self) -> Attention:
        return getattr(self, f"as_{self.kind}")

    def forward(self, x: Tensor, maps: dict[str, Tensor], memory: Memory | None) -> Tensor:
        source = maps[self.attachment.source] if self.attachment.source else x
        gate = None if self.gate is None else self.gate.view(1, -1, 1, 1).to(x.dtype)
        if self.kind == "se":
            return self.layer(x, source, fade=gate)
        if isinstance(self.layer, Temporal):
            y = self.layer(x, source, memory)
        elif self.is_plugin:
            with any_layout():
                y = self.layer(x, source)
        else:
            y = self.layer(x, source)
        return y if gate is None else x + gate * (y - x)


@dataclass(frozen=True)
class Wiring:
    """A node's place in the graph."""

    name: str
    type: str
    inputs: tuple[str, ...]  # none: it reads the image, or the backbone
    stride: int


class Node(nn.Module):
    def __init__(self, wiring: Wiring, block: Block, slots: Sequence[Slot]) -> None:
        super().__init__()
        self.wiring = wiring
        self.block = block
        self.attention = nn.ModuleList(slots)

    @property
    def slots(self) -> list[Slot]:
        return [slot for slot in self.attention if isinstance(slot, Slot)]

    @property
    def shape(self) -> MapShape:
        return MapShape(channels=self.block.channels, stride=self.wiring.stride)

    def forward(self, inputs: list[Tensor], maps: dict[str, Tensor], memory: Memory | None) -> Tensor:
        def attend(unit: int | None, y: Tensor) -> Tensor:
            for slot in self.slots:
                if slot.attachment.unit == unit:
                    y = slot(y, maps, memory)
            return y

        if self.block.takes_list:
            output = self.block(inputs, attend)
        else:
            x = inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=1)
            output = self.block(x, attend)
        return attend(None, output)


class Detector(nn.Module):
    """Takes RGB images in 0 to 1, as [batch, 3, height, width]. With no `memory`, each is a video of one frame."""

    def __init__(self, architecture: Architecture, backbone: nn.Module | None, nodes: list[Node], head: Head) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone = backbone
        self.nodes = nn.ModuleDict({node.wiring.name: node for node in nodes})
        self.head = head
        strides = {node.wiring.name: node.wiring.stride for node in nodes}
        self.levels = tuple(strides[name] for name in architecture.spec.head)
        self.stride = max(strides.values())
        self.frames = max((layer.frames for layer in self.modules() if isinstance(layer, Temporal)), default=1)

    @property
    def named_nodes(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if isinstance(node, Node)}

    def maps(self, images: Tensor, memory: Memory | None = None) -> dict[str, Tensor]:
        """Every node's output."""
        taps = self.backbone(images) if self.backbone is not None else {}
        maps: dict[str, Tensor] = {}
        for name, node in self.named_nodes.items():
            wiring = node.wiring
            if wiring.type == "backbone":
                inputs = [taps[wiring.stride]]
            else:
                inputs = [maps[other] for other in wiring.inputs] or [images]
            maps[name] = node(inputs, maps, memory)
        return maps

    def features(self, images: Tensor, memory: Memory | None = None) -> list[Tensor]:
        """The maps that the head reads."""
        maps = self.maps(images, memory)
        return [maps[name] for name in self.architecture.spec.head]

    def forward(self, images: Tensor, memory: Memory | None = None) -> list[Predictions]:
        """Each branch's predictions, for training."""
        return self.head(self.features(images, memory))

    def deployed(self, nms: bool) -> "Detector":
        """A frozen copy with BatchNorm folded. Its head is one branch, which returns the maps for `postprocess`."""
        model = copy.deepcopy(self).eval()
        model.head = model.head.branch(nms)  # type: ignore[assignment]
        return fold(model).requires_grad_(False).eval()

    def parameters_of(self, kind: type[nn.Module]) -> set[str]:
        """The names of the parameters of every layer of one kind."""
        names: set[str] = set()
        for prefix, layer in self.named_modules():
            if isinstance(layer, kind):
                names.update(name for name, _ in layer.named_parameters(prefix))
        return names
