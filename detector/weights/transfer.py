"""Reuse pretrained weights: load what fits by name, say what did not, and freeze nodes."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from detector.errors import UserError, some, unknown
from detector.model.architecture import Architecture
from detector.model.attention import KINDS
from detector.model.builder import build
from detector.model.detector import Attachment, Detector, Slot
from detector.model.head import ClassOutput
from detector.ops.categories import Category, match_classes, rename_to_type
from detector.stored.checkpoint import Checkpoint

log = logging.getLogger(__name__)

POOR_MATCH = 0.7  # of `Transfer.fit`

_ATTENTION_ON = "attention on "
_SLOT_PREFIX = re.compile(r"nodes\.[^.]+\.attention\.\d+\.")
_TOWER_TENSOR = re.compile(r"head\.(?P<branch>\w+)\.(?P<tower>\w+)\.(?P<level>\d+)\.(?P<rest>.*)")
_CLASS_OUTPUT = re.compile(r"head\.\w+\.classes\.\d+\.\d+\.(weight|bias)")
_FIRST_LEVEL_OUTPUT = re.compile(r"head\.one2many\.(?P<tower>boxes|classes)\.0\.\d+\.weight")


@dataclass(frozen=True)
class Transfer:
    """What became of the tensors and the classes, by name."""

    loaded: list[str]
    new: list[str]
    left_out: list[str]
    fraction: float  # of the model's values that were loaded
    fit: float  # the same fraction, not counting added attention and the class weights, which are new by design
    kept_classes: list[str]
    dropped_classes: list[str]  # that the weights know, and the model does not have


def _stored_network(stored: Architecture) -> Detector:
    """The network that weights were trained in, less any attention whose plugin is not loaded."""
    spec = stored.spec
    attention = {}
    for node in spec.attention:
        attention[node] = [entry for entry in spec.stack(node).values() if entry.get("type") in KINDS]
    known_spec = spec.model_copy(update={"attention": attention})
    return build(stored.model_copy(update={"spec": known_spec}), 1)


def _attachments(model: Detector) -> dict[str, Attachment]:
    """By the start of their tensors' names."""
    return {f"{name}.": slot.attachment for name, slot in model.named_modules() if isinstance(slot, Slot)}


def _attention_settings(model: Detector) -> dict[str, dict[str, object]]:
    return {attachment.key: attachment.settings for attachment in _attachments(model).values()}


def changed_attention(new: Architecture, stored: Architecture, name: str = "") -> list[str]:
    """The keys of attention that is new, or differs in a setting that trained weights depend on, however written."""
    stored_entries = stored.spec.all_attention()
    rewritten = [key for key, entry in new.spec.all_attention().items() if entry != stored_entries.get(key)]
    if not stored_entries.keys() & rewritten:
        return rewritten
    new_settings = _attention_settings(build(new, 1, name=name))
    stored_settings = _attention_settings(_stored_network(stored))
    return [key for key in rewritten if new_settings[key] != stored_settings.get(key)]


def _has_same_head_type(new: Architecture, stored: Architecture) -> bool:
    """Heads of two types have tensors of the same names, which mean different things."""
    return new.spec.head_options.type == stored.spec.head_options.type


def inherited_widths(new: Architecture, checkpoint: Checkpoint) -> dict[str, int]:
    """A tower's width follows the classes and the finest level. Were it to change with them, it would start afresh."""
    if new.scale != checkpoint.architecture.scale or not _has_same_head_type(new, checkpoint.architecture):
        return {}
    widths = {}
    for name, tensor in checkpoint.tensors.items():
        if output := _FIRST_LEVEL_OUTPUT.fullmatch(name):
            widths["box_channels" if output["tower"] == "boxes" else "class_channels"] = tensor.shape[1]
    return widths


