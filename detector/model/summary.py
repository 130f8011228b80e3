"""What a network costs at one input size."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from detector.model.detector import Detector

log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Summary:
    parameters: int  # of the training graph: unfused, with both heads
    deployed_parameters: int
    gflops: float  # of the deployed graph; a multiply-add counts as two
    imgsz: tuple[int, int]
    nodes: list[NodeSummary]


def describe_nodes(model: Detector, size: tuple[int, int]) -> list[NodeSummary]:
    nodes = model.named_nodes
    shapes = {name: (size[0] // n.wiring.stride, size[1] // n.wiring.stride) for name, n in nodes.items()}
    rows = []
    for name, node in nodes.items():
        wiring, slots = node.wiring, list({slot.attachment.key: slot for slot in node.slots}.values())
        pairs = sum(slot.layer.pairs(shapes[name], shapes[slot.attachment.source or name]) for slot in slots)
        kind = "+".join(slot.kind for slot in slots) or None
        at = "+".join(dict.fromkeys(str(slot.attachment.settings["at"]) for slot in slots)) or None
        tokens = shapes[name][0] * shapes[name][1]
        rows.append(NodeSummary(name, wiring.type, wiring.stride, node.block.channels, kind, at, tokens, pairs))
    return rows


def warn_of_cost(model: Detector, size: tuple[int, int]) -> None:
    for row, node in zip(describe_nodes(model, size), model.named_nodes.values(), strict=True):
        if row.stride < 32 and any(slot.layer.dense for slot in node.slots):
            millions = f" ({row.pairs / 1e6:.0f} million)" if row.pairs >= 2e6 else ""
            log.warning(
                f"Dense attention ({row.attention}) on '{row.name}' is at stride {row.stride}: {row.tokens:,} tokens "
                f"and {row.pairs:,} query-key pairs{millions} a head at {size[0]}x{size[1]} px. "
                "'window', 'linear' and 'deformable' grow only in step with the tokens."
            )


def summarise(model: Detector, size: tuple[int, int]) -> Summary:
    deployed = model.deployed(nms=False).cpu()
    fused: Any = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    with FlopCounterMode(display=False, custom_mapping={fused: _attention_flops}) as counter, torch.no_grad():
        deployed(torch.zeros(1, 3, *size))
    return Summary(
        parameters=sum(p.numel() for p in model.parameters()),
        deployed_parameters=sum(p.numel() for p in deployed.parameters()),
        gflops=counter.get_total_flops() / 1e9,
        imgsz=size,
        nodes=describe_nodes(model, size),
    )


def _attention_flops(queries: torch.Size, keys: torch.Size, values: torch.Size, *_: Any, **named: Any) -> int:
    """PyTorch's counter leaves its CPU kernel out. Keys are padded for that kernel, but the scale tells their width."""
    key_width = round(named["scale"] ** -2) if named.get("scale") else keys[-1]
    return 2 * queries[0] * queries[1] * queries[2] * keys[2] * (key_width + values[-1])
