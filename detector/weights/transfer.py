"""Start from trained weights: load what fits by name, say what did not, and freeze nodes."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from detector.errors import UserError, some, unknown
from detector.model.attention import KINDS
from detector.model.builder import build
from detector.model.detector import Attachment, Detector, Slot
from detector.model.head import ClassOutput
from detector.model.spec import Architecture
from detector.ops.categories import Category
from detector.stored.checkpoint import Checkpoint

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


def _outline(stored: Architecture) -> Detector:
    """The network that weights were trained in, less any attention whose plugin is not loaded."""
    spec = stored.spec
    known = {node: [one for one in spec.stack(node).values() if one.get("type") in KINDS] for node in spec.attention}
    return build(stored.model_copy(update={"spec": spec.model_copy(update={"attention": known})}), 1)


def _attachments(model: Detector) -> dict[str, Attachment]:
    """By the start of their tensors' names."""
    return {f"{name}.": slot.attachment for name, slot in model.named_modules() if isinstance(slot, Slot)}


def changed_attention(new: Architecture, stored: Architecture, name: str = "") -> list[str]:
    """The keys of attention that is new, or differs in a setting that trained weights depend on, however written."""
    earlier = stored.spec.all_attention()
    rewritten = [key for key, entry in new.spec.all_attention().items() if entry != earlier.get(key)]
    if not earlier.keys() & rewritten:
        return rewritten
    models = build(new, 1, name=name), _outline(stored)
    ours, theirs = ({own.key: own.settings for own in _attachments(model).values()} for model in models)
    return [key for key in rewritten if ours[key] != theirs.get(key)]


def _moved_slots(model: Detector, stored: Architecture) -> dict[str, str]:
    """In a stack, a block's number changes when another is put before it."""
    if not any(
        isinstance(own, list) for spec in (model.architecture.spec, stored.spec) for own in spec.attention.values()
    ):
        return {}
    theirs = {own[:2]: prefix for prefix, own in _attachments(_outline(stored)).items()}
    return {prefix: theirs.get(own[:2], "new.") for prefix, own in _attachments(model).items()}


def inherited_widths(new: Architecture, start: Checkpoint) -> dict[str, int]:
    """A tower's width follows the classes and the finest level. Were it to change with them, it would start afresh."""
    if new.scale != start.architecture.scale:
        return {}
    widths = {}
    for name, tensor in start.tensors.items():
        if output := re.fullmatch(r"head\.one2many\.(boxes|classes)\.0\.\d+\.weight", name):
            widths["box_channels" if output[1] == "boxes" else "class_channels"] = tensor.shape[1]
    return widths


def _source_name(name: str, levels: dict[int, int], slots: dict[str, str], has_one2one: bool) -> str:
    """A tower comes from the level of the same stride. A one2one branch that is new starts as the one2many one."""
    tower = re.fullmatch(r"head\.(\w+)\.(\w+)\.(\d+)\.(.*)", name)
    if tower is None:
        return re.sub(r"^nodes\.[^.]+\.attention\.\d+\.", lambda slot: slots.get(slot[0], slot[0]), name)
    return f"head.{tower[1] if has_one2one else 'one2many'}.{tower[2]}.{levels.get(int(tower[3]))}.{tower[4]}"


def transfer(model: Detector, classes: Sequence[Category], start: Checkpoint) -> Transfer:
    own = model.state_dict()
    earlier = {category.name: row for row, category in enumerate(start.classes)}
    rows = {row: earlier[category.name] for row, category in enumerate(classes) if category.name in earlier}
    class_layers = model.parameters_of(ClassOutput)
    stored, spec = start.architecture, model.architecture.spec
    changed, slots = changed_attention(model.architecture, stored), _moved_slots(model, stored)
    changed_gates = tuple(prefix for prefix, own in _attachments(model).items() if own.key in changed)
    same_graph = (stored.spec.nodes, stored.spec.head) == (spec.nodes, spec.head)
    strides = model.levels if same_graph else _outline(stored).levels
    levels = {level: strides.index(stride) for level, stride in enumerate(model.levels) if stride in strides}
    loaded, used, kept = [], set(), []
    for name, tensor in own.items():
        source = start.tensors.get(origin := _source_name(name, levels, slots, stored.spec.head_options.one2one))
        if source is None or (name.endswith(".gate") and name.startswith(changed_gates)):
            continue
        if name not in class_layers:
            if source.shape == tensor.shape:
                tensor.copy_(source)
                used.add(origin)
                loaded.append(name)
        elif source.shape[1:] == tensor.shape[1:] and rows:
            # Rows are classes. Even with an equal count, a row goes only to the class of the same name.
            tensor[list(rows)] = source[list(rows.values())].to(tensor.dtype)
            used.add(origin)
            kept = [classes[row].name for row in rows]
            if len(rows) == len(classes):
                loaded.append(name)
    known = set(loaded)
    return Transfer(
        loaded=loaded,
        new=[name for name in own if name not in known],
        left_out=[name for name in start.tensors if name not in used],
        share=sum(own[name].numel() for name in loaded) / sum(tensor.numel() for tensor in own.values()),
        kept_classes=kept,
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
