"""Match label files to images, in a folder that says nothing of how they belong together."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from detector.data.formats.paths import folded, parts_of
from detector.data.formats.split_names import ROLES, folder_split, path_split


def pair(root: Path, images: Sequence[Path], stated: Mapping[Path, str]) -> dict[Path, Path]:
    """Each labelled image's label file. `stated` has every label file, with the image that it names, if any.

    The stem counts for more than the stated name, which goes stale when files are renamed.
    """
    named = {file: Path((parts_of(name) or [""])[-1]) for file, name in stated.items()}
    folders = {file.parent for file in (*images, *stated)}
    places = {folder: _place(folder.relative_to(root).parts) for folder in folders}
    splits = {folder: path_split(folder.relative_to(root).parts) for folder in folders}
    pairs: dict[Path, Path] = {}

    def match(scope: Mapping[Path, Hashable], name_of: Callable[[Path], str], wanted: Callable[[Path], str]) -> None:
        """Among the files still free, pair those that are alone in having a name within a scope."""
        free: dict[Hashable, list[Path]] = defaultdict(list)
        seeking: dict[Hashable, list[Path]] = defaultdict(list)
        for image in images:
            if image not in pairs:
                free[scope[image.parent], folded(name_of(image))].append(image)
        for file in stated.keys() - pairs.values():
            seeking[scope[file.parent], folded(wanted(file))].append(file)
        for key, files in seeking.items():
            if len(files) == 1 and len(free[key]) == 1:
                pairs[free[key][0]] = files[0]

    def name(file: Path) -> str:
        return file.name

    def stem(file: Path) -> str:
        return file.stem

    scopes: list[Mapping[Path, Hashable]] = [{folder: folder for folder in folders}, places, splits]
    scopes.append(dict.fromkeys(folders))
    for scope in scopes:
        match(scope, name, lambda file: file.stem + named[file].suffix)  # tells a.jpg from a.png
        match(scope, stem, stem)
        match(scope, name, stem)  # a.jpg.xml
    for scope in scopes:
        match(scope, name, lambda file: named[file].name)
    return pairs


def _place(folders: Sequence[str]) -> tuple[str, ...]:
    """The same for `images/train/a`, `labels/train/a` and `train_labels/a`."""
    kept = [name for name in folders if not set(re.split(r"[-_ ]", name.lower())) <= ROLES]
    return tuple(folder_split(name) or folded(name) for name in kept)