class _Origins:
    """Gives the name that each of a model's tensors has in stored weights."""

    def __init__(self, model: Detector, stored: Architecture) -> None:
        self.has_one2one = stored.spec.head_options.one2one
        self.levels = self._stored_levels(model, stored)
        self.slots = self._stored_slots(model, stored)
        changed = changed_attention(model.architecture, stored)
        attachments = _attachments(model).items()
        self.changed_slots = tuple(prefix for prefix, attachment in attachments if attachment.key in changed)

    @staticmethod
    def _stored_levels(model: Detector, stored: Architecture) -> dict[int, int]:
        """A tower comes from the level of the same stride."""
        if not _has_same_head_type(model.architecture, stored):
            return {}
        spec = model.architecture.spec
        same_graph = stored.spec.nodes == spec.nodes and stored.spec.head == spec.head
        strides = model.levels if same_graph else _stored_network(stored).levels
        return {level: strides.index(stride) for level, stride in enumerate(model.levels) if stride in strides}

    @staticmethod
    def _stored_slots(model: Detector, stored: Architecture) -> dict[str, str | None]:
        """In a stack, a block's number changes when another is put before it."""
        entries = [*model.architecture.spec.attention.values(), *stored.spec.attention.values()]
        if not any(isinstance(entry, list) for entry in entries):
            return {}
        stored_attachments = _attachments(_stored_network(stored))
        prefixes = {(place.key, place.unit): prefix for prefix, place in stored_attachments.items()}
        return {prefix: prefixes.get((place.key, place.unit)) for prefix, place in _attachments(model).items()}

    def of(self, name: str) -> str | None:
        """None for a tensor that is to start afresh."""
        if tower := _TOWER_TENSOR.fullmatch(name):
            level = self.levels.get(int(tower["level"]))
            branch = tower["branch"] if self.has_one2one else "one2many"  # a new one2one branch starts as a copy
            return None if level is None else f"head.{branch}.{tower['tower']}.{level}.{tower['rest']}"
        if name.endswith(".gate") and name.startswith(self.changed_slots):
            return None
        if slot := _SLOT_PREFIX.match(name):
            prefix = self.slots.get(slot[0], slot[0])
            return None if prefix is None else prefix + name[slot.end() :]
        return name


def transfer(model: Detector, classes: Sequence[Category], checkpoint: Checkpoint) -> Transfer:
    """Copy into `model` every stored tensor that fits, and the class weights of the classes that it knows."""
    tensors = model.state_dict()
    origins = _Origins(model, checkpoint.architecture)
    class_outputs = model.parameters_of(ClassOutput)
    matches = match_classes(classes, checkpoint.classes)
    loaded: dict[str, int] = {}  # with each one's count of values
    used = set()
    kept_classes = []
    for name, tensor in tensors.items():
        origin = origins.of(name)
        if origin is None or origin not in checkpoint.tensors:
            continue
        source = checkpoint.tensors[origin]
        if name not in class_outputs and source.shape == tensor.shape:
            tensor.copy_(source)
            used.add(origin)
            loaded[name] = tensor.numel()
        elif name in class_outputs and matches and source.shape[1:] == tensor.shape[1:]:
            tensor[list(matches)] = source[list(matches.values())].to(tensor.dtype)
            used.add(origin)
            kept_classes = [classes[position].name for position in matches]
            if len(matches) == len(classes):
                loaded[name] = tensor.numel()
    matched_labels = set(matches.values())
    expected = [name for name in tensors if name not in class_outputs and not name.startswith(origins.changed_slots)]
    return Transfer(
        loaded=list(loaded),
        new=[name for name in tensors if name not in loaded],
        left_out=[name for name in checkpoint.tensors if name not in used],
        fraction=sum(loaded.values()) / sum(tensor.numel() for tensor in tensors.values()),
        fit=sum(loaded.get(name, 0) for name in expected) / sum(tensors[name].numel() for name in expected),
        kept_classes=kept_classes,
        dropped_classes=[
            category.name for label, category in enumerate(checkpoint.classes) if label not in matched_labels
        ],
    )


