"""The class names of YOLO labels, which contain only numbers."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detector.config.yaml_files import read_yaml
from detector.data.formats.paths import relocate
from detector.data.formats.sources import AbsentSplitError
from detector.data.formats.text import clean_text, contains, read_lines
from detector.data.formats.walk import files_in
from detector.data.records import id_key
from detector.errors import UserError, brief
from detector.ops.categories import Category, class_name

MOST_CLASSES = 100_000
YAML_SUFFIXES = (".yaml", ".yml")
YAML_NAMES = ("data.yaml", "data.yml", "dataset.yaml")
_FILES = frozenset({"classes.txt", "_darknet.labels", "labels.txt", "names.txt"})


def is_names_file(file: Path) -> bool:
    return file.name.lower() in _FILES or file.suffix.lower() == ".names"


def numbered(numbers: Iterable[int]) -> list[Category]:
    """The names that Ultralytics gives to classes that have none, so that its weights match them."""
    return [Category(number, f"class_{number}") for number in numbers]


def names_in_files(files: Iterable[Path]) -> list[Category]:
    """Tools leave a copy in each folder. None at all gives an empty list."""
    return _agreed({file: _names_in_file(file) for file in files if is_names_file(file)})


def names_in_yamls(root: Path, files: Iterable[Path]) -> list[Category]:
    """From the data YAMLs under a folder. Deep down only the usual names count, as a copy of YOLOv5 has many others."""
    by_file = {}
    for file in files:
        is_near = file.suffix.lower() in YAML_SUFFIXES and file.parent.parent == root
        if (is_near or file.name.lower() in YAML_NAMES) and contains(file, rb"(?m)^names\s*:"):
            by_file[file] = names_in_spec(read_yaml(file), file)
    return _agreed(by_file)


def _agreed(by_file: dict[Path, list[Category]]) -> list[Category]:
    if not by_file:
        return []
    longest = max(by_file, key=lambda file: len(by_file[file]))
    for file, names in by_file.items():
        if not set(names) <= set(by_file[longest]):
            raise UserError(f"{longest} and {file} number the classes differently. Keep one, or write a data YAML.")
    return by_file[longest]


def names_in_spec(spec: dict[Any, Any], path: Path) -> list[Category]:
    """From `names` and `nc`, of which one is enough. Neither gives an empty list."""
    names = spec.get("names")
    count = id_key(spec.get("nc"))
    if spec.get("nc") is not None and not (isinstance(count, int) and 0 < count <= MOST_CLASSES):
        raise UserError(f"{path}: 'nc' is {brief(spec['nc'])}. Make it the number of classes.")
    if names is None:
        return numbered(range(int(count or 0)))
    if isinstance(names, str) and clean_text(names) and Path(names).suffix:
        categories = _names_in_named_file(names, path)
    else:
        categories = _listed_names(names, path)
    if count not in (None, len(categories)):
        raise UserError(f"{path} states {count} classes ('nc'), but 'names' has {len(categories)}. Make them agree.")
    return categories


def _names_in_named_file(written: str, path: Path) -> list[Category]:
    """The file that `path` names, or else the one that has taken its place."""
    file = relocate(written, path.parent)
    if os.path.exists(file):
        return _names_in_file(file)
    if categories := names_in_files(files_in([path.parent])):
        return categories
    raise AbsentSplitError(f"{path}: its class names are in {file}, which does not exist. Check the path.")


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
