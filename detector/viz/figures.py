"""Matplotlib figures with no window or global state, in which names are never read as formulas."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from detector.runtime.files import write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and most commands draw no figure

    return Figure((width, height), layout="constrained")


def literal(text: str) -> str:
    """A user's name as a label: `$` would open a formula, and a leading `_` would hide it from a legend."""
    text = text if len(text) <= 40 else f"{text[:39]}…"
    return (f" {text}" if text.startswith("_") else text).replace("$", r"\$")


def render(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def save_figure(figure: "Figure", path: Path) -> None:
    write(path, render(figure))
