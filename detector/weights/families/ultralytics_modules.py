"""The modules of an Ultralytics checkpoint as plain records, of bounded size and known types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from detector.errors import UserError
from detector.runtime import limits
from detector.weights.unpickle import Inert

# Where Ultralytics and PyTorch define their layers. A class of the same name from anywhere else is a user's.
_STOCK_MODULES = re.compile(r"ultralytics\.nn\.modules(\.(conv|block|head))?|torch\.nn\.modules\.\w+")
_CONTAINERS = "Sequential", "ModuleList"
_MAX_SETTING_VALUES = 64


@dataclass(frozen=True)
class Layer:
    kind: str  # its class's name
    is_stock: bool
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    children: dict[str, "Layer"]

    def parts(self) -> Iterator[tuple[str, "Layer"]]:
        """Its children by their paths, with each container replaced by what it holds."""
        for name, child in self.children.items():
            if child.is_stock and child.kind in _CONTAINERS and not child.tensors:
                yield from ((f"{name}.{path}", part) for path, part in child.parts())
            else:
                yield name, child

    def walk(self) -> Iterator["Layer"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def find(self, path: str) -> "Layer | None":
        name, _, rest = path.partition(".")
        child = self.children.get(name)
        return child.find(rest) if child and rest else child


class _Budget:
    """A pickle can share or nest its objects, so a few bytes can stand for an endless structure."""

    def __init__(self, values: int) -> None:
        self.values = values

    def spend(self, depth: int) -> None:
        self.values -= 1
        if self.values < 0 or depth > limits.YAML_DEPTH:
            raise UserError(f"its model is past the limit of {limits.YAML_VALUES:,} parts, {limits.YAML_DEPTH} deep.")


def plain(value: Any, max_values: int = limits.YAML_VALUES) -> Any:
    """A copy of what YAML could have held. Any other object becomes its class's name."""
    budget = _Budget(max_values)

    def copy(value: Any, depth: int) -> Any:
        budget.spend(depth)
        if isinstance(value, dict):
            return {key: copy(item, depth + 1) for key, item in value.items() if isinstance(key, str | int)}
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1) for item in value]
        if _is_dense(value) and value.numel() <= _MAX_SETTING_VALUES:
            return value.tolist()
        return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"

    return copy(value, 0)


def read_layers(module: Inert) -> Layer:
    return _read_layer(module, _Budget(limits.YAML_VALUES), depth=0)


def _read_layer(module: Any, budget: _Budget, depth: int) -> Layer:
    budget.spend(depth)
    state = vars(module) if isinstance(module, Inert) else {}
    children = _members(state, "_modules")
    tensors = _members(state, "_parameters") | _members(state, "_buffers")
    if not all(map(_is_dense, tensors.values())):
        raise UserError("it is damaged, or quantised: a layer's weights are no ordinary tensors.")
    return Layer(
        kind=re.sub(r"\W", "?", type(module).__name__[:80]),
        is_stock=bool(_STOCK_MODULES.fullmatch(type(module).__module__)),
        settings=_settings(state),
        tensors={name: tensor.detach() for name, tensor in tensors.items()},
        children={name: _read_layer(child, budget, depth + 1) for name, child in children.items()},
    )


def _members(state: dict[Any, Any], key: str) -> dict[str, Any]:
    members = state.get(key)
    if not isinstance(members, dict) or not all(isinstance(name, str) and name.isprintable() for name in members):
        raise UserError("it is damaged: its model holds something that is no layer.")
    return {name: member for name, member in members.items() if member is not None}


def _settings(state: dict[Any, Any]) -> dict[str, Any]:
    settings = {}
    for name, value in state.items():
        if isinstance(name, str) and not name.startswith("_"):
            try:
                settings[name] = plain(value, _MAX_SETTING_VALUES)
            except UserError:
                settings[name] = "<too large>"
    return settings


def _is_dense(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta or value.is_nested:
        return False
    return value.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.int32)
