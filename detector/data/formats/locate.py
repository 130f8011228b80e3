"""Find the image files that a COCO annotation file names."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import AnyStr, NamedTuple

from detector.data.formats.paths import Finder
from detector.data.formats.sources import AbsentSplitError
from detector.data.formats.split_names import ROLES, file_split, folder_split
from detector.errors import UserError, some

_IMAGE_FOLDERS = ("Images", "JPEGImages", "imgs", "img")
_SAMPLED_NAMES = 100


class _Rule(NamedTuple):
    names: Sequence[str]
    folder: Path
    kept: slice  # of each name's parts
    hits: int  # how many of the sampled names lead to a file


def locate_images(namings: Sequence[Sequence[str]], annotations: Path, folder: Path | None = None) -> list[str]:
    """Choose one naming, one folder, and one way to shorten every name, that find the most files.

    One rule for the whole file means that a missing image is never replaced by its namesake from elsewhere.
    """
    if not namings[0]:
        return []
    folders = [folder] if folder else _usual_folders(annotations)
    finder = Finder()
    rules = (rule for names in namings for rule in _rules(names, folders, finder))
    best = max(rules, key=lambda rule: rule.hits)
    if not best.hits:
        raise AbsentSplitError(
            f"{annotations}: its images are missing: none of them, such as {namings[0][0]}, is in {some(folders, 4)}. "
            "Name their folder in a data YAML: `train: {annotations: FILE, images: FOLDER}`. To check the labels "
            "alone, use `detector check --labels-only`."
        )
    paths = [finder.find(best.folder, name.split("/")[best.kept]) for name in best.names]
    if len(set(paths)) < len(set(best.names)):
        raise UserError(
            f"{annotations}: different file names lead to one file in {best.folder}. Restore the images' own "
            "folders, or give each image its own name."
        )
    return paths


def sample(names: Sequence[AnyStr]) -> Sequence[AnyStr]:
    """Enough of them, evenly spread, to tell where they all lie."""
    return names[:: max(len(names) // _SAMPLED_NAMES, 1)]


def _rules(names: Sequence[str], folders: list[Path], finder: Finder) -> Iterator[_Rule]:
    sampled = {tuple(name.split("/")) for name in sample(names)}
    for kept in _shortenings({len(parts) for parts in sampled}):
        shortened = {parts[kept] for parts in sampled}
        if len(shortened) < len(sampled):
            continue
        for folder in folders:
            hits = sum(os.path.isfile(finder.find(folder, parts)) for parts in shortened)
            yield _Rule(names=names, folder=folder, kept=kept, hits=hits)


def _shortenings(depths: set[int]) -> list[slice]:
    """The whole name, then ever less of its end. Names of several depths may instead have a prefix that is gone."""
    ends = [slice(-length, None) for length in range(max(depths) - 1, 0, -1)]
    without_start = [slice(length, None) for length in range(1, min(depths))] if len(depths) > 1 else []
    return [slice(None), *ends, *without_start]


def _usual_folders(annotations: Path) -> list[Path]:
    folder = Path(os.path.abspath(annotations)).parent
    subset = annotations.stem.removeprefix("instances_").removesuffix("_annotations")
    roots = [folder.parent, folder] if folder.name.lower() == "annotations" else [folder]
    above = [folder.parent] if folder.name.lower() in ROLES else []  # `labels/train.json`, beside `images`

    places = [root / name for root in roots for name in (subset, f"images/{subset}", ".", "images", "data")]
    # YOLOX, for one, wants `train2017` whatever the annotation file is called.
    split = file_split(annotations).replace("trainval", "train")
    for root in roots + above:
        for split_folder in _split_folders(root, split) + _split_folders(root / "images", split):
            places += [split_folder, split_folder / "images"]
    places += [root / name for root in roots for name in _IMAGE_FOLDERS]
    places += [root / name for root in above for name in (f"images/{subset}", subset, "images")]
    return [place for place in dict.fromkeys(places) if place.is_dir()]


def _split_folders(parent: Path, split: str) -> list[Path]:
    if not parent.is_dir():
        return []
    return sorted(
        parent / entry.name for entry in os.scandir(parent) if entry.is_dir() and folder_split(entry.name) == split
    )
