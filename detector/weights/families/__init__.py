"""Other projects' weights files. A family is one module here, and one line in `FAMILIES`."""

from detector.weights.families import ultralytics, yolox
from detector.weights.families.family import Family

# A command that names no model and no weights fine-tunes the first.
FAMILIES = [
    yolox.FAMILY,
    ultralytics.FAMILY,
]


def family_named(name: str | None) -> Family | None:
    return next((family for family in FAMILIES if family.name == name), None)


def family_releasing(file_name: object) -> Family | None:
    return next((family for family in FAMILIES if str(file_name) in family.files), None)
