"""Turn the bytes of a user's text file into text. This is the only place that does."""

import logging
import math
from functools import cache
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from detector.errors import UserError

log = logging.getLogger(__name__)

# With "ascii" among these, the library would stop at the first Asian code page that fits, as one fits "Fußgänger".
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# What Windows saves text in. Among all the hundred encodings, a short list of names often fits an exotic one best.
_CODE_PAGES = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "cp950", "gb18030"]


def decode(content: bytes, path: Path, declared: str | None = None) -> str:
    """Without any byte-order mark. `path` is for messages, and `declared` is the encoding that the file states."""
    encodings = [declared] if declared else _UNICODE + _CODE_PAGES
    matches = from_bytes(content, threshold=math.inf, cp_isolation=encodings, preemptive_behaviour=False)
    if not matches:
        raise UserError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    best = min(matches, key=_rank)
    if best.encoding in _CODE_PAGES and not declared:
        _report_guess(path.parent, path.suffix, best.encoding)
    return str(best)


def _rank(match: CharsetMatch) -> tuple[bool, bool, float, bool]:
    """The library's own ranking goes by statistics alone, and misreads even valid UTF-8 if it is short."""
    encodings = match.could_be_from_charset
    has_nuls = b"\0" in match.raw  # as text in UTF-16 has, and no other
    is_utf_8 = "utf_8" in encodings and not has_nuls
    is_false_utf_16 = match.encoding.startswith("utf_16") and not has_nuls
    return not is_utf_8, is_false_utf_16, match.chaos, "cp1252" not in encodings


@cache  # a folder may hold a file for each image
def _report_guess(folder: Path, suffix: str, encoding: str) -> None:
    log.warning(
        f"{folder} has {suffix} files that are not UTF-8. They are read as {encoding}, which fits best. If any name "
        "looks wrong, save them as UTF-8."
    )
