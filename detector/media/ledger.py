"""Which files in a folder `predict` wrote. It may replace those and no others, and does not take them for sources."""

import json
import re
from contextlib import suppress
from pathlib import Path

from detector.runtime.files import LOCK

LEDGER = ".outputs.jsonl"
PREDICTIONS = "predictions.jsonl"


class Ledger:
    """Names with sizes: a file that a user has since put under one of the names is theirs, and a copy is still ours."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LEDGER
        self.entries: set[tuple[str, int]] = set()
        if self.path.is_file():
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a full disk leaves half a line
                    name, size = json.loads(line)
                    self.entries.add((name, size))
        else:
            with suppress(OSError, ValueError, TypeError, KeyError):  # most folders hold no results
                self.entries = _written_without_ledger(folder)

    def holds(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and (name, path.stat().st_size) in self.entries

    def start(self) -> None:
        """Call this once the folder is locked."""
        if not self.path.exists():
            self.path.write_text("".join(f"\n{json.dumps(entry)}" for entry in sorted(self.entries)))

    def record(self, name: str, size: int) -> None:
        """Call this before the file takes its name, so that a kill cannot leave one that is unaccounted for."""
        if (name, size) not in self.entries:
            with self.path.open("a") as file:
                file.write(f"\n{json.dumps([name, size])}")
            self.entries.add((name, size))


def _written_without_ledger(folder: Path) -> set[tuple[str, int]]:
    """Version 0.1 kept none. Its files are named after its sources, and date from between its lock and its results."""
    started, ended = (folder / LOCK).stat().st_mtime_ns, (folder / PREDICTIONS).stat().st_mtime_ns
    with (folder / PREDICTIONS).open("rb") as lines:
        stems = {Path(json.loads(line)["file"]).stem for line in lines}
    stems |= {f"camera{stem}" for stem in stems if stem.isdecimal()}
    entries = set()
    for path in folder.iterdir():
        prefixes = {path.name[: mark.start()] for mark in re.finditer("[-.]", path.name)}
        if prefixes & stems and started <= path.stat().st_mtime_ns <= ended:
            entries.add((path.name, path.stat().st_size))
    return entries
