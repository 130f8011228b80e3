"""Files that describe a data set: our data YAML, Ultralytics', and Darknet's .data."""

from pathlib import Path
from typing import Any

from detector.config.schema import Schema, parse
from detector.config.yaml_files import read_yaml
from detector.data.formats.box_formats import BoxFormat
from detector.data.formats.class_names import names_in_files, names_in_spec
from detector.data.formats.folders import from_label_files
from detector.data.formats.image_lists import add_yolo_splits
from detector.data.formats.keypoints import parse_kpt_shape
from detector.data.formats.paths import relocate
from detector.data.formats.sources import AbsentSource, CocoSource, Layout
from detector.data.formats.split_names import ALIASES
from detector.data.formats.text import clean_text, read_lines
from detector.data.formats.walk import files_in
from detector.errors import UserError
from detector.runtime.files import existing

_YOLO_KEYS = "path", "names", "nc", "kpt_shape"


class _SplitEntry(Schema):
    annotations: str
    images: str | None = None
    box_format: BoxFormat | None = None


class _DataFile(Schema):
    train: Any = None
    val: Any = None
    test: Any = None
    box_format: BoxFormat | None = None


def from_yaml(path: Path) -> Layout:
    spec = read_yaml(path)
    keys = _split_keys(spec, path)
    if any(isinstance(spec[key], dict) or str(spec[key]).lower().endswith(".json") for key in keys.values()):
        return _coco_splits(spec, keys, path)
    return _yolo_splits(spec, keys, path)


def from_darknet(path: Path) -> Layout:
    """Its `key = value` lines say what a data YAML does."""
    pairs = [line.partition("=") for line in read_lines(path) if not line.lstrip().startswith(("#", ";"))]
    spec = {key.strip(): value.strip() for key, equals, value in pairs if equals}
    spec["nc"] = spec.pop("classes", "") or None  # type: ignore[assignment]
    return _yolo_splits(spec, _split_keys(spec, path), path)


def _split_keys(spec: dict[Any, Any], path: Path) -> dict[str, str]:
    """The key that gives each split."""
    keys: dict[str, str] = {}
    for key, value in spec.items():
        name = ALIASES.get(str(key).lower())
        if name is None or name == "trainval" or not value:
            continue
        if name in keys and value != spec[keys[name]]:
            raise UserError(f"{path} has both '{keys[name]}' and '{key}'. Keep one.")
        keys.setdefault(name, key)
    return keys


def _coco_splits(spec: dict[Any, Any], keys: dict[str, str], path: Path) -> Layout:
    others = {key: value for key, value in spec.items() if key not in keys.values()}
    box_format = parse(_DataFile, others, str(path)).box_format
    layout = Layout()
    for name, key in keys.items():
        written = {"annotations": spec[key]} if isinstance(spec[key], str) else spec[key]
        entry = parse(_SplitEntry, written, f"{path}: '{key}'")
        annotations = _place(entry.annotations, key, path)
        images = _place(entry.images, key, path) if entry.images else None
        try:
            existing(annotations, "The annotation file")
            layout.sources[name] = CocoSource(annotations, images, entry.box_format or box_format)
        except UserError as error:
            layout.sources[name] = AbsentSource(str(error))
    return layout


def _yolo_splits(spec: dict[Any, Any], keys: dict[str, str], path: Path) -> Layout:
    categories = names_in_spec(spec, path) or names_in_files(files_in([path.parent]))
    kpt_shape = parse_kpt_shape(spec.get("kpt_shape"), path)
    if not categories and not keys:
        raise UserError(f"{path} names no split. Add `train: {{annotations: FILE, images: FOLDER}}`.")
    if not categories:
        key = next(iter(keys.values()))
        raise UserError(
            f"{path}: write `{key}: {{annotations: FILE, images: FOLDER}}`, or add 'names' for .txt labels."
        )
    if keys:
        layout, entries = Layout(), {}
        for name, key in keys.items():
            written = spec[key] if isinstance(spec[key], list) else [spec[key]]
            entries[name] = [_place(entry, key, path, spec.get("path")) for entry in written]
        add_yolo_splits(layout, path, entries, categories, kpt_shape)
    elif found := from_label_files(path.parent, categories, kpt_shape):
        layout = found
    else:
        raise UserError(f"{path} names no split, and no labels lie beside it. Add `train: images/train`.")
    # `download` is among these: it holds code, which is never run.
    repeats = [key for key in spec if ALIASES.get(str(key).lower()) in keys]
    unused = [key for key, value in spec.items() if key not in (*_YOLO_KEYS, *repeats) and value is not None]
    advice = "Those that are: path, train, val, test, names, nc and kpt_shape."
    layout.findings().add("unused_key", f"keys of {path.name} that are not used", unused, advice=advice)
    return layout


def _place(written: object, key: str, path: Path, root: object = None) -> Path:
    entry, base = clean_text(written), clean_text(root or ".")
    if entry is None or base is None:
        raise UserError(f"{path}: '{key}' and 'path' must be paths, as in `{key}: images/{key}`.")
    return relocate(entry, path.parent, base)
