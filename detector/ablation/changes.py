"""What a variant adds to the baseline, takes from it, and changes in it."""

from pathlib import Path
from typing import Any, NamedTuple

from detector.ablation.study import Variant
from detector.training.prepare import Setup


class Changes(NamedTuple):
    added: list[str]
    removed: list[str]
    changed: list[str]
    nodes: list[str]  # where the networks differ


def _parts(setup: Setup) -> dict[tuple[str, str], Any]:
    """By node and description. Attention counts by its resolved settings, however they were written."""
    parts: dict[tuple[str, str], Any] = {}
    for name, node in setup.model.named_nodes.items():
        parts[name, f"the {node.wiring.type} node {name}"] = setup.record.architecture.spec.nodes[name]
        for slot in node.slots:
            key = slot.attachment.key.partition("/")[2].replace("+", " again")
            written = setup.record.architecture.spec.stack(name)[slot.attachment.key]
            parts[name, f"{key} on {name}"] = slot.attachment.settings, written.get("dropout") or 0
    return parts


def find_changes(baseline: Setup, setup: Setup, entries: tuple[Variant, Variant]) -> Changes:
    old, new = _parts(baseline), _parts(setup)
    added, removed = [key for key in new if key not in old], [key for key in old if key not in new]
    edited = [key for key in new if key in old and old[key] != new[key]]
    changed = [f"the settings of {text}" for _, text in edited]
    before, after = baseline.record.architecture.spec, setup.record.architecture.spec
    for key in ("activation", "backbone", "head", "head_options", "scales"):
        if getattr(before, key) != getattr(after, key):
            changed.append(f"the {key.replace('_', ' ')}")
    for key in entries[0].settings | entries[1].settings:
        values = [getattr(own.record.recipe, key, getattr(own.settings, key)) for own in (baseline, setup)]
        if values[0] != values[1]:
            changed.append(f"{key} from {_shown(values[0])} to {_shown(values[1])}")
    nodes = [node for node, _ in (*added, *removed, *edited)]
    return Changes([text for _, text in added], [text for _, text in removed], changed, nodes)


def _shown(value: object) -> str:
    if isinstance(value, str | Path):
        return Path(value).name
    return f"{value:.4g}" if isinstance(value, float) else str(value).lower()
