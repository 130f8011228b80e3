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


def match_rows(classes: Sequence[Category], stored_classes: Sequence[Category]) -> dict[int, int]:
    """For the position of each class that weights know, its row in them. Even with equal counts, names decide.

    Weights that name no class are matched as YOLOX numbers them: by the ids' order, with any unused parent first.
    """
    stored_rows = {category.name: row for row, category in enumerate(stored_classes)}
    by_name = {position: stored_rows[name] for position, (_, name) in enumerate(classes) if name in stored_rows}
    if by_name or any(name != f"class_{row}" for name, row in stored_rows.items()):
        return by_name
    if len(stored_classes) == len(classes):
        return {position: position for position in range(len(classes))}
    if [category.id for category in classes] == list(range(1, len(stored_classes))):
        return {position: position + 1 for position in range(len(classes))}
    return {}
