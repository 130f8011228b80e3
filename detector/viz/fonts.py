"""Find the system's fonts for text in any script. Text in ASCII never starts the search."""

import functools
import logging
import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from detector.errors import some
from detector.ops.categories import Category
from detector.runtime import install

log = logging.getLogger(__name__)


class Font(NamedTuple):
    path: str
    family: str


def legible_names(classes: Sequence[Category]) -> list[str]:
    """What to draw for each class: its name, or its id where no font has the name's letters."""
    illegible = [category for category in classes if not _legible(category.name)]
    if illegible:
        _warn_once(tuple(category.name for category in illegible))
    return [category.name if _legible(category.name) else str(category.id) for category in classes]


def spell_out(text: str) -> str:
    """Write each character that no font has as its escape, which at least tells two names apart."""
    return "".join(letter if _legible(letter) else letter.encode("unicode_escape").decode() for letter in text)


def fonts_for(text: str) -> list[Font]:
    """Few fonts that together have the text's letters, since a word is only shaped rightly within one font."""
    return list(_cover(frozenset(filter(_has_glyph, text))))


def split_by_font(text: str) -> list[tuple[str, Font]]:
    """Runs of the text, each with its font. The font of one script often lacks even the digits."""
    fonts = fonts_for(text) or [_installed()[0]]
    chosen: list[Font] = []
    for letter in text:
        previous = chosen[-1] if chosen else fonts[0]
        having = (font for font in (previous, *fonts) if font in _fonts_with(letter))
        chosen.append(next(having, previous) if _has_glyph(letter) else previous)
    runs = groupby(zip(text, chosen, strict=True), key=lambda pair: pair[1])
    return [("".join(letter for letter, _ in run), font) for font, run in runs]


def _has_glyph(letter: str) -> bool:
    """Joiners and marks of direction only steer their neighbours."""
    return unicodedata.category(letter) != "Cf"


def _legible(text: str) -> bool:
    return all(letter.isascii() or not _has_glyph(letter) or _fonts_with(letter) for letter in text)


@functools.cache
def _warn_once(names: tuple[str, ...]) -> None:
    log.warning(
        f"No font on this system has the letters of {some(names)}, so pictures show the ids of those classes. "
        "Install a font for their script, such as Noto Sans."
    )


@functools.lru_cache(maxsize=4096)
def _cover(letters: frozenset[str]) -> tuple[Font, ...]:
    """The font with the most of the letters, then those for the rest. Letters outside ASCII choose first."""
    drawable = {letter for letter in letters if _fonts_with(letter)}
    if not drawable:
        return ()
    deciding = {letter for letter in drawable if not letter.isascii()} or drawable
    best = max(_installed(), key=lambda font: sum(font in _fonts_with(letter) for letter in deciding))
    return (best, *_cover(frozenset(letter for letter in drawable if best not in _fonts_with(letter))))


@functools.cache
def _fonts_with(letter: str) -> frozenset[Font]:
    code = ord(letter)
    return frozenset(font for font, has in _character_maps().items() if code < len(has) and has[code])


def _installed() -> list[Font]:
    return list(_character_maps())


@functools.cache
def _character_maps() -> dict[Font, bytearray]:
    """Each family's plainest face, the preferred families first, with a flag for each code point."""
    if not install.has("matplotlib"):
        return {}
    from matplotlib import font_manager, ft2font, get_data_path

    bundled = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    maps: dict[Font, bytearray] = {}
    families = set()
    for path in [bundled, *sorted(font_manager.findSystemFonts(), key=_plainest_first)]:
        try:
            face = ft2font.FT2Font(path)
        except (OSError, RuntimeError):  # a damaged file, or a kind that FreeType does not read
            continue
        placeholders = "lastresort" in face.family_name.replace(" ", "").lower()  # it has a square for every letter
        coloured = "color" in face.family_name.lower()  # emoji as bitmaps, in a few sizes only
        if face.family_name in families or placeholders or coloured or not face.scalable:
            continue
        families.add(face.family_name)
        codes = face.get_charmap()
        has = maps[Font(path, face.family_name)] = bytearray(max(codes, default=0) + 1)
        for code in codes:
            has[code] = 1
    return maps


def _plainest_first(path: str) -> tuple[bool, bool, int, str]:
    name = Path(path).stem.lower()
    styled = bool(re.search("bold|italic|oblique|light|thin|black|condensed|mono", name))
    return styled, "sans" not in name, len(name), path
