"""List the files under a folder, through symbolic links, and count those that are passed over or left unused."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from detector.data.records import Findings
from detector.media.images import SUFFIXES

# What systems and tools leave among images.
_CLUTTER = frozenset({"__macosx", "desktop.ini", "thumbs.db"})
# Beside images, these are labels, notes or a tool's cache, and never a picture.
_NOT_PICTURES = frozenset(
    {"", ".cache", ".cfg", ".csv", ".data", ".json", ".jsonl", ".labels", ".md", ".names", ".py", ".txt", ".xml"}
    | {".yaml", ".yml"}
)


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def files_in(folders: Iterable[Path]) -> list[Path]:
    """The visible files that lie directly in any of the folders."""
    files = []
    for folder in filter(Path.is_dir, set(folders)):
        files += [folder / entry.name for entry in os.scandir(folder) if is_visible(entry.name) and not entry.is_dir()]
    return sorted(files)


def folders_in(folder: Path) -> list[Path]:
    """The visible ones. A folder that may not be listed has none."""
    _, names, _ = next(os.walk(folder), (folder, [], []))
    return [folder / name for name in names if is_visible(name)]


def walk(root: Path, findings: Findings) -> list[Path]:
    """Every visible file, sorted. Each folder is read once, under its own name before any link's."""
    files = []
    hidden = []
    repeated = []
    misnamed = []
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
            elif (printable := entry.name.encode(errors="replace").decode()) != entry.name:
                misnamed.append(folder / printable)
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


def report_unused_images(files: Iterable[Path], findings: Findings) -> None:
    """`files` lie among the images, and are in no split."""
    candidates = [file for file in files if file.suffix.lower() not in _NOT_PICTURES]
    findings.add(
        "unlisted_image", "images that are in no split, left out", [file for file in candidates if is_image(file)]
    )
    findings.add(
        "unknown_file_type",
        "files of a type that is not read, left out",
        [file for file in candidates if not is_image(file)],
        advice="Convert any images among them to PNG, TIFF or JPEG.",
    )


def report_orphans(files: list[Path], count_boxes: Callable[[Path], int], findings: Findings) -> None:
    message = "label files whose image is missing or in no split, left out"
    findings.add("orphan_label", message, files, boxes=sum(map(count_boxes, files)))
