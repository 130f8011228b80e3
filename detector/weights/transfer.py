"""Start from trained weights: load what fits by name, say what did not, and freeze nodes."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from detector.errors import UserError, some, unknown
from detector.model.detector import Detector
from detector.model.head import ClassOutput
from detector.model.spec import same_attention
from detector.ops.categories import Category
from detector.weights.checkpoint import Checkpoint

log = logging.getLogger(__name__)

POOR_MATCH = 0.7  # share of the model's values


@dataclass(frozen=True)
class Transfer:
    """Tensor names, by what became of them."""

    loaded: list[str]
    new: list[str]
    left_out: list[str]
    share: float  # of the model's values that were loaded
    kept_classes: list[str]


def transfer(model: Detector, classes: Sequence[Category], start: Checkpoint) -> Transfer:
    own = model.state_dict()
    earlier = {category.name: row for row, category in enumerate(start.classes)}
    rows = {row: earlier[category.name] for row, category in enumerate(classes) if category.name in earlier}
    class_layers = model.parameters_of(ClassOutput)
    stored, spec = start.architecture.spec, model.architecture.spec
    changed_gates = tuple(
        f"nodes.{node}.attention." for node in spec.attention if not same_attention(spec, stored, node)
    )
    loaded, used = [], set()
    for name, tensor in own.items():
        source = start.tensors.get(name)
        if source is None or (name.endswith(".gate") and name.startswith(changed_gates)):
            continue
        if name not in class_layers:
            if source.shape == tensor.shape:
                tensor.copy_(source)
                loaded.append(name)
        elif source.shape[1:] == tensor.shape[1:] and rows:
            # Rows are classes. Even with an equal count, a row goes only to the class of the same name.
            tensor[list(rows)] = source[list(rows.values())].to(tensor.dtype)
            used.add(name)
            if len(rows) == len(classes):
                loaded.append(name)
    known = set(loaded)
    return Transfer(
        loaded=loaded,
        new=[name for name in own if name not in known],
        left_out=[name for name in start.tensors if name not in known and name not in used],
        share=sum(own[name].numel() for name in loaded) / sum(tensor.numel() for tensor in own.values()),
        kept_classes=[classes[row].name for row in rows] if used else [],
    )


def report(done: Transfer, start: Checkpoint, classes: Sequence[Category]) -> None:
    log.info(
        f"Loaded {len(done.loaded)} tensors from {start.source}, {done.share:.1%} of the model. "
        f"New: {_places(done.new)}. Left out: {_places(done.left_out)}. "
        f"{len(done.kept_classes)} of {len(classes)} classes keep their rows."
    )
    if done.share < POOR_MATCH:
        log.warning(
            f"{start.source} is a poor match: it fills only {done.share:.0%} of the model, and the rest starts from "
            f"scratch. Its scale is {start.architecture.scale}; leave out --model and --scale to use its own network."
        )


def _places(names: Iterable[str]) -> str:
    def place(parts: list[str]) -> str:
        if parts[0] == "nodes":
            return parts[1] if parts[2] == "block" else f"attention on {parts[1]}"
        return parts[0] if parts[0] == "backbone" else f"the head's {parts[2]}"

    return some(list(dict.fromkeys(place(name.split(".")) for name in names)), 8) or "nothing"


def freeze(model: Detector, names: Sequence[str]) -> None:
    """Hold nodes fixed, with their attention. `backbone` stands for every node up to p5."""
    nodes = model.named_nodes
    order = list(nodes)
    chosen: set[str] = set()
    for name in (part.strip() for entry in names for part in entry.split(",")):
        if name == "backbone" and "p5" in nodes:
            chosen.update(order[: order.index("p5") + 1])
        elif name in nodes:
            chosen.add(name)
        else:
            raise UserError(f"--freeze: {unknown('node', name, ['backbone', *order])}")
    for name in chosen:
        nodes[name].requires_grad_(False)
        for slot in nodes[name].slots:
            # Attention that is yet to be learnt would stay the identity for ever.
            if slot.gate is not None and not torch.count_nonzero(slot.gate):
                slot.requires_grad_(True)
                log.info(f"The new attention on '{name}' still trains, though the node is frozen.")
    taps = {name for name, node in nodes.items() if node.wiring.type == "backbone"}
    if model.backbone is not None and taps & chosen:
        if not taps <= chosen:
            raise UserError("--freeze: a timm backbone freezes only as a whole. Use --freeze backbone.")
        model.backbone.requires_grad_(False)
