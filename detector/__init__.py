"""A YOLO-style detector. The names here are the whole public API; every submodule is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detector.errors import RunError, UserError

if TYPE_CHECKING:
    from detector.api import ablate, export, load, train, validate
    from detector.model.attention import register_attention
    from detector.model.attention.base import Attention, Explanation

__version__ = "0.1.0"
__all__ = [
    "Attention",
    "Explanation",
    "RunError",
    "UserError",
    "ablate",
    "export",
    "load",
    "register_attention",
    "train",
    "validate",
]

_HOMES = {
    "register_attention": "model.attention",
    "Attention": "model.attention.base",
    "Explanation": "model.attention.base",
}


def __getattr__(name: str) -> Any:
    """Import on first use, as torch alone takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module 'detector' has no attribute {name!r}")
    return getattr(import_module(f"detector.{_HOMES.get(name, 'api')}"), name)
