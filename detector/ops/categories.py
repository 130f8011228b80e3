"""Classes, and how their names are compared."""

import unicodedata
from typing import NamedTuple

Id = int | str


class Category(NamedTuple):
    """A class, with the id that its data set gave it."""

    id: Id
    name: str


def class_name(typed: str) -> str:
    """Classes are matched by name, so spacing and Unicode composition, which nobody can see, must not part them."""
    return " ".join(unicodedata.normalize("NFC", typed).split())
