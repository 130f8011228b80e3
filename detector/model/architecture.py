"""A model as data: its nodes, attention and head, with every `base` merged in."""

from collections.abc import Collection
from typing import Any

from detector.config.schema import Schema
from detector.model.head import HeadOptions
from detector.model.layers import Activation, Scale

Entry = dict[str, Any]  # a node or an attention layer, as YAML gives it


class BackboneSpec(Schema):
    timm: str
    pretrained: bool = False


class ModelSpec(Schema):
    """A model at all its scales. The builder checks the entries of `nodes` and `attention`."""

    scales: dict[str, Scale] = {}
    backbone: BackboneSpec | None = None
    nodes: dict[str, Entry] = {}
    attention: dict[str, Entry | list[Entry]] = {}
    head: list[str] = []
    head_options: HeadOptions = HeadOptions()
    activation: Activation = "silu"

    @property
    def usual_scale(self) -> str:
        """The one to build where nothing names one."""
        return "n" if "n" in self.scales else next(iter(self.scales), "n")

    def stack(self, node: str) -> dict[str, Entry]:
        """A node's attention in order, by keys such as `p5/cbam` that stay the same when other blocks come or go."""
        entries = self.attention.get(node, [])
        stack: dict[str, Entry] = {}
        for entry in entries if isinstance(entries, list) else [entries]:
            key = f"{node}/{entry.get('type')}"
            while key in stack:
                key += "+"
            stack[key] = entry
        return stack

    def all_attention(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for node in self.attention:
            entries |= self.stack(node)
        return entries


class Architecture(Schema):
    """All that is needed to build a network. Weights files store it."""

    spec: ModelSpec
    scale: str
    gated: list[str] = []  # attention that was added to trained weights: a node, or one key of its stack
    inherited: dict[str, int] = {}  # the towers' channels in the weights that it started from, where `spec` has none

    def is_gated(self, key: str) -> bool:
        node = key.partition("/")[0]
        return key in self.gated or node in self.gated

    def with_gates(self, keys: Collection[str]) -> "Architecture":
        gated = []
        for node in self.spec.attention:
            stack = self.spec.stack(node)
            gated_keys = [key for key in stack if key in keys]
            gated += [node] if len(gated_keys) == len(stack) else gated_keys
        return self.model_copy(update={"gated": gated})
