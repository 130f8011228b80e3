"""What a network costs at one input size."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from detector.model.detector import Detector, Node
from detector.runtime.display import Displayed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cost:
    """Of one part of the deployed graph."""

    name: str
    parameters: int
    gflops: float
    latency_ms: float | None


@dataclass(frozen=True)
class NodeSummary:
    name: str
    type: str
    stride: int
    channels: int
    attention: str | None
    at: str | None
    tokens: int
    pairs: int  # query-key pairs of one head
    parameters: int = 0  # these three are of the deployed node, with its attention
    gflops: float = 0
    latency_ms: float | None = None
    attention_layers: list[Cost] = field(default_factory=list)


@dataclass(frozen=True)
class Summary(Displayed):
    parameters: int  # of the training graph: unfused, with both heads
    deployed_parameters: int
    gflops: float  # of the deployed graph; a multiply-add counts as two
    imgsz: tuple[int, int]
    nodes: list[NodeSummary]
    head: Cost
    latency_ms: float | None  # of the network in ONNX Runtime on the CPU, without decoding and NMS


def describe_nodes(model: Detector, size: tuple[int, int]) -> list[NodeSummary]:
    sides = {}  # of each node's map
    for name, node in model.named_nodes.items():
        sides[name] = (size[0] // node.wiring.stride, size[1] // node.wiring.stride)
    return [_describe_node(node, sides) for node in model.named_nodes.values()]


def _describe_node(node: Node, sides: dict[str, tuple[int, int]]) -> NodeSummary:
    name = node.wiring.name
    height, width = sides[name]
    slots = {slot.attachment.key: slot for slot in node.slots}.values()  # inner attention counts once, not by unit
    places = dict.fromkeys(str(slot.attachment.settings["at"]) for slot in slots)
    return NodeSummary(
        name=name,
        type=node.wiring.type,
        stride=node.wiring.stride,
        channels=node.block.channels,
        attention="+".join(slot.kind for slot in slots) or None,
        at="+".join(places) or None,
        tokens=height * width,
        pairs=sum(slot.layer.pairs(sides[name], sides[slot.attachment.source or name]) for slot in slots),
    )


def warn_of_cost(model: Detector, size: tuple[int, int]) -> None:
    for row, node in zip(describe_nodes(model, size), model.named_nodes.values(), strict=True):
        if row.stride < 32 and any(slot.layer.dense for slot in node.slots):
            millions = f" ({row.pairs / 1e6:.0f} million)" if row.pairs >= 2e6 else ""
            log.warning(
                f"Dense attention ({row.attention}) on '{row.name}' is at stride {row.stride}: {row.tokens:,} tokens "
                f"and {row.pairs:,} query-key pairs{millions} a head at {size[0]}x{size[1]} px. "
                "'window', 'linear' and 'deformable' grow only in step with the tokens."
            )


def summarise(model: Detector, size: tuple[int, int], latencies: Mapping[str, float] | None = None) -> Summary:
    """`latencies` are in milliseconds, by module path."""
    deployed = model.deployed(nms=False).cpu()
    flops = _count_flops(deployed, torch.zeros(1, 3, *size))

    def cost(name: str, path: str) -> Cost:
        return Cost(
            name=name,
            parameters=sum(weight.numel() for weight in deployed.get_submodule(path).parameters()),
            gflops=sum(flops.get(f"Detector.{path}" if path else "Global", {}).values()) / 1e9,
            latency_ms=None if latencies is None else latencies.get(path, 0.0),
        )

    nodes = []
    for row in describe_nodes(model, size):
        path = f"nodes.{row.name}"
        slots = deployed.named_nodes[row.name].slots
        layers = [cost(slot.kind, f"{path}.attention.{number}") for number, slot in enumerate(slots)]
        nodes.append(replace(row, **asdict(cost(row.name, path)), attention_layers=layers))
    whole = cost("network", "")
    return Summary(
        parameters=sum(weight.numel() for weight in model.parameters()),
        deployed_parameters=whole.parameters,
        gflops=whole.gflops,
        imgsz=size,
        nodes=nodes,
        head=cost("head", "head"),
        latency_ms=whole.latency_ms,
    )


def total_flops(module: nn.Module, *inputs: Tensor) -> int:
    return sum(_count_flops(module, *inputs).get("Global", {}).values())


def _count_flops(module: nn.Module, *inputs: Tensor) -> dict[str, dict[Any, int]]:
    """By module, and then by operator."""
    fused: Any = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    with FlopCounterMode(display=False, custom_mapping={fused: _attention_flops}) as counter, torch.no_grad():
        module(*inputs)
    return counter.get_flop_counts()


def _attention_flops(queries: torch.Size, keys: torch.Size, values: torch.Size, *rest: Any, **named: Any) -> int:
    """PyTorch's counter leaves its CPU kernel out. Keys are padded for that kernel, but the scale tells their width."""
    key_width = round(named["scale"] ** -2) if named.get("scale") else keys[-1]
    batch, heads, query_count, _ = queries
    pairs = query_count * keys[2]
    return 2 * batch * heads * pairs * (key_width + values[-1])
