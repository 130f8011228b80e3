"""A folder of results. A command replaces only an unedited output of the same kind."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from pathlib import Path

from detector.errors import UserError
from detector.runtime.files import file_digest, replacing, retrying, write_content
from detector.stored.migrations.manifests import with_kinds

MANIFEST = ".outputs.jsonl"  # a line for each file that was written: its name, size, SHA-256 and kind


class OutputKind(Enum):
    """A manifest stores the name. The value is for messages."""

    RUN = "a training run"
    STUDY = "a study"
    SEARCH = "a search"
    SCORES = "the scores of `val`"
    RESULTS_LIST = "a results list of `val`"
    COMPARISON = "a comparison"
    PREDICTIONS = "the results of `predict`"
    SAMPLES = "the samples of `check`"
    EXPORT = "an export"
    NETWORK = "a network from `convert`"
    DATA_SET = "a data set from `convert`"


# Each of these needs a folder to itself. The files show that a folder is taken, even if it has lost its manifest.
_SOLE_OCCUPANTS = {
    OutputKind.RUN: ("run.json", "last.safetensors", "best.safetensors", "resume.safetensors"),
    OutputKind.STUDY: ("report.json",),
    OutputKind.SEARCH: ("search.json",),
}


class Manifest:
    """What was written to a folder. Names are relative to the folder, with `/` between their parts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[tuple[str, int], set[tuple[str, OutputKind]]] = {}  # by name and size
        lines = []
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for text in (folder / MANIFEST).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a full disk leaves half a line
                    lines.append(list(json.loads(text)))
        for line in with_kinds(lines):
            with suppress(TypeError, KeyError):
                self._note(*line)

    def _note(self, name: str, size: int, digest: str, kind: str) -> None:
        self._written.setdefault((name, size), set()).add((digest, OutputKind[kind]))

    def kinds_of(self, name: str) -> set[OutputKind]:
        """What the file was written as. Empty if it is missing, a user's own, or edited since."""
        file = self._folder / name
        written = self._written.get((name, file.stat().st_size)) if file.is_file() else None
        if not written:
            return set()
        present_digest = retrying(lambda: file_digest(file))
        return {kind for digest, kind in written if digest == present_digest}

    def add(self, name: str, content: Path, kind: OutputKind) -> None:
        size = content.stat().st_size
        digest = retrying(lambda: file_digest(content))
        if (digest, kind) in self._written.get((name, size), ()):
            return
        line = name, size, digest, kind.name
        with retrying(lambda: (self._folder / MANIFEST).open("a")) as manifest:
            manifest.write(f"\n{json.dumps(line)}")
        self._note(*line)


class OutputFolder:
    """Writes one kind of output to a folder, which may hold other kinds and a user's files too."""

    def __init__(self, path: Path, kind: OutputKind) -> None:
        self.path = path
        self._kind = kind
        self._manifest = Manifest(path)

    def holds(self, name: str) -> bool:
        """Whether the file is an unedited output of this kind."""
        return self._kind in self._manifest.kinds_of(name)

    def is_taken(self, name: str) -> bool:
        """Whether the name is that of a user's file, an edited output, or an output of another kind."""
        return os.path.lexists(self.path / name) and not self.holds(name)

    def check(self, *names: str, flag: str = "--out") -> None:
        """Refuse names that are taken. A command calls this before it does any work."""
        for name in filter(self.is_taken, names):
            kinds = [kind.value for kind in self._manifest.kinds_of(name)]
            reason = f"it belongs to {min(kinds)}" if kinds else "detector did not write it as it is now"
            raise UserError(
                f"{self.path / name} would be overwritten, and {reason}. Choose another {flag}, or move that file."
            )

    def free_name(self, name: str) -> str:
        """`name`, or if that is taken, the first such as `name-2.txt` that is not."""
        stem, suffix = os.path.splitext(name)
        number = 1
        while self.is_taken(name):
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
        """Remove a result that is out of date, if it is an unedited output of this kind."""
        if self.holds(name):
            retrying((self.path / name).unlink)

    def record(self, name: str, content: Path) -> None:
        """This comes before the file takes its name, so that a kill cannot leave one that is unaccounted for."""
        self._manifest.add(name, content, self._kind)


def open_out(out: str | Path, kind: OutputKind, names: Iterable[str] = ()) -> OutputFolder:
    """Every check of a folder that `--out` names. It writes nothing. `names` are the files that will be written."""
    path = Path(out).expanduser()
    _require_folder(path, "--out")
    if kind in (OutputKind.STUDY, OutputKind.SEARCH):
        for occupant, files in _SOLE_OCCUPANTS.items():
            if occupant is not kind and any((path / file).exists() for file in files):
                raise UserError(f"{path} holds {occupant.value}. Choose another --out.")
    folder = OutputFolder(path, kind)
    folder.check(*names)
    return folder


def open_out_file(file: Path, kind: OutputKind, flag: str = "--out") -> OutputFolder:
    """The same checks for a flag that names one file. Returns the folder to write it to."""
    _require_folder(file.parent, flag)
    folder = OutputFolder(file.parent, kind)
    folder.check(file.name, flag=flag)
    return folder


def _require_folder(path: Path, flag: str) -> None:
    """It need not exist yet, but no file may stand in its way."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise UserError(f"{flag} needs {nearest} to be a folder, and it is a file. Choose another name.")


def write_together(folder: OutputFolder, files: Mapping[str, str | bytes]) -> None:
    """No file takes its name until all are written, so a failure leaves the earlier set whole."""
    with ExitStack() as pending:
        for name, content in files.items():
            write_content(pending.enter_context(folder.replacing(name)), content)
