"""What tools say of an object beside its box. They use the same few words in every format."""

import math
from collections.abc import Mapping
from typing import Any

from detector.data.formats.text import to_number

IGNORED_ARE = "taken as crowd regions: not trained on, and no error if missed"

_IGNORE_FLAGS = ("difficult", "ignore", "ignored", "iscrowd", "is_crowd")
_UNSET = (None, 0, "", "0", "false", "False")  # which on one level must not undo another level's flag
# Where a record has none of these keys, `attributes_of` need not be asked. `iscrowd` is COCO's own.
ATTRIBUTE_KEYS = frozenset({"attributes", "flags", "rotation", *_IGNORE_FLAGS} - {"iscrowd"})


def attributes_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """By lower-case name. FiftyOne writes them among a record's own keys, and CVAT and labelme a level down."""
    attributes: dict[str, Any] = {}
    for level in (record, record.get("flags"), record.get("attributes")):
        if isinstance(level, dict):
            attributes |= {name.lower(): value for name, value in level.items() if value not in _UNSET}
    return attributes


def is_ignored(attributes: Mapping[str, Any]) -> bool:
    return any(_is_true(attributes[flag]) for flag in _IGNORE_FLAGS if flag in attributes)


def rotation(attributes: Mapping[str, Any]) -> float:
    """In degrees about the box's centre. Anything but a number is an attribute of the user's own."""
    written = attributes.get("rotation", 0)
    degrees = to_number(written)
    return degrees if math.isfinite(degrees) and not isinstance(written, bool) else 0.0


def _is_true(value: object) -> bool:
    return str(value).strip().lower() in ("true", "yes") or to_number(value) > 0
