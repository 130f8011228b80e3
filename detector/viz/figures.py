"""Matplotlib figures with no window or global state, in which names are never read as formulas."""

import io
import threading
from typing import TYPE_CHECKING, Literal

from detector.viz.fonts import fonts_for, spell_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RENDERING = threading.Lock()  # Matplotlib's fonts and its parser of formulas are shared by all figures


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and most commands draw no figure

    return Figure((width, height), layout="constrained")


def literal(text: str) -> str:
    """A user's name as a label: `$` would open a formula, and a leading `_` would hide it from a legend."""
    text = spell_out(text)
    text = text if len(text) <= 40 else f"{text[:39]}…"
    return (f" {text}" if text.startswith("_") else text).replace("$", r"\$")


def render(figure: "Figure", format: Literal["png", "pdf"] = "png") -> bytes:
    buffer = io.BytesIO()
    with _RENDERING:
        _choose_fonts(figure)
        undated = {"CreationDate": None} if format == "pdf" else None  # so that equal figures are equal files
        figure.savefig(buffer, format=format, dpi=120, metadata=undated)
    return buffer.getvalue()


def _choose_fonts(figure: "Figure") -> None:
    """Give each text in another script the system's fonts that have its letters."""
    from matplotlib.font_manager import fontManager
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        if not text.get_text().isascii() and (fonts := fonts_for(text.get_text())):
            known = {entry.fname for entry in fontManager.ttflist}  # a cached list, which lacks newer fonts
            for font in fonts:
                if font.path not in known:
                    fontManager.addfont(font.path)
            # Matplotlib measures a line's height on Latin letters, which a font for one script may lack.
            text.set_fontfamily([*(font.family for font in fonts), "DejaVu Sans"])
