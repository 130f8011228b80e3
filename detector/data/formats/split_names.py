"""Tell a split from the name of a key, a file or a folder."""

import re
from collections.abc import Iterable
from pathlib import Path

UNSPLIT = "all"
ALIASES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# Words that say what a folder contains, and not which part of the data it is.
IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages"})
LABEL_WORDS = frozenset(
    {"ann", "annotation", "annotations", "anns", "json", "jsons", "label", "labels", "txt", "xml", "xmls"}
)
ROLES = IMAGE_WORDS | LABEL_WORDS | {"data", "obj", "set"}


def split_name(text: str) -> str:
    """`valid`, `val2017` and `instances_Validation` all name the split `val`."""
    named = {ALIASES[word] for word in re.findall(r"[a-z]+", text.lower()) if word in ALIASES}
    return named.pop() if len(named) == 1 else text


def folder_split(name: str) -> str | None:
    """`train2017` and `obj_train_data` name a split. `my_test_project` says nothing of one."""
    words = [word for word in re.findall(r"[^\W\d_]+", name.lower()) if word not in ROLES]
    return ALIASES.get(words[0]) if len(words) == 1 else None


def words_of(name: str) -> list[str]:
    return re.split(r"[-_ ]", name.lower())


def path_split(folders: Iterable[str]) -> str:
    """The outermost folder decides, as an inner one may be a class called `train`."""
    return next(filter(None, map(folder_split, folders)), UNSPLIT)


def file_split(file: Path) -> str:
    """The split of an annotation file or a list, by its own name or else by its folder's."""
    if (name := split_name(file.stem)) in ALIASES:
        return name
    folder = file.absolute().parent
    if folder.name.lower() == "annotations":
        folder = folder.parent
    return path_split([folder.name])


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name != "train", name != "val", name))


def settle(names: Iterable[str]) -> dict[str, str]:
    """Which of the splits found are used, and under what name.

    `trainval`, or what lies in no split, is the training split only where there is no `train`.
    """
    present = set(names)
    if present == {UNSPLIT}:
        return {UNSPLIT: UNSPLIT}
    used: dict[str, str] = {name: name for name in ("val", "test") if name in present}
    train = next((name for name in ("train", "trainval", UNSPLIT) if name in present), None)
    if train is None:
        return used
    return {train: "train"} | used
