"""What a variant adds to the baseline, takes from it, and changes in it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from detector.ablation.plan import fitted_settings, shown
from detector.ablation.study import FILE_SETTINGS
from detector.training.prepare import Setup

_OF_THE_MODEL = "activation", "backbone", "head", "head_options", "scales"
_NEVER_FITTED = *FILE_SETTINGS, "scale", "freeze", "amp"


class Part(NamedTuple):
    """A node's block, or one kind of attention on it."""

    node: str
    kind: str
    is_attention: bool

    def __str__(self) -> str:
        return f"{self.kind} on {self.node}" if self.is_attention else f"the {self.kind} node {self.node}"


@dataclass(frozen=True)
class Changes:
    added: list[Part]
    removed: list[Part]
    edited: list[Part]  # in both networks, with other settings or inputs
    model: list[str]  # the keys of the model as a whole that differ
    settings: list[str]  # those that the study sets, each with both values
    refitted: list[str]  # those that follow from them, likewise

    @property
    def changed(self) -> list[str]:
        parts = [f"the settings of {part}" for part in self.edited]
        return [*parts, *(f"the {key.replace('_', ' ')}" for key in self.model), *self.settings]

    @property
    def nodes(self) -> list[str]:
        """Where the networks differ."""
        return [part.node for part in (*self.added, *self.removed, *self.edited)]


def find_changes(baseline: Setup, variant: Setup, set_by_study: Collection[str]) -> Changes:
    """`set_by_study` are the settings that either of the two sets."""
    old_parts = _parts(baseline)
    new_parts = _parts(variant)
    old_spec = baseline.record.architecture.spec
    new_spec = variant.record.architecture.spec
    old_settings = _settings(baseline)
    new_settings = _settings(variant)
    settings: list[str] = []
    refitted: list[str] = []
    for key in dict.fromkeys([*set_by_study, *new_settings]):
        if old_settings[key] != new_settings[key]:
            chosen = key in set_by_study or key in _NEVER_FITTED
            (settings if chosen else refitted).append(_describe(key, old_settings[key], new_settings[key]))
    return Changes(
        added=[part for part in new_parts if part not in old_parts],
        removed=[part for part in old_parts if part not in new_parts],
        edited=[part for part in new_parts if part in old_parts and old_parts[part] != new_parts[part]],
        model=[key for key in _OF_THE_MODEL if getattr(old_spec, key) != getattr(new_spec, key)],
        settings=settings,
        refitted=refitted,
    )


def _parts(setup: Setup) -> dict[Part, Any]:
    """Each with what decides it. Attention counts by its resolved settings, however they were written."""
    spec = setup.record.architecture.spec
    parts: dict[Part, Any] = {}
    for name, node in setup.model.named_nodes.items():
        block_settings = {key: value for key, value in spec.nodes[name].items() if key != "from"}
        parts[Part(node=name, kind=node.wiring.type, is_attention=False)] = block_settings, node.wiring.inputs
        for slot in node.slots:
            kind = slot.attachment.key.partition("/")[2].replace("+", " again")
            dropout = spec.stack(name)[slot.attachment.key].get("dropout") or 0
            parts[Part(node=name, kind=kind, is_attention=True)] = slot.attachment.settings, dropout
    return parts


def _settings(setup: Setup) -> dict[str, Any]:
    return {key: setup.record.settings[key] for key in _NEVER_FITTED} | fitted_settings(setup)


def _describe(key: str, old: object, new: object) -> str:
    if key in FILE_SETTINGS and Path(str(old)).name != Path(str(new)).name:
        return f"{key} from {Path(shown(old)).name} to {Path(shown(new)).name}"
    return f"{key} from {shown(old)} to {shown(new)}"
