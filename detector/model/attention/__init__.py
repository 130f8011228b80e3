"""The kinds of attention, by the name that YAML gives them."""

from collections.abc import Callable
from typing import TypeVar

from detector.errors import UserError, unknown
from detector.model.attention.a2 import A2
from detector.model.attention.area import Area
from detector.model.attention.base import Attention
from detector.model.attention.c2psa import C2PSA
from detector.model.attention.cbam import CBAM
from detector.model.attention.context import GlobalContext
from detector.model.attention.coordinate import Coordinate
from detector.model.attention.cross import Cross
from detector.model.attention.deformable import Deformable
from detector.model.attention.eca import ECA
from detector.model.attention.linear import Linear
from detector.model.attention.multiscale import MultiScale
from detector.model.attention.psa import PSA
from detector.model.attention.se import SE
from detector.model.attention.simam import SimAM
from detector.model.attention.temporal import Temporal
from detector.model.attention.ultralytics_cbam import UltralyticsCBAM
from detector.model.attention.window import Window
from detector.runtime.plugins import check_name, enter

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
    "coordinate": Coordinate,
    "simam": SimAM,
    "ema": MultiScale,
    "temporal": Temporal,
    "a2": A2,
    "ultralytics_cbam": UltralyticsCBAM,
}
_BUILT_IN = frozenset(KINDS)

# What papers call a kind, where the nearest spelling would be another kind.
_PAPER_NAMES = {
    "ca": "coordinate",
    "coordatt": "coordinate",
    "gc": "context",
    "gcnet": "context",
    "mhsa": "psa",
    "senet": "se",
    "aattn": "a2",
}


def unknown_kind(name: str) -> str:
    """Say that no kind has this name, and which one was meant."""
    if kind := _PAPER_NAMES.get(name.lower()):
        return f"unknown type '{name}'. Did you mean '{kind}'?"
    return f"{unknown('type', name, [*KINDS, 'none'])} Load your own with --plugin."


A = TypeVar("A", bound=Attention)


def register_attention(name: str) -> Callable[[type[A]], type[A]]:
    """Decorate a subclass of `Attention` to make it available as `type: <name>`."""
    check_name("attention", name, _BUILT_IN)

    def register(kind: type[A]) -> type[A]:
        if not issubclass(kind, Attention):
            raise UserError(f"The attention '{name}' must be a subclass of detector.Attention.")
        enter(KINDS, "attention", name, kind)
        return kind

    return register
