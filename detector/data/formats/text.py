"""Read the text files of data sets, and peek into files to tell their format."""

import math
import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from detector.errors import brief
from detector.runtime import limits
from detector.runtime.files import read_bounded
from detector.runtime.text import decode

_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"
_UNPRINTABLE = re.compile("[\0\ud800-\udfff]")


def read_lines(path: Path) -> list[str]:
    return decode(read_bounded(path, limits.ANNOTATION_BYTES, "The file"), path).splitlines()


def head(path: Path, size: int = 4096) -> bytes:
    """The start of any file, for a pattern of ASCII to be searched in."""
    if not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return _searchable(file.read(size))


def contains(path: Path, pattern: bytes) -> bool:
    """For a short pattern anywhere in a file, in little memory. A file that is too large to read contains nothing."""
    if not os.path.isfile(path) or path.stat().st_size > limits.ANNOTATION_BYTES:
        return False
    with path.open("rb") as file:
        overlap = b""
        while chunk := file.read(2**20):
            if re.search(pattern, _searchable(overlap + chunk)):
                return True
            overlap = chunk[-256:]
    return False


def _searchable(content: bytes) -> bytes:
    """Every encoding spells ASCII alike, but for UTF-16's NULs. So a format is told without decoding anything."""
    return content.replace(b"\0", b"").lstrip(_BYTE_ORDER_MARKS)


def clean_text(value: object) -> str | None:
    """Text without the lone surrogates and NULs that JSON allows and no file name or terminal takes."""
    text = str(value) if type(value) in (str, int) else ""
    if not text.strip() or _UNPRINTABLE.search(text):
        return None
    return text


def misspelling(key: str, written_keys: Iterable[object]) -> str:
    """A sentence that names the written key which probably stands for the missing `key`, or else nothing."""
    by_lower_case = {str(written).lower(): written for written in written_keys if written != key}
    nearest = get_close_matches(key, by_lower_case, n=1, cutoff=0.7)
    return f" It has the key {brief(by_lower_case[nearest[0]])}: rename that to '{key}'." if nearest else ""


def to_number(value: object) -> float:
    """NaN for what is no number. Tools on a European Windows write a decimal comma."""
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        return math.nan


def coordinates(values: object, shape: tuple[int, ...]) -> np.ndarray | None:
    """None unless the values have that shape, and are all numbers that pixels could be counted in."""
    try:
        array = np.array(values, np.float64)
    except (ValueError, TypeError, OverflowError):
        return None
    return array if array.shape == shape and (np.abs(array) < 1e12).all() else None


def stated_size(height: object, width: object) -> tuple[int, int]:
    """An image's size as a label file gives it, or zeros where it gives none."""
    sides = [to_number(height), to_number(width)]
    if not all(0 < side < 2**31 for side in sides):
        return 0, 0
    return round(sides[0]), round(sides[1])
