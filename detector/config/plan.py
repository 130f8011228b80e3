"""A run's plan: each setting's value, where it came from, and why."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Source = Literal["flag", "config", "weights", "data", "default"]


@dataclass(frozen=True)
class Choice:
    """One setting of a run."""

    value: Any
    source: Source
    reason: str  # one line


Plan = Mapping[str, Choice]  # by setting


def shown(value: object) -> str:
    """A setting's value, as a flag takes it."""
    if isinstance(value, Mapping):
        return shown([f"{key}={shown(setting)}" for key, setting in value.items()])
    if isinstance(value, tuple | list):
        return " ".join(map(shown, value)) or "none"
    if isinstance(value, float):
        return f"{value:.5g}"
    return value if isinstance(value, str) else str(value).lower()
