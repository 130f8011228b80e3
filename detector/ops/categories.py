"""Classes, and how their names are compared."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

Id = int | str


class Category(NamedTuple):
    """A class, with the id that its data set gave it."""

    id: Id
    name: str


def class_name(typed: str) -> str:
    """Classes are matched by name, so spacing and Unicode composition, which nobody can see, must not part them."""
    return " ".join(unicodedata.normalize("NFC", typed).split())


def spelling_key(name: str) -> str:
    """The same for names that differ only in capitals, spaces, dashes or underscores.

    A separator counts between digits and at either end, so `1-1` is not `11`, and `B-` is not `B`.
    """
    dashed = re.sub(r"[-_ \u2010-\u2015]+", "-", name.casefold())
    return re.sub(r"(?<=\D)-(?=.)|(?<=.)-(?=\D)", "", dashed)


def match_names(names: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """For the position of each name that `others` has, its position there.

    Another spelling matches too, unless either side has two of them: `a` and `A` may be two letters.
    """
    exact = {name: position for position, name in enumerate(others)}
    by_key = {spelling_key(name): position for position, name in enumerate(others)}
    contested = contested_keys(names) | contested_keys(others)
    matches = {}
    for position, name in enumerate(names):
        key = spelling_key(name)
        match = exact.get(name) if key in contested else by_key.get(key)
        if match is not None:
            matches[position] = match
    return matches


def contested_keys(names: Sequence[str]) -> set[str]:
    """The spelling keys that several of the names have."""
    counts = Counter(map(spelling_key, set(names)))
    return {key for key, count in counts.items() if count > 1}


def rename_to_type(names: Sequence[str], others: Sequence[str], limit: int = 3) -> str:
    """A `--rename` for names that match nothing. It will be pasted, so it pairs only names that are alike or alone."""
    free = {spelling_key(other): other for other in others}
    least_likeness = 0 if len(names) == len(others) == 1 else 0.75
    pairs = []
    for name in names[:100]:
        for key in get_close_matches(spelling_key(name), free, 1, least_likeness):
            pairs.append(f"{name}={free.pop(key)}")
    return shlex.join(["--rename", *(pairs[:limit] or ["OLD=NEW"])])


def match_classes(classes: Sequence[Category], stored_classes: Sequence[Category]) -> dict[int, int]:
    """For the position of each class that weights know, its position in them. Even with equal counts, names decide.

    Weights that name no class are matched by the ids' order, with any unused parent first.
    """
    stored_names = [category.name for category in stored_classes]
    by_name = match_names([category.name for category in classes], stored_names)
    if by_name or any(name != f"class_{label}" for label, name in enumerate(stored_names)):
        return by_name
    if len(stored_classes) == len(classes):
        return {position: position for position in range(len(classes))}
    if [category.id for category in classes] == list(range(1, len(stored_classes))):
        return {position: position + 1 for position in range(len(classes))}
    return {}
