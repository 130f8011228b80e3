"""A run's files wait under temporary names until it ends, so that a run that fails changes nothing."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from detector.media.frames import Source
from detector.runtime.files import discard, flush_to_disk, rename, reporting_as, write_content
from detector.runtime.outputs import OutputFolder


class _Staged(NamedTuple):
    name: str
    partial: Path
    source: Source | None
    yields_to_user: bool


class Staging:
    def __init__(self, folder: OutputFolder, claimed: Path) -> None:
        """`claimed` is a path from `replacing`. Files of its stem share its claim, and are cleared like it."""
        self.folder = folder
        self._claimed = claimed
        self._files: list[_Staged] = []

    @property
    def names(self) -> set[str]:
        return {file.name for file in self._files if file.name}

    def new_partial(self) -> Path:
        """For a file of the caller's that never takes a name."""
        return self._stage("", source=None, yields_to_user=False)

    def _stage(self, name: str, source: Source | None, yields_to_user: bool) -> Path:
        partial = self._claimed.with_suffix(f".{len(self._files)}")
        self._files.append(_Staged(name=name, partial=partial, source=source, yields_to_user=yields_to_user))
        return partial

    @contextmanager
    def writing(self, name: str, source: Source | None = None, yields_to_user: bool = False) -> Iterator[Path]:
        """A user's file of this name refuses the run, or with `yields_to_user` is simply kept."""
        if not yields_to_user:
            self.folder.check(name)
        partial = self._stage(name, source, yields_to_user)
        with reporting_as(self.folder.path / name):
            yield partial
            flush_to_disk(partial)

    def write(
        self, name: str, content: str | bytes, source: Source | None = None, yields_to_user: bool = False
    ) -> None:
        with self.writing(name, source, yields_to_user) as partial:
            write_content(partial, content)

    def commit(self, left_out: Collection[Source]) -> list[str]:
        """Give the files their names, but for those of some sources. Returns the names where a user's file stays."""
        named = [file for file in self._files if file.name and file.source not in left_out]
        # The user may have been correcting files all through the run.
        self.folder.check(*(file.name for file in named if not file.yields_to_user))
        kept = dict.fromkeys(file.name for file in named if file.yields_to_user and self.folder.is_taken(file.name))
        moving = [file for file in named if file.name not in kept]
        for file in moving:  # whatever needs room on the disk comes before the first file is replaced
            (self.folder.path / file.name).parent.mkdir(parents=True, exist_ok=True)
            self.folder.record(file.name, file.partial)
        for file in moving:
            rename(file.partial, self.folder.path / file.name)
        return list(kept)

    def close(self) -> None:
        for file in self._files:
            discard(file.partial)
