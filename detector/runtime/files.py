"""Files that are written whole or not at all, folders with one writer, and the shipped configs."""

import hashlib
import itertools
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from detector.errors import UserError, unknown
from detector.runtime import limits
from detector.runtime.install import needs_full_install
from detector.runtime.text import decode

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package; a checkout holds them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
LOCK = ".lock"
_PARTIAL = ".partial-"
RETRY_PAUSES = 0.05, 0.1, 0.2, 0.4, 0.8, 1.6  # seconds

T = TypeVar("T")


def retrying(action: Callable[[], T]) -> T:
    """On Windows, a virus scanner or an indexer holds a new file for a moment, and access to it is then denied."""
    for pause in RETRY_PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


def rename(source: Path, target: Path) -> None:
    """Replaces `target` if it is a file."""
    retrying(lambda: source.replace(target))


def flush_to_disk(path: Path) -> None:
    with retrying(lambda: path.open("rb+")) as file:
        os.fsync(file.fileno())


def discard(temporary: Path) -> None:
    """One that another program holds is left to `remove_abandoned`."""
    with suppress(FileNotFoundError, PermissionError):
        temporary.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with reporting_as(path), scratch_path(path.parent, path.suffix) as partial:
        yield partial
        flush_to_disk(partial)
        rename(partial, path)


@contextmanager
def scratch_path(folder: Path, suffix: str = "") -> Iterator[Path]:
    """A name for a temporary file, which is removed at the end, or after a kill by `remove_abandoned`."""
    partial = folder / f"{_PARTIAL}{secrets.token_hex(8)}{suffix}"
    with _claimed(partial, timeout=10):  # only a clean-up that is passing by can be in the way
        yield partial


@contextmanager
def reporting_as(path: Path) -> Iterator[None]:
    """Let an error in writing a temporary file name the file that the user asked for."""
    try:
        yield
    except OSError as error:
        if error.filename and _PARTIAL not in str(error.filename):  # it concerns another file, and names it
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def _claimed(partial: Path, timeout: float) -> Iterator[None]:
    """Hold a temporary file, and remove what is left of it. Raises `Timeout` while another writer holds it.

    A lock shows that its writer lives. A process's number would not: containers and other hosts reuse the numbers.
    """
    claim = partial.with_suffix(".claim")
    lock = FileLock(claim)
    lock.acquire(timeout)
    try:
        yield
    finally:
        lock.release()
        discard(partial)
        discard(claim)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        write_content(partial, content)


def write_content(path: Path, content: str | bytes) -> None:
    path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def json_text(value: object) -> str:
    return json.dumps(value, indent=1) + "\n"


def write_json(path: Path, value: object) -> None:
    write(path, json_text(value))


def existing(path: str | Path, what: str) -> Path:
    """Return the path, or refuse it with the nearest name in its folder."""
    path = Path(path).expanduser()
    if os.path.exists(path):
        return path
    siblings = os.listdir(path.parent)[:5000] if os.path.isdir(path.parent) else []
    nearest = get_close_matches(path.name, siblings, n=1)
    guess = f" Did you mean {path.parent / nearest[0]}?" if nearest else " Check the path."
    raise UserError(f"{what} {path} does not exist.{guess}")


def read_bounded(path: Path, limit: int, what: str) -> bytes:
    path = existing(path, what)
    if not path.is_file():
        raise UserError(f"{what} {path} is not a file.")
    if (size := path.stat().st_size) > limit:
        raise UserError(f"{what} {path} has {size:,} bytes, past the limit of {limit:,}. Split it or trim it.")
    return path.read_bytes()


def read_json(path: Path, what: str, **options: Any) -> Any:
    try:
        content = read_bounded(path, limits.ANNOTATION_BYTES, what)
        text = decode(content, path)
        del content  # or a large file is held twice while it is parsed
        return json.loads(text, **options)
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be read as JSON. Export it again.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}. Fix it there, or export it again.") from None


def find_config(name: str | Path, kind: str, near: Path = Path()) -> Path:
    """Resolve a path, or the name of a file shipped in `configs/<kind>`."""
    shipped = {path.stem: path for path in sorted((CONFIGS / kind).glob("*.yaml"))}
    if str(name) in shipped:
        return shipped[str(name)]
    path = near / Path(name).expanduser()
    if os.path.isfile(path):
        return path
    if Path(name).name == str(name) and Path(name).stem in shipped and path.suffix == ".yaml":
        return shipped[Path(name).stem]
    if path.suffix:
        existing(path, "The file")
    if not shipped:
        raise needs_full_install(f"the shipped configs/{kind}")
    raise UserError(f"There is no file {path}, and it is an {unknown(f'name in configs/{kind}', str(name), shipped)}")


def claim_folder(first: Path) -> Path:
    """Create the first free one of `first`, `first2`, `first3` and so on."""
    for number in itertools.count(1):
        folder = first.with_name(f"{first.name}{number if number > 1 else ''}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a folder against other processes and threads. The system lets go of it if this process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another process or thread is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        remove_abandoned(folder)
        yield
    finally:
        lock.release()


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary files of writers that were killed, in the folder and below it."""
    for partial in list(folder.rglob(f"{_PARTIAL}*")):
        with suppress(Timeout), _claimed(partial, timeout=0):
            pass


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