def report(done: Transfer, checkpoint: Checkpoint, classes: Sequence[Category], title: str) -> None:
    """`title` names the weights."""
    new = _places(done.new)
    if new_classes := len(classes) - len(done.kept_classes):
        new.append(f"{new_classes:,} of the {len(classes):,} classes" if len(classes) > 1 else "the class")
    left_out = _places(done.left_out)
    if done.dropped_classes:
        noun = "class" if len(done.dropped_classes) == 1 else "classes"
        names = some(done.dropped_classes, 3 if checkpoint.title else 8)
        left_out.append(f"the {noun} {names}, which the new weights will not detect")
    sentences = [f"Loaded {title}."]
    if checkpoint.title and done.kept_classes:
        sentences.append(f"They already know {some(done.kept_classes)}.")
    if new:
        sentences.append(f"New: {'; '.join(new)}.")
    if left_out:
        sentences.append(f"Left out: {'; '.join(left_out)}.")
    new_names = [category.name for category in classes if category.name not in done.kept_classes]
    if new_names and done.dropped_classes and not checkpoint.title:
        sentences.append(
            f"The data's new classes are {some(new_names, 8)}. If one is an old class by another name, say so, as with "
            f"`{rename_to_type(new_names, done.dropped_classes)}`."
        )
    log.info(" ".join(sentences))
    if checkpoint.unknown_layers:
        log.warning(
            f"{checkpoint.source} has layers that are unknown here, and their weights are left out: "
            f"{some(checkpoint.unknown_layers, 8)}. Plain layers of the same shape take their places, "
            "unless --model says otherwise."
        )
    if done.fit < POOR_MATCH:
        log.warning(
            f"{checkpoint.source} is a poor match: it fills only {done.fraction:.0%} of the model, and the rest "
            f"starts from scratch. Its scale is {checkpoint.architecture.scale}; leave out --model and --scale to use "
            "its own network."
        )


def _places(names: Iterable[str]) -> list[str]:
    """The layers and the attention that these tensors lie in. Class weights are reported by class."""
    places = list(dict.fromkeys(_place(name) for name in names if not _CLASS_OUTPUT.fullmatch(name)))
    attention = [place.removeprefix(_ATTENTION_ON) for place in places if place.startswith(_ATTENTION_ON)]
    layers = [place for place in places if not place.startswith(_ATTENTION_ON)]
    return [f"{opening}{some(group, 8)}" for opening, group in (("", layers), (_ATTENTION_ON, attention)) if group]


def _place(name: str) -> str:
    parts = name.split(".")
    if parts[0] == "nodes":
        return parts[1] if parts[2] == "block" else f"{_ATTENTION_ON}{parts[1]}"
    if parts[0] == "backbone":
        return "backbone"
    return f"the head's {parts[2]}"


def freeze(model: Detector, names: Sequence[str]) -> None:
    """Freeze nodes, with their attention. `backbone` stands for every node up to p5."""
    nodes = model.named_nodes
    frozen = _named_nodes(list(nodes), names)
    for name in frozen:
        nodes[name].requires_grad_(False)
        for slot in nodes[name].slots:
            # Attention that is yet to be learnt would stay the identity for ever.
            if slot.gate is not None and not torch.count_nonzero(slot.gate):
                slot.requires_grad_(True)
                log.info(f"The new attention on '{name}' still trains, though the node is frozen.")
    taps = {name for name, node in nodes.items() if node.wiring.type == "backbone"}
    if model.backbone is not None and taps.intersection(frozen):
        if not taps.issubset(frozen):
            raise UserError("--freeze: a timm backbone freezes only as a whole. Use --freeze backbone.")
        model.backbone.requires_grad_(False)


def _named_nodes(nodes: list[str], entries: Sequence[str]) -> list[str]:
    """The nodes that `--freeze` names, in the network's order."""
    names = [name.strip() for entry in entries for name in entry.split(",")]
    chosen = set()
    for name in names:
        if name == "backbone" and "p5" in nodes:
            chosen.update(nodes[: nodes.index("p5") + 1])
        elif name in nodes:
            chosen.add(name)
        else:
            raise UserError(f"--freeze: {unknown('node', name, ['backbone', *nodes])}")
    return [name for name in nodes if name in chosen]
