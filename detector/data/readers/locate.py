"""Find the files that an annotation file names."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from detector.data.readers.layouts import CocoSource
from detector.errors import UserError, some
from detector.runtime.files import existing


def locate_images(names: Sequence[str], source: CocoSource) -> list[str]:
    """Choose one folder, and one number of leading folders to drop from every name, that finds the most files.

    One rule for the whole file means that a missing image is never replaced by its namesake from elsewhere.
    """
    folders = [existing(source.images, "The image folder")] if source.images else _usual_folders(source.annotations)
    finder = _Finder()
    parts = [name.split("/") for name in names]
    sample = parts[:: max(len(parts) // 100, 1)]
    best: tuple[int, Path, int] = (0, folders[0], 0)
    for keep in range(max(map(len, sample), default=0), 0, -1):
        if len({tuple(name[-keep:]) for name in sample}) < len({tuple(name) for name in sample}):
            break
        for folder in folders:
            found = sum(os.path.isfile(finder.find(folder, name[-keep:])) for name in sample)
            if found > best[0]:
                best = found, folder, keep
    found, folder, keep = best
    if names and not found:
        raise UserError(
            f"{source.annotations}: none of its images, such as {names[0]}, is in {some(folders, 4)}. Name their "
            "folder in a data YAML: `train: {annotations: FILE, images: FOLDER}`. To check the labels alone, use "
            "`detector check --labels-only`."
        )
    if keep == max(map(len, sample), default=0):  # nothing is dropped, also from longer names than the sample has
        keep = 0
    paths = [finder.find(folder, name[-keep:]) for name in parts]
    if len(set(paths)) < len(set(names)):
        raise UserError(
            f"{source.annotations}: different file names lead to one file in {folder}. Restore the images' own "
            "folders, or give each image its own name."
        )
    return paths


def _usual_folders(annotations: Path) -> list[Path]:
    folder = Path(os.path.abspath(annotations)).parent
    subset = annotations.stem.removeprefix("instances_").removesuffix("_annotations")
    roots = [folder.parent, folder] if folder.name.lower() == "annotations" else [folder]
    places = [root / name for root in roots for name in (subset, f"images/{subset}", ".", "images", "data")]
    return [place for place in places if place.is_dir()]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _Finder:
    """Looks a name up as Windows and macOS would, where capitals and Unicode composition make no difference."""

    def __init__(self) -> None:
        self.listings: dict[str, dict[str, list[str]]] = {}

    def find(self, folder: Path, parts: list[str]) -> str:
        exact = os.path.join(folder.absolute(), "/".join(parts))
        if os.path.isfile(exact):
            return exact
        path = str(folder.absolute())
        for part in parts:
            matches = self._listing(path).get(_folded(part), [])
            path = os.path.join(path, matches[0] if len(matches) == 1 else part)
        return path

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self.listings:
            self.listings[folder] = {}
            for name in os.listdir(folder) if os.path.isdir(folder) else []:
                self.listings[folder].setdefault(_folded(name), []).append(name)
        return self.listings[folder]
