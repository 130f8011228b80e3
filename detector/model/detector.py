"""The assembled network. `builder.build` makes one."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from detector.model.attention.base import Attention
from detector.model.blocks import Block, untouched
from detector.model.head import Head
from detector.model.layers import fold
from detector.model.spec import Architecture
from detector.ops.anchors import Predictions


class Slot(nn.Module):
    """Holds one attention layer under its kind's name, so that no other kind's weights can load into it."""

    def __init__(self, kind: str, layer: Attention, channels: int, gated: bool) -> None:
        super().__init__()
        self.kind = kind
        self.add_module(f"as_{kind}", layer)
        self.gate = nn.Parameter(torch.zeros(channels)) if gated else None

    @property
    def layer(self) -> Attention:
        return getattr(self, f"as_{self.kind}")

    def forward(self, x: Tensor, source: Tensor | None) -> Tensor:
        y = self.layer(x, x if source is None else source)
        return y if self.gate is None else x + self.gate.view(1, -1, 1, 1).to(x.dtype) * (y - x)


@dataclass(frozen=True)
class Wiring:
    """A node's place in the graph."""

    name: str
    type: str
    inputs: tuple[str, ...]  # none: it reads the image, or the backbone
    stride: int
    inner: bool = False  # whether its attention runs inside its units
    source: str | None = None  # the node that its attention reads keys from
    attention: dict[str, object] | None = None  # every setting that the attention's trained weights depend on


class Node(nn.Module):
    def __init__(self, wiring: Wiring, block: Block, slots: Sequence[Slot]) -> None:
        super().__init__()
        self.wiring, self.block = wiring, block
        self.attention = nn.ModuleList(slots)

    @property
    def slots(self) -> list[Slot]:
        return [slot for slot in self.attention if isinstance(slot, Slot)]

    def forward(self, x: Tensor, source: Tensor | None) -> Tensor:
        if self.wiring.inner:
            return self.block(x, lambda number, y: self.attention[number](y, source))
        x = self.block(x, untouched)
        return self.attention[0](x, source) if self.attention else x


class Detector(nn.Module):
    """Takes RGB images in 0 to 1, as [batch, 3, height, width]."""

    def __init__(self, architecture: Architecture, backbone: nn.Module | None, nodes: list[Node], head: Head) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone = backbone
        self.nodes = nn.ModuleDict({node.wiring.name: node for node in nodes})
        self.head = head
        strides = {node.wiring.name: node.wiring.stride for node in nodes}
        self.levels = tuple(strides[name] for name in architecture.spec.head)
        self.stride = max(strides.values())

    @property
    def named_nodes(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if isinstance(node, Node)}

    def maps(self, images: Tensor) -> dict[str, Tensor]:
        """Every node's output."""
        taps = self.backbone(images) if self.backbone is not None else {}
        maps: dict[str, Tensor] = {}
        for name, node in self.named_nodes.items():
            wiring = node.wiring
            start = taps[wiring.stride] if wiring.type == "backbone" else images
            inputs = [maps[other] for other in wiring.inputs] or [start]
            x = inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=1)
            maps[name] = node(x, maps[wiring.source] if wiring.source else None)
        return maps

    def features(self, images: Tensor) -> list[Tensor]:
        """The maps that the head reads."""
        maps = self.maps(images)
        return [maps[name] for name in self.architecture.spec.head]

    def forward(self, images: Tensor) -> list[Predictions]:
        """Each branch's predictions, for training."""
        return self.head(self.features(images))

    def deployed(self, nms: bool) -> "Detector":
        """A frozen copy with BatchNorm folded. Its head is one branch, which returns the maps for `postprocess`."""
        model = copy.deepcopy(self).eval()
        model.head = model.head.branch(nms)  # type: ignore[assignment]
        return fold(model).requires_grad_(False).eval()

    def parameters_of(self, kind: type[nn.Module]) -> set[str]:
        """The names of the parameters of every layer of one kind."""
        layers = ((prefix, layer) for prefix, layer in self.named_modules() if isinstance(layer, kind))
        return {name for prefix, layer in layers for name, _ in layer.named_parameters(prefix)}
