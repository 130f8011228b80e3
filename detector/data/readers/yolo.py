"""Read the Ultralytics format: a `data.yaml`, and one `.txt` file of labels for each image."""

from pathlib import Path
from typing import Any

import numpy as np

from detector.data.images import SUFFIXES
from detector.data.records import Findings, Images, Objects, Split, id_key
from detector.errors import UserError, brief
from detector.ops.categories import Category, Id, class_name
from detector.runtime import limits
from detector.runtime.files import existing, read_bounded


def read_names(spec: dict[Any, Any], path: Path) -> list[Category]:
    names = spec.get("names")
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not names:
        raise UserError(f"{path}: 'names' must list the classes, as in `names: [cat, dog]`.")
    categories = []
    for number, name in names.items():
        key = id_key(number)
        if not isinstance(key, int) or type(name) not in (str, int):
            raise UserError(f"{path}: 'names' has {brief(number)}: {brief(name)}. Write a number and a quoted name.")
        categories.append(Category(key, class_name(str(name))))
    if spec.get("nc", len(categories)) != len(categories):
        raise UserError(f"{path}: 'nc' is {brief(spec['nc'])}, but 'names' has {len(categories)}. Make them agree.")
    return sorted(categories)


def list_images(spec: dict[Any, Any], key: str, path: Path) -> list[Path]:
    """A split is folders of images, or text files that list them."""
    entries = spec[key] if isinstance(spec[key], list) else [spec[key]]
    if not all(isinstance(entry, str) for entry in (*entries, spec.get("path") or "")):
        raise UserError(f"{path}: '{key}' and 'path' must be paths, as in `{key}: images/{key}`.")
    root = Path((spec.get("path") or ".").replace("\\", "/"))
    # `path` is often where the data once lay, or is relative to Ultralytics' own folder of data sets.
    roots = [path.parent / root, path.parent.parent / root, path.parent]
    files = []
    for entry in (entry.replace("\\", "/") for entry in entries):
        places = [base / name for name in (entry, entry.removeprefix("../")) for base in roots]  # Roboflow adds ../
        place = existing(next((place for place in places if place.exists()), places[0]), f"{path}: '{key}'")
        if place.is_dir():
            files += sorted(f for f in place.rglob("*") if f.suffix.lower() in SUFFIXES and f.name[0] != ".")
        else:
            files += [place.parent / line.strip().replace("\\", "/") for line in _lines(place) if line.strip()]
    return files


def read_text_labels(files: list[Path], categories: list[Category], path: Path, findings: Findings) -> Split:
    """The boxes are `cxcywh_fraction`."""
    labels = {category.id: position for position, category in enumerate(categories)}
    rows, unlabelled = [], []
    for position, file in enumerate(files):
        label_file = _label_file(file)
        if not label_file.is_file():
            unlabelled.append(file.name)
            continue
        for number, line in enumerate(_lines(label_file), 1):
            if line.strip():
                rows.append((position, *_parse(line, labels, f"{label_file}, line {number}")))
    if files and len(unlabelled) == len(files):
        raise UserError(f"{path}: no image of '{findings.split}' has labels. Expected {_label_file(files[0])}.")
    findings.add("no_label_file", "images with no label file, taken as background", unlabelled)
    table = np.array(rows, np.float64).reshape(-1, 6)
    crowd = np.zeros(len(table), bool)
    objects = Objects(table[:, 0].astype(int), table[:, 2:], table[:, 1].astype(int), crowd * np.nan, crowd, ~crowd)
    ids: list[Id] = [int(file.stem) if file.stem.isdecimal() else file.stem for file in files]
    ids = ids if len(set(ids)) == len(ids) else list(range(1, len(ids) + 1))
    images = Images.listed(ids, [str(file) for file in files], [(0, 0)] * len(files))
    return Split(findings.split, path, images, objects, categories)


def _label_file(image: Path) -> Path:
    before, found, after = image.absolute().as_posix().rpartition("/images/")
    in_labels = Path(f"{before}/labels/{after}").with_suffix(".txt")
    beside = image.with_suffix(".txt")
    return in_labels if found and (in_labels.is_file() or not beside.is_file()) else beside


def _lines(path: Path) -> list[str]:
    try:
        return read_bounded(path, limits.ANNOTATION_BYTES, "The file").decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(line: str, labels: dict[Id, int], where: str) -> tuple[float, ...]:
    try:
        label, *values = map(float, line.split())
    except ValueError:
        values = []
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise UserError(f"{where}: {brief(line)} is not `class x y width height`, or a class and a polygon.")
    if not label.is_integer() or int(label) not in labels:
        raise UserError(f"{where}: the class {label:g} does not exist in 'names'. Add it there, or fix the line.")
    if not all(-1 <= value <= 2 for value in values):
        raise UserError(f"{where}: {brief(line)} is not in fractions. Divide by the image's width and height.")
    if len(values) > 4:
        (x0, x1), (y0, y1) = ((min(axis), max(axis)) for axis in (values[0::2], values[1::2]))
        values = [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
    return labels[int(label)], *values
