"""What a variant adds to the baseline, takes from it, and changes in it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from detector.ablation.plan import used_settings
from detector.ablation.study import FILE_SETTINGS
from detector.config.plan import shown
from detector.training.setup import Setup

_OF_THE_MODEL = "activation", "backbone", "head", "head_options", "scales"
_NEVER_AUTOMATIC = *FILE_SETTINGS, "scale", "freeze", "amp"
_LONGEST_PHRASE = 90  # characters


class Part(NamedTuple):
    """A node's block, or one kind of attention on it."""

    node: str
    kind: str
    is_attention: bool

    def __str__(self) -> str:
        return f"{self.kind} on {self.node}" if self.is_attention else f"the {self.kind} node {self.node}"


class Setting(NamedTuple):
    key: str
    old: object
    new: object

    def __str__(self) -> str:
        old = shown(self.old)
        new = shown(self.new)
        if self.key in FILE_SETTINGS and Path(old).name != Path(new).name:
            return f"{self.key} from {Path(old).name} to {Path(new).name}"
        return f"{self.key} from {old} to {new}"

    def in_words(self) -> str:
        if self.new == 0:
            return f"turning {self.key} off"
        return f"turning {self.key} on" if self.new is True else f"changing {self}"


@dataclass(frozen=True)
class Changes:
    added: list[Part] = field(default_factory=list)
    removed: list[Part] = field(default_factory=list)
    edited: list[Part] = field(default_factory=list)  # in both networks, with other settings or inputs
    model: list[str] = field(default_factory=list)  # the keys of the model as a whole that differ
    settings: list[Setting] = field(default_factory=list)  # those that the study sets
    refitted: list[str] = field(default_factory=list)  # the automatic settings that follow from them
    shares_attention: bool = True  # false where one of the two networks has none

    @property
    def changed(self) -> list[str]:
        parts = [f"the settings of {part}" for part in self.edited]
        return [*parts, *(f"the {key.replace('_', ' ')}" for key in self.model), *map(str, self.settings)]

    @property
    def nodes(self) -> list[str]:
        """Where the networks differ."""
        return [part.node for part in (*self.added, *self.removed, *self.edited)]

    def in_words(self) -> str:
        """The subject of a verdict, such as "turning mosaic off". Empty where a few words cannot say it."""
        parts = self.added + self.removed
        only_attention = all(part.is_attention for part in parts)
        clauses = []
        if len(parts) > 1 and only_attention and not self.shares_attention:
            clauses.append("attention" if self.added else "removing attention")
        elif self.added and self.removed:
            clauses.append(f"replacing {describe_parts(self.removed)} with {describe_parts(self.added)}")
        elif parts:
            clauses.append(f"{'adding' if self.added else 'removing'} {describe_parts(parts)}")
        # The readers of a new node are rewired, which is no change of their own.
        if edited := [part for part in self.edited if only_attention or part.is_attention]:
            clauses.append(f"changing {describe_parts(edited)}")
        clauses += [f"changing the {key.replace('_', ' ')}" for key in self.model]
        clauses += [setting.in_words() for setting in self.settings]
        phrase = _joined(clauses) if clauses else ""
        return phrase if len(phrase) <= _LONGEST_PHRASE else ""


def describe_parts(parts: Sequence[Part]) -> str:
    """Such as "se on p3 and p4", or "2 dysample nodes"."""
    by_kind = defaultdict(list)
    for part in parts:
        by_kind[part.kind, part.is_attention].append(part)
    phrases = []
    for (kind, is_attention), alike in by_kind.items():
        if is_attention:
            phrases.append(f"{kind} on {_joined([part.node for part in alike])}")
        else:
            phrases.append(f"{len(alike)} {kind} nodes" if len(alike) > 1 else str(alike[0]))
    return _joined(phrases)


def _joined(words: Sequence[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def common_changes(variants: Sequence[Changes]) -> Changes:
    """What all of them have. Of the variants in which a factor is on, that is the factor's own change."""
    common: dict[str, Any] = {}
    for key in ("added", "removed", "edited", "model", "settings"):
        first, *others = (getattr(variant, key) for variant in variants)
        common[key] = [item for item in first if all(item in other for other in others)]
    return Changes(**common, shares_attention=any(variant.shares_attention for variant in variants))


def find_changes(baseline: Setup, variant: Setup, set_by_study: Collection[str]) -> Changes:
    """`set_by_study` are the settings that either of the two sets."""
    old_parts = _parts(baseline)
    new_parts = _parts(variant)
    old_spec = baseline.record.architecture.spec
    new_spec = variant.record.architecture.spec
    old_settings = _settings(baseline)
    new_settings = _settings(variant)
    keys = dict.fromkeys([*set_by_study, *new_settings])
    settings = [Setting(key, old_settings[key], new_settings[key]) for key in keys]
    differing = [setting for setting in settings if setting.old != setting.new]
    chosen = [setting for setting in differing if setting.key in (*set_by_study, *_NEVER_AUTOMATIC)]
    return Changes(
        added=[part for part in new_parts if part not in old_parts],
        removed=[part for part in old_parts if part not in new_parts],
        edited=[part for part in new_parts if part in old_parts and old_parts[part] != new_parts[part]],
        model=[key for key in _OF_THE_MODEL if getattr(old_spec, key) != getattr(new_spec, key)],
        settings=chosen,
        refitted=[str(setting) for setting in differing if setting not in chosen],
        shares_attention=all(any(part.is_attention for part in parts) for parts in (old_parts, new_parts)),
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
    return {key: setup.record.settings[key] for key in _NEVER_AUTOMATIC} | used_settings(setup)
