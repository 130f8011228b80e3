"""Read the small text files of data sets, and peek into files to tell their format."""

import os
import re
from pathlib import Path

from detector.errors import UserError
from detector.runtime import limits
from detector.runtime.files import read_bounded


def read_lines(path: Path) -> list[str]:
    try:
        return read_bounded(path, limits.ANNOTATION_BYTES, "The file").decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def head(path: Path, size: int = 4096) -> str:
    """The start of any file, as text."""
    if not os.path.isfile(path):
        return ""
    with path.open("rb") as file:
        return file.read(size).decode("utf-8-sig", errors="replace")


def contains(path: Path, pattern: bytes) -> bool:
    """For a short pattern anywhere in a file, in little memory. A file that is too large to read contains nothing."""
    if not os.path.isfile(path) or path.stat().st_size > limits.ANNOTATION_BYTES:
        return False
    with path.open("rb") as file:
        overlap = b""
        while chunk := file.read(2**20):
            if re.search(pattern, overlap + chunk):
                return True
            overlap = chunk[-256:]
    return False


def clean_text(value: object) -> str | None:
    """Text without the lone surrogates and NULs that JSON allows and no file name or terminal takes."""
    text = str(value) if type(value) in (str, int) else ""
    return text if text.strip() and "\0" not in text and text.encode(errors="ignore").decode() == text else None
