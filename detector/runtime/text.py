"""Turn the bytes of a user's text file into text. This is the only place that does."""

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from detector.errors import UserError

log = logging.getLogger(__name__)

# What Windows saves text in. Among all the hundred encodings, a short list of names often fits an exotic one best.
_WESTERN = "cp1252"
_CODE_PAGES = [_WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "cp949", "cp950", "gb18030", "gbk"]
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def decode(content: bytes, path: Path) -> str:
    """Without any byte-order mark. `path` is for messages."""
    # Valid UTF-8 is not left to statistics, which misread short files. UTF-16 is valid UTF-8 too, but for its NULs.
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
    match = min(from_bytes(content, cp_isolation=_UNICODE + _CODE_PAGES), key=_misfit, default=None)
    if match is None:
        raise UserError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    if not match.bom and b"\0" not in content:
        _report_guess(path.parent, path.suffix, match.encoding)
    return str(match)


def _misfit(match: CharsetMatch) -> tuple[float, bool]:
    """A few accents fit several code pages equally well, and then the most common one is the best guess."""
    return match.chaos, _WESTERN not in match.could_be_from_charset


@cache  # a folder may hold a file for each image
def _report_guess(folder: Path, suffix: str, encoding: str) -> None:
    log.warning(
        f"{folder} has {suffix} files that are not UTF-8. They are read as {encoding}, which fits best. If any name "
        "looks wrong, save them as UTF-8."
    )
