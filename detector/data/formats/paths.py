"""Follow paths that were written on another machine, or for another tool's working folder."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from detector.data.formats.split_names import folder_split


def parts_of(written: str) -> list[str]:
    return [part for part in written.replace("\\", "/").split("/") if part not in ("", ".")]


def endings(parts: Sequence[str]) -> Iterator[list[str]]:
    """A folder's path with ever more of its leading folders dropped.

    A split's name near the end is never dropped: `test/images` must not become the `images` of another split.
    """
    for start in range(len(parts) + 1):
        if ".." not in parts[start:]:
            yield list(parts[start:])
        if len(parts) - 2 <= start < len(parts) and folder_split(parts[start]):
            return


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Finder:
    """Looks a name up as Windows and macOS would, where capitals and Unicode composition make no difference."""

    def __init__(self) -> None:
        self.listings: dict[str, dict[str, list[str]]] = {}

    def find(self, folder: Path, parts: Sequence[str]) -> str:
        exact = os.path.join(folder.absolute(), "/".join(parts))
        if os.path.exists(exact):
            return exact
        path = str(folder.absolute())
        for part in parts:
            matches = self._listing(path).get(folded(part), [])
            path = os.path.join(path, matches[0] if len(matches) == 1 else part)
        return path

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self.listings:
            self.listings[folder] = {}
            for name in os.listdir(folder) if os.path.isdir(folder) else []:
                self.listings[folder].setdefault(folded(name), []).append(name)
        return self.listings[folder]


def relocate(written: str, near: Path, root: str = "") -> Path:
    """Where a path leads that a file in the folder `near` gives, under a `root` that it also gives.

    If it leads nowhere, this is the path as written.
    """
    entry = written.replace("\\", "/")
    base = os.path.expanduser(root.replace("\\", "/"))
    # A root is often where the data once lay, or is relative to Ultralytics' own folder of data sets.
    roots = [near / base, near.parent / base, near]
    names = [os.path.expanduser(entry), entry.removeprefix("../")]  # Roboflow adds ../
    as_written = [folder / name for name in names for folder in roots]
    from_here = Path(base, entry)
    candidates = chain(as_written, [from_here], _moved(entry, base, near))
    return next(filter(os.path.exists, candidates), as_written[0])


def _moved(entry: str, base: str, near: Path) -> Iterator[Path]:
    """The ends of a path, under `near` and then under its parent."""
    folders = parts_of(base) + parts_of(entry)
    file = [folders.pop()] if Path(entry).suffix else []
    finder = Finder()
    for folder in (near, Path(os.path.abspath(near)).parent):
        for ending in endings(folders):
            if ending + file:
                yield Path(finder.find(folder, ending + file))
