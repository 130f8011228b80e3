"""A folder of results. A command replaces a file there only if its content is what the product wrote."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from detector.errors import UserError
from detector.runtime.files import file_digest, replacing, write_content

MANIFEST = ".outputs.jsonl"  # a line for each file that was written: its name, its size and its SHA-256


class OutputFolder:
    """Names are relative to the folder, with `/` between their parts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._digests: dict[tuple[str, int], set[str]] = {}  # by name and size
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for line in (path / MANIFEST).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a full disk leaves half a line
                    name, size, digest = json.loads(line)
                    self._digests.setdefault((name, size), set()).add(digest)

    def holds(self, name: str) -> bool:
        """Whether the file exists, and is as the product wrote it."""
        file = self.path / name
        digests = self._digests.get((name, file.stat().st_size)) if file.is_file() else None
        return bool(digests and file_digest(file) in digests)

    def is_users(self, name: str) -> bool:
        """Whether something has this name that the product did not write, or that has been edited since."""
        return os.path.lexists(self.path / name) and not self.holds(name)

    def check(self, *names: str) -> None:
        """Refuse to replace a user's file. A command calls this before it does any work."""
        for name in filter(self.is_users, names):
            raise UserError(
                f"{self.path / name} would be overwritten, and detector did not write it as it is now. "
                "Choose another --out, or move that file."
            )

    def free_name(self, name: str) -> str:
        """`name`, or if a user's file has that, the first such as `name-2.txt` that none has."""
        stem, suffix = os.path.splitext(name)
        number = 1
        while self.is_users(name):
            number += 1
            name = f"{stem}-{number}{suffix}"
        return name

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """Yield a temporary path that takes the name only if the block succeeds."""
        self.check(name)
        with replacing(self.path / name) as partial:
            yield partial
            self.check(name)  # the block may have taken hours
            self.record(name, partial)

    def write(self, name: str, content: str | bytes) -> None:
        with self.replacing(name) as partial:
            write_content(partial, content)

    def remove(self, name: str) -> None:
        """Remove a result that is out of date, unless it is a user's."""
        if self.holds(name):
            (self.path / name).unlink()

    def record(self, name: str, content: Path) -> None:
        """This comes before the file takes its name, so that a kill cannot leave one that is unaccounted for."""
        size = content.stat().st_size
        digest = file_digest(content)
        digests = self._digests.setdefault((name, size), set())
        if digest not in digests:
            with (self.path / MANIFEST).open("a") as manifest:
                manifest.write(f"\n{json.dumps([name, size, digest])}")
            digests.add(digest)


def open_out(out: str | Path, names: Iterable[str]) -> OutputFolder:
    """The folder that `--out` names. It refuses now, before any work, if a user's file has one of the names."""
    path = Path(out).expanduser()
    require_folder(path, "--out")
    folder = OutputFolder(path)
    folder.check(*names)
    return folder


def require_folder(path: Path, flag: str) -> None:
    """It need not exist yet, but no file may stand in its way."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise UserError(f"{flag} needs {nearest} to be a folder, and it is a file. Choose another name.")


def write_together(folder: OutputFolder, files: Mapping[str, str | bytes]) -> None:
    """No file takes its name until all are written, so a failure leaves the earlier set whole."""
    with ExitStack() as pending:
        for name, content in files.items():
            write_content(pending.enter_context(folder.replacing(name)), content)
