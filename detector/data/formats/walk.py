"""List the files under a folder, through symbolic links, and count what is passed over."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from detector.data.records import Findings
from detector.media.images import SUFFIXES

# What systems and tools leave among images.
_CLUTTER = frozenset({"__macosx", "desktop.ini", "thumbs.db"})


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def files_in(folders: Iterable[Path]) -> list[Path]:
    """The visible files that lie directly in any of the folders."""
    return sorted(
        folder / entry.name
        for folder in set(folders)
        if folder.is_dir()
        for entry in os.scandir(folder)
        if is_visible(entry.name) and not entry.is_dir()
    )


def walk(root: Path, findings: Findings) -> list[Path]:
    """Every visible file, sorted. Each folder is read once, under its own name before any link's."""
    files, hidden, repeated, misnamed = [], [], [], []
    seen = set(root.resolve().parents)  # a link upwards would draw in the other splits
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            repeated.append(folder)
            continue
        seen.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = folder / entry.name
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # a link may lead to itself
            if not is_visible(entry.name):
                inside = files_in([path]) if is_folder else [path]
                hidden += [file for file in inside if is_image(file) and not file.name.startswith("._")]
            elif (name := entry.name.encode(errors="replace").decode()) != entry.name:
                misnamed.append(folder / name)
            elif not is_folder:
                files.append(path)
            elif entry.is_symlink():
                waiting.append(path)
            else:
                waiting.appendleft(path)
    findings.add("hidden_image", "hidden images, left out", hidden)
    findings.add("repeated_folder", "links to a folder that is read already or lies above, not followed", repeated)
    findings.add("undecodable_name", "files or folders whose names are not UTF-8, left out", misnamed)
    return sorted(files)
