"""The class names of YOLO labels, which hold only numbers."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detector.data.formats.paths import relocate
from detector.data.formats.text import clean_text, read_lines
from detector.data.records import id_key
from detector.errors import UserError, brief
from detector.ops.categories import Category, class_name

MOST_CLASSES = 100_000
_FILES = frozenset({"classes.txt", "_darknet.labels", "labels.txt", "names.txt"})


def is_names_file(file: Path) -> bool:
    return file.name.lower() in _FILES or file.suffix.lower() == ".names"


def numbered(numbers: Iterable[int]) -> list[Category]:
    """The names that Ultralytics gives to classes that have none, so that its weights match them."""
    return [Category(number, f"class_{number}") for number in numbers]


def names_in_files(files: Iterable[Path]) -> list[Category]:
    """Tools leave a copy in each folder. None at all gives an empty list."""
    found = {file: _names_in_file(file) for file in files if is_names_file(file)}
    longest = max(found, key=lambda file: len(found[file]), default=None)
    if longest is None:
        return []
    for file, names in found.items():
        if not set(names) <= set(found[longest]):
            raise UserError(f"{longest} and {file} number the classes differently. Keep one, or write a data YAML.")
    return found[longest]


def names_in_spec(spec: dict[Any, Any], path: Path) -> list[Category]:
    """From `names` and `nc`, of which one is enough. Neither gives an empty list."""
    names, count = spec.get("names"), id_key(spec.get("nc"))
    if spec.get("nc") is not None and not (isinstance(count, int) and 0 < count <= MOST_CLASSES):
        raise UserError(f"{path}: 'nc' is {brief(spec['nc'])}. Make it the number of classes.")
    if names is None:
        return numbered(range(int(count or 0)))
    if isinstance(names, str) and clean_text(names) and Path(names).suffix:
        categories = _names_in_file(relocate(names, path.parent))
    else:
        categories = _listed_names(names, path)
    if count not in (None, len(categories)):
        raise UserError(f"{path} states {count} classes ('nc'), but 'names' has {len(categories)}. Make them agree.")
    return categories


def _names_in_file(file: Path) -> list[Category]:
    """A class's number is its line's."""
    return [Category(number, class_name(line)) for number, line in enumerate(read_lines(file)) if line.strip()]


def _listed_names(names: object, path: Path) -> list[Category]:
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not names:
        raise UserError(f"{path}: 'names' must list the classes, as in `names: [cat, dog]`.")
    categories: dict[int, Category] = {}
    for number, name in names.items():
        key = id_key(number)
        if not isinstance(key, int) or type(name) not in (str, int):
            raise UserError(f"{path}: 'names' has {brief(number)}: {brief(name)}. Write a number and a quoted name.")
        categories[key] = Category(key, class_name(str(name)))
    return sorted(categories.values())
