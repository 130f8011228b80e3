"""Match label files to images, in a folder that says nothing of how they belong together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from detector.data.formats.paths import folded, parts_of
from detector.data.formats.split_names import IMAGE_WORDS, LABEL_WORDS, ROLES, folder_split, path_split, words_of

Scope = Mapping[Path, Hashable]  # files can be paired if this gives their folders the same value
Key = Callable[[Path], str]


def pair(root: Path, images: Sequence[Path], stated_images: Mapping[Path, str]) -> dict[Path, Path]:
    """Each labelled image's label file. `stated_images` has every label file, with the image that it names, if any.

    The stem counts for more than the stated name, which goes stale when files are renamed.
    """
    stated = {file: Path(*parts_of(image)[-2:]) for file, image in stated_images.items()}
    pairs: dict[Path, Path] = {}

    def match(scope: Scope, image_key: Key, label_key: Key) -> None:
        """Among the files still free, pair those that are alone in having a key within a scope."""
        free_images = _grouped([image for image in images if image not in pairs], scope, image_key)
        free_labels = _grouped(list(stated.keys() - pairs.values()), scope, label_key)
        for key, label_files in free_labels.items():
            if len(label_files) == 1 and len(free_images[key]) == 1:
                pairs[free_images[key][0]] = label_files[0]

    scopes = _scopes(root, {file.parent for file in (*images, *stated)})
    for scope in scopes:
        match(scope, _name, lambda file: file.stem + stated[file].suffix)  # tells a.jpg from a.png
        match(scope, _stem, _stem)
        match(scope, _name, _stem)  # a.jpg.xml
    for scope in scopes:
        match(scope, _name, lambda file: stated[file].name)
    match(scopes[-1], _folder_and_name, lambda file: _folder_and_name(stated[file]))  # tells namesakes apart
    return pairs


def _grouped(files: list[Path], scope: Scope, key: Key) -> dict[Hashable, list[Path]]:
    groups: dict[Hashable, list[Path]] = defaultdict(list)
    for file in files:
        groups[scope[file.parent], folded(key(file))].append(file)
    return groups


def _scopes(root: Path, folders: set[Path]) -> list[Scope]:
    """From the narrowest to the widest."""
    same_folder = {folder: folder for folder in folders}
    same_place = {folder: _place(folder.relative_to(root).parts) for folder in folders}
    same_split = {folder: path_split(folder.relative_to(root).parts) for folder in folders}
    anywhere = dict.fromkeys(folders)
    return [same_folder, same_place, same_split, anywhere]


def place_of(file: Path) -> tuple[str, ...]:
    return _place(file.absolute().parent.parts)


def _place(folders: Sequence[str]) -> tuple[str, ...]:
    """The same for `images/train/a`, `labels/train/a`, `train_labels/a` and `train/a_xml`."""
    names = []
    for name in folders:
        words = words_of(folded(name))
        if not ROLES.issuperset(words):
            own_words = [word for word in words if word not in IMAGE_WORDS | LABEL_WORDS]
            names.append(folder_split(name) or " ".join(own_words))
    return tuple(names)


def _name(file: Path) -> str:
    return file.name


def _stem(file: Path) -> str:
    return file.stem


def _folder_and_name(file: Path) -> str:
    return f"{file.parent.name}/{file.name}"
