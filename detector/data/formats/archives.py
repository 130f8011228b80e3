"""Unpack a zip file into the cache. Its entries are checked before a byte is written."""

import hashlib
import logging
import lzma
import os
import re
import shutil
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from filelock import FileLock
from platformdirs import user_cache_path

from detector.data.formats.paths import parts_of
from detector.errors import UserError, brief, first_line
from detector.runtime import limits
from detector.runtime.files import rename

log = logging.getLogger(__name__)

_ENCRYPTED = 0x1  # of an entry's flags
_UTF8 = 0x800
_DAMAGE = (BadZipFile, EOFError, ValueError, zlib.error, lzma.LZMAError)
_BY_HAND = "If you trust it, unpack it yourself and pass the folder."


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not os.path.isdir(path)


def unpacked(file: Path) -> Path:
    """The folder that has its files. It is found again by their checksums, wherever the zip has moved."""
    try:
        with ZipFile(file) as archive:
            entries = _checked_entries(archive, file)
            listing = repr([(name, entry.file_size, entry.CRC) for name, entry in entries.items()])
            home = user_cache_path("detector") / "zips" / hashlib.sha256(listing.encode()).hexdigest()[:20]
            folder = home / (file.stem.strip(". ") or "data")  # the name may be that of a split
            home.mkdir(parents=True, exist_ok=True)
            with FileLock(home / ".lock"):  # a run's processes, and a study's runs, open their data at once
                if not _is_whole(folder, entries):
                    _unpack(archive, entries, folder, file)
            return folder
    except _DAMAGE as error:
        raise UserError(f"{file} is cut off or damaged ({first_line(error)}). Download it again.") from None
    except NotImplementedError as error:
        raise UserError(f"{file} cannot be unpacked here ({first_line(error)}). {_BY_HAND}") from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise UserError(f"{file} has two entries that cannot both have their names here. {_BY_HAND}") from None


def _checked_entries(archive: ZipFile, file: Path) -> dict[str, ZipInfo]:
    """Its files, by their paths in the folder."""
    listed = archive.infolist()
    if len(listed) > limits.ZIP_FILES:
        raise UserError(f"{file} has {len(listed):,} files, past the limit of {limits.ZIP_FILES:,}. {_BY_HAND}")
    size = sum(entry.file_size for entry in listed)  # `zipfile` reads no more than an entry states
    limit = min(max(limits.ZIP_RATIO * file.stat().st_size, limits.ZIP_ANY_RATIO_BYTES), limits.ZIP_BYTES)
    if size > limit:
        raise UserError(f"{file} is too large: it unpacks to {size:,} bytes, past its limit of {limit:,}. {_BY_HAND}")

    entries = {}
    for entry in listed:
        name = _name_of(entry)
        parts = parts_of(name)
        if name.startswith("/") or ".." in parts or any(re.match(r"[A-Za-z]:", part) for part in parts):
            raise UserError(f"{file} has a path outside its own folder, {brief(name)}. Export it again.")
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise UserError(f"{file} has a link, {brief(name)}, which could lead outside its folder. {_BY_HAND}")
        if entry.flag_bits & _ENCRYPTED:
            raise UserError(f"{file} needs a password. Unpack it yourself, and pass the folder.")
        if parts and not name.endswith("/"):
            entries["/".join(parts)] = entry
    return entries


def _name_of(entry: ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and PowerShell writes backslashes."""
    name = entry.filename
    if not entry.flag_bits & _UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _is_whole(folder: Path, entries: dict[str, ZipInfo]) -> bool:
    """A cache cleaner may have taken some label files, whose images would then be backgrounds."""
    with suppress(OSError):
        return folder.is_dir() and all((folder / name).stat().st_size == one.file_size for name, one in entries.items())
    return False


def _unpack(archive: ZipFile, entries: dict[str, ZipInfo], folder: Path, file: Path) -> None:
    partial = folder.with_name(".partial")
    for leftover in (partial, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    size = sum(entry.file_size for entry in entries.values())
    free = shutil.disk_usage(folder.parent).free
    if size > free:
        raise UserError(
            f"{file} is too large: it unpacks to {size:,} bytes, and {folder.parent} has room for {free:,}."
        )
    try:
        partial.mkdir()
        for name, entry in entries.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as packed, (partial / name).open("xb") as target:
                shutil.copyfileobj(packed, target)
        rename(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    log.info(f"Unpacked {file} to {folder}.")
