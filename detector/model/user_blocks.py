"""A user's own block as a node, and what lets a user's layers run on any layout of maps."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from fractions import Fraction
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from detector.errors import UserError
from detector.model.blocks import BLOCKS, Block, Inner, untouched
from detector.model.layers import Site
from detector.runtime.plugins import check_name, enter

M = TypeVar("M", bound=nn.Module)
_RESERVED = frozenset(BLOCKS)
_PROBE_SIDE = 32  # of the coarsest map that a user's block is tried on


def register_block(name: str) -> Callable[[type[M]], type[M]]:
    """Decorate a `torch.nn.Module` to make it available as a node's `type: <name>`.

    It is built as `Module(site, **settings)`, where its keyword-only arguments are its YAML settings, and is called
    on one map. `site.channels` is that map's width, and `site.width(channels)` scales a width from the YAML.

    A class that sets `takes_list = True` is called on a list of the maps in `from`, which may differ in stride.
    `site.inputs` has the `channels` and the `stride` of each.
    """
    check_name("block", name, _RESERVED)

    def register(kind: type[M]) -> type[M]:
        if not issubclass(kind, nn.Module):
            raise UserError(f"The block '{name}' must be a subclass of torch.nn.Module.")
        enter(BLOCKS, "block", name, kind)
        return kind

    return register


def takes_list(kind: type) -> bool:
    return bool(getattr(kind, "takes_list", False))


class _ViewsAsReshapes(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not kwargs and not isinstance(args[-1], torch.dtype):
            func = Tensor.reshape
        elif func is Tensor.view_as:
            func = Tensor.reshape_as
        return func(*args, **(kwargs or {}))


def any_layout() -> AbstractContextManager[object]:
    """Run a user's layer with each `.view` as a `.reshape`, which copies only where the view would have failed.

    Published layers assume contiguous maps, and training keeps channels last. A contiguous input would not be enough,
    as the layer's own convolutions give their outputs the layout of their weights.
    """
    return nullcontext() if torch.compiler.is_exporting() else _ViewsAsReshapes()


class UserBlock(Block):
    """Its channels and stride are found by running it."""

    def __init__(self, layer: nn.Module, site: Site) -> None:
        super().__init__()
        self.own = layer  # stored weights have this name in their tensors' names
        self.takes_list = takes_list(type(layer))
        image_side = _PROBE_SIDE * max(shape.stride for shape in site.inputs)
        shapes = site.inputs if self.takes_list else [(site.channels, site.stride)]
        maps = [torch.zeros(2, channels, image_side // stride, image_side // stride) for channels, stride in shapes]
        layer.eval()
        try:
            with torch.no_grad():
                _, self.channels, height, _ = self(maps if self.takes_list else maps[0]).shape
            self.stride = Fraction(maps[0].shape[2], height)
        except Exception as error:  # whatever a user's layer raises
            widths = " and ".join(str(x.shape[1]) for x in maps)
            given = f"{'maps' if len(maps) > 1 else 'a map'} of {widths} channels"
            raise UserError(f"its block failed on {given}: {type(error).__name__}: {error}") from None
        layer.train()

    def forward(self, x: Tensor | Sequence[Tensor], inner: Inner = untouched) -> Tensor:
        with any_layout():
            return self.own(x)
