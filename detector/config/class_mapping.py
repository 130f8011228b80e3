"""How a data set's classes are renamed, merged and dropped as it is read. Weights store this."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import BeforeValidator

from detector.config.schema import Schema
from detector.ops.categories import class_name, match_names

SINGLE_CLASS = "object"  # its name


def _name(value: object) -> str:
    """YAML reads a class called 7 as a number."""
    if type(value) not in (str, int) or not class_name(str(value)):
        raise ValueError("a class's name is text, in quotes if need be")
    return class_name(str(value))


ClassName = Annotated[str, BeforeValidator(_name)]


class ClassMapping(Schema):
    """Its steps apply in the order of its fields."""

    rename: dict[ClassName, ClassName] = {}  # all at once, so that two classes can swap names
    classes: tuple[ClassName, ...] = ()  # those that are kept; none for all
    single_class: bool | None = None  # None where it is not stated

    def __bool__(self) -> bool:
        return bool(self.rename or self.classes or self.single_class)

    def __str__(self) -> str:
        """As flags."""
        words = ["--rename", *map("=".join, self.rename.items())] if self.rename else []
        words += ["--classes", *self.classes] if self.classes else []
        words += ["--single-class"] if self.single_class else []
        return shlex.join(words)

    def laid_over(self, earlier: Self) -> Self:
        """A new name may replace one that `earlier` gave. To repeat its flags changes nothing."""
        further = {old: new for old, new in self.rename.items() if earlier.rename.get(old) != new}
        return type(self)(
            rename=followed_by(earlier.rename, further),
            classes=self.classes or tuple(renamed(earlier.classes, further)),
            single_class=earlier.single_class if self.single_class is None else self.single_class,
        )

    @classmethod
    def shared_by(cls, mappings: Sequence[Self]) -> Self:
        """For data that several models are scored on. It keeps a class that any of them does."""
        rename = {old: new for mapping in reversed(mappings) for old, new in mapping.rename.items()}
        classes = dict.fromkeys(name for mapping in mappings for name in mapping.classes)
        return cls(
            rename=rename,
            classes=tuple(classes) if all(mapping.classes for mapping in mappings) else (),
            single_class=any(mapping.single_class for mapping in mappings) or None,
        )


def renamed(names: Sequence[str], rename: Mapping[str, str]) -> list[str]:
    new_names = list(rename.values())
    matches = match_names(names, list(rename))
    return [new_names[matches[position]] if position in matches else name for position, name in enumerate(names)]


def followed_by(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """One renaming that does both. Where both name a class, the second decides."""
    return dict(zip(first, renamed(list(first.values()), second), strict=True)) | dict(second)
