"""The type of a rule, which each table shares."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detector.training.planning.planner import Planner

Ruling = tuple[Any, str] | None  # a value and its reason, or nothing
Rule = Callable[["Planner"], Ruling]
