"""Classes, and how their names are compared."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

Id = int | str


class Category(NamedTuple):
    """A class, with the id that its data set gave it."""

    id: Id
    name: str


def class_name(typed: str) -> str:
    """Classes are matched by name, so spacing and Unicode composition, which nobody can see, must not part them."""
    return " ".join(unicodedata.normalize("NFC", typed).split())


def match_classes(classes: Sequence[Category], stored_classes: Sequence[Category]) -> dict[int, int]:
    """For the position of each class that weights know, its position in them. Even with equal counts, names decide.

    Weights that name no class are matched by the ids' order, with any unused parent first.
    """
    stored_labels = {category.name: label for label, category in enumerate(stored_classes)}
    by_name = {position: stored_labels[name] for position, (_, name) in enumerate(classes) if name in stored_labels}
    if by_name or any(name != f"class_{label}" for name, label in stored_labels.items()):
        return by_name
    if len(stored_classes) == len(classes):
        return {position: position for position in range(len(classes))}
    if [category.id for category in classes] == list(range(1, len(stored_classes))):
        return {position: position + 1 for position in range(len(classes))}
    return {}
