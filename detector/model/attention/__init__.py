"""The kinds of attention, by the name that YAML gives them."""

import re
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

# What papers and public YAMLs call a kind, in lower case, with no `_` and none of `_ENDINGS`.
_PUBLIC_NAMES = {
    "se": ("squeezeexcite", "squeezeexcitation", "squeezeandexcitation", "sev1"),
    "eca": ("efficientchannel",),
    "cbam": ("convolutional",),
    "context": ("gc", "gcb", "globalcontext"),
    "psa": ("mhsa", "msa", "self", "multihead", "multiheadself"),
    "window": ("localwindow", "slidingwindow", "neighborhood", "neighbourhood"),
    "deformable": ("dat", "deform", "msdeform"),
    "coordinate": ("ca", "coord", "coor"),
    "ema": ("em", "efficientmultiscale"),
}
_ENDINGS = r"(attention|attn|att|block|layer|module|net|2d)+$"
# Whole names, whose stems would mislead. `PSA` is YOLOv10's layer, and `A2Attention` is A2-Nets' double attention.
_WHOLE_NAMES = {
    "PSA": "c2psa",
    "Attention": "psa",
    "AAttn": "a2",
    "ABlock": "a2",
    "DAttention": "deformable",
    "A2Attention": None,
}


def kind_called(name: str) -> str | None:
    """The shipped kind that others call by this name, such as `coordinate` for `CoordAtt`."""
    if name in _WHOLE_NAMES:
        return _WHOLE_NAMES[name]
    stem = re.sub(_ENDINGS, "", re.sub(r"[_-]", "", name[:100].lower()))
    return next((kind for kind in _BUILT_IN if stem in (kind, *_PUBLIC_NAMES.get(kind, ()))), None)


def unknown_kind(name: str) -> str:
    """Say that no kind has this name, and which one was meant."""
    if kind := kind_called(name):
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
