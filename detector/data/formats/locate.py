"""Find the files that an annotation file names."""

import os
from collections.abc import Sequence
from pathlib import Path

from detector.data.formats.paths import Finder
from detector.data.formats.sources import AbsentSplitError, CocoSource
from detector.data.formats.split_names import ROLES, file_split, folder_split
from detector.errors import UserError, some

_IMAGE_FOLDERS = "Images", "JPEGImages", "imgs", "img"


def locate_images(names: Sequence[str], source: CocoSource) -> list[str]:
    """Choose one folder, and one number of leading folders to drop from every name, that finds the most files.

    One rule for the whole file means that a missing image is never replaced by its namesake from elsewhere.
    """
    folders = [source.images] if source.images else _usual_folders(source.annotations)
    finder = Finder()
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
        raise AbsentSplitError(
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
    # YOLOX, for one, wants `train2017` whatever the annotation file is called.
    split = file_split(annotations).replace("trainval", "train")
    above = [folder.parent] if folder.name.lower() in ROLES else []  # `labels/train.json`, beside `images`
    parents = [parent for root in roots + above for parent in (root, root / "images") if parent.is_dir()]
    namesakes = [place for parent in parents for place in sorted(parent.iterdir()) if folder_split(place.name) == split]
    places += [place / inner for place in namesakes for inner in (".", "images")]
    places += [root / name for root in roots for name in _IMAGE_FOLDERS]
    places += [root / name for root in above for name in (f"images/{subset}", subset, "images")]
    return [place for place in dict.fromkeys(places) if place.is_dir()]
