"""The kinds of attention, by the name that YAML gives them."""

import re
import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from detector.errors import UserError
from detector.model.attention.area import Area
from detector.model.attention.base import Attention
from detector.model.attention.c2psa import C2PSA
from detector.model.attention.cbam import CBAM
from detector.model.attention.context import GlobalContext
from detector.model.attention.cross import Cross
from detector.model.attention.deformable import Deformable
from detector.model.attention.eca import ECA
from detector.model.attention.linear import Linear
from detector.model.attention.psa import PSA
from detector.model.attention.se import SE
from detector.model.attention.window import Window
from detector.runtime.files import existing

KINDS: dict[str, type[Attention]] = {
    "se": SE,
    "eca": ECA,
    "cbam": CBAM,
    "context": GlobalContext,
    "psa": PSA,
    "c2psa": C2PSA,
    "window": Window,
    "area": Area,
    "linear": Linear,
    "deformable": Deformable,
    "cross": Cross,
}
_SHIPPED = frozenset(KINDS)

A = TypeVar("A", bound=Attention)


def register_attention(name: str) -> Callable[[type[A]], type[A]]:
    """Decorate a subclass of `Attention` to make it available as `type: <name>`."""
    if name in _SHIPPED or name == "none" or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        raise UserError(f"The attention name '{name}' is taken, or is not letters, digits and _. Choose another.")

    def register(kind: type[A]) -> type[A]:
        if not issubclass(kind, Attention):
            raise UserError(f"The attention '{name}' must be a subclass of detector.Attention.")
        if name in KINDS and KINDS[name].__qualname__ != kind.__qualname__:  # running one file again is no clash
            raise UserError(f"The attention '{name}' is already registered, as {KINDS[name].__qualname__}.")
        KINDS[name] = kind
        return kind

    return register


def load_plugins(paths: Iterable[str | Path]) -> None:
    """Run the user's own files. Only the `plugin` setting leads here: no weights or model file can name code."""
    for path in paths:
        try:
            runpy.run_path(str(existing(path, "The plugin")), run_name=Path(path).stem)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"The plugin {path} failed to load: {type(error).__name__}: {error}") from error
