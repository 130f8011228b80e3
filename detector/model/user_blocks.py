"""A user's own block as a node."""

from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

import torch
from torch import Tensor, nn

from detector.errors import UserError
from detector.model.blocks import BLOCKS, Block, Inner, untouched
from detector.runtime.plugins import check_name, enter

M = TypeVar("M", bound=nn.Module)
_RESERVED = frozenset(BLOCKS)


def register_block(name: str) -> Callable[[type[M]], type[M]]:
    """Decorate a `torch.nn.Module` to make it available as a node's `type: <name>`.

    It is built as `Module(site, **settings)`, where its keyword-only arguments are its YAML settings, and is called
    on one map. `site.channels` is that map's width, and `site.width(channels)` scales a width from the YAML.
    """
    check_name("block", name, _RESERVED)

    def register(kind: type[M]) -> type[M]:
        if not issubclass(kind, nn.Module):
            raise UserError(f"The block '{name}' must be a subclass of torch.nn.Module.")
        enter(BLOCKS, "block", name, kind)
        return kind

    return register


class UserBlock(Block):
    """Its channels and stride are found by running it."""

    def __init__(self, layer: nn.Module, inputs: int) -> None:
        super().__init__()
        self.own, side = layer, 32
        try:
            with torch.no_grad():
                _, self.channels, height, _ = layer.eval()(torch.zeros(2, inputs, side, side)).shape
        except Exception as error:  # whatever a user's layer raises
            raise UserError(
                f"its block failed on a map of {inputs} channels: {type(error).__name__}: {error}"
            ) from None
        self.stride = Fraction(side, height)
        layer.train()

    def forward(self, x: Tensor, inner: Inner = untouched) -> Tensor:
        return self.own(x)
