"""Files that describe a data set: our data YAML, Ultralytics', and Darknet's .data."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from detector.config.schema import Schema, parse
from detector.config.settings import DataFlags
from detector.config.yaml_files import read_yaml
from detector.data.formats import yolo
from detector.data.formats.box_formats import BoxFormat
from detector.data.formats.class_names import YAML_NAMES, YAML_SUFFIXES, names_in_files, names_in_spec
from detector.data.formats.coco import CocoSource
from detector.data.formats.image_lists import listed_splits
from detector.data.formats.keypoints import KeypointShape, parse_kpt_shape
from detector.data.formats.paths import relocate
from detector.data.formats.sources import AbsentSource, AbsentSplitError, Folder, Layout, SetReader, unclear_splits
from detector.data.formats.split_names import ALIASES
from detector.data.formats.text import clean_text, contains, misspelling, read_lines
from detector.data.formats.walk import files_in, walk
from detector.data.formats.yolo_labels import is_label_file
from detector.data.records import Findings
from detector.errors import UserError
from detector.ops.categories import Category
from detector.runtime.files import existing

Spec = dict[Any, Any]

_YOLO_KEYS = ("path", "names", "nc", "kpt_shape", "rename")
_TOOLS_KEYS = ("roboflow", "flip_idx", "backup", "eval")  # exports have them, and they say nothing about boxes
# A training run's settings have `val: true`.
_YAML_KEY = rb'(?m)(^|")(train|val|valid|validation|test|names|nc)"?\s*:(?![ \t]*(?i:true|false)\b)'


class _SplitEntry(Schema):
    annotations: str
    images: str | None = None
    box_format: BoxFormat | None = None


class _DataFile(Schema):
    train: Any = None
    val: Any = None
    test: Any = None
    rename: Any = None
    box_format: BoxFormat | None = None


def _is_coco_yaml(file: Path) -> bool:
    if file.name.lower() != "data.yaml":
        return False
    spec = read_yaml(file)
    return any(isinstance(spec.get(key), dict) for key in ("train", "val"))


def _is_data_yaml(file: Path) -> bool:
    return file.name.lower() in YAML_NAMES or (file.suffix.lower() in YAML_SUFFIXES and contains(file, _YAML_KEY))


def _is_darknet(file: Path) -> bool:
    return file.suffix.lower() == ".data" and contains(file, rb"(?m)^\s*(train|valid)\s*=")


def _read_darknet(path: Path) -> Spec:
    """Its `key = value` lines say what a data YAML does."""
    spec: Spec = {}
    for line in read_lines(path):
        key, equals, value = line.partition("=")
        if equals and not line.lstrip().startswith(("#", ";")):
            spec[key.strip()] = value.strip()
    spec["nc"] = spec.pop("classes", "") or None
    return spec


def _open(data: Path, files: list[Path], read_spec: Callable[[Path], Spec]) -> Layout:
    if len(files) > 1:
        return _only_current(data, files, read_spec)
    spec = read_spec(files[0])
    layout = described(spec, files[0])
    if data.is_dir() and layout.is_absent() and not _names_coco_files(spec, files[0]):
        return _without_its_paths(spec, files[0], data, layout)
    return layout


def _only_current(folder: Path, files: list[Path], read_spec: Callable[[Path], Spec]) -> Layout:
    """Of several files, the one that leads to images."""
    layouts = []
    for file in files:
        with suppress(UserError):
            layouts.append(described(read_spec(file), file))
    current = [layout for layout in layouts if not layout.is_absent()]
    if len(current) == 1:
        return current[0]
    refusal = UserError if current else AbsentSplitError
    raise refusal(unclear_splits(folder, files))


def _without_its_paths(spec: Spec, path: Path, folder: Path, as_described: Layout) -> Layout:
    """A file whose paths lead nowhere may still be all that names the classes of the labels in its folder."""
    kpt_shape = parse_kpt_shape(spec.get("kpt_shape"), path)
    layout = _labels_under(folder, lambda files: names_in_files(files) or names_in_spec(spec, path), kpt_shape)
    if layout is None or (layout.is_absent() and as_described.label_files()):
        return as_described
    layout.report_stale([path])
    layout.rename = as_described.rename
    return layout


def described(spec: Spec, path: Path) -> Layout:
    layout = _coco_splits(spec, path) if _names_coco_files(spec, path) else _yolo_splits(spec, path)
    layout.described_by.append(path)
    layout.rename = rename_in(spec, path)
    return layout


def rename_in(spec: Spec, path: Path) -> dict[str, str]:
    """Written as `rename: {OLD: NEW}`, or as the flag takes it."""
    return parse(DataFlags, {"rename": spec.get("rename")}, str(path)).class_mapping.rename


def split_keys(spec: Spec, path: Path) -> dict[str, str]:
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


def _names_coco_files(spec: Spec, path: Path) -> bool:
    entries = [spec[key] for key in split_keys(spec, path).values()]
    return any(isinstance(entry, dict) or str(entry).lower().endswith(".json") for entry in entries)


def _coco_splits(spec: Spec, path: Path) -> Layout:
    keys = split_keys(spec, path)
    other_entries = {key: value for key, value in spec.items() if key not in keys.values()}
    box_format = parse(_DataFile, other_entries, str(path)).box_format
    layout = Layout()
    for name, key in keys.items():
        written = {"annotations": spec[key]} if isinstance(spec[key], str) else spec[key]
        entry = parse(_SplitEntry, written, f"{path}: '{key}'")
        annotations = place_of_entry(entry.annotations, key, path)
        images = place_of_entry(entry.images, key, path) if entry.images else None
        try:
            existing(annotations, "The annotation file")
        except UserError as error:
            layout.sources[name] = AbsentSource(str(error))
        else:
            layout.sources[name] = CocoSource(annotations, images=images, box_format=entry.box_format or box_format)
    return layout


def categories_in(spec: Spec, path: Path) -> list[Category]:
    return names_in_spec(spec, path) or names_in_files(files_in([path.parent]))


def _yolo_splits(spec: Spec, path: Path) -> Layout:
    keys = split_keys(spec, path)
    categories = categories_in(spec, path)
    kpt_shape = parse_kpt_shape(spec.get("kpt_shape"), path)
    if not categories and not keys:
        raise UserError(f"{path} names no split. Add `train: {{annotations: FILE, images: FOLDER}}`.")

    if keys:
        places = {}
        for name, key in keys.items():
            entries = spec[key] if isinstance(spec[key], list) else [spec[key]]
            places[name] = [place_of_entry(entry, key, path, spec.get("path")) for entry in entries]
        layout = listed_splits(path, places, categories, kpt_shape)
    elif beside := _labels_under(path.parent, lambda _: categories, kpt_shape):
        layout = beside
    else:
        raise AbsentSplitError(f"{path} names no split, and no labels lie beside it. Add `train: images/train`.")
    if not categories:
        refusal = AbsentSplitError if layout.is_absent() else UserError
        key = next(iter(keys.values()))
        fix = f"write `{key}: {{annotations: FILE, images: FOLDER}}`, or add 'names' for .txt labels."
        raise refusal(f"{path}: {fix}{misspelling('names', spec)}")
    report_unused_keys(spec, path, layout.findings())
    return layout


def report_unused_keys(spec: Spec, path: Path, findings: Findings, also_known: tuple[str, ...] = ()) -> None:
    """`download` is among these: it contains code, which is never run."""
    keys = split_keys(spec, path)
    keys_of_splits = [key for key in spec if ALIASES.get(str(key).lower()) in keys]
    known_keys = (*_YOLO_KEYS, *_TOOLS_KEYS, *keys_of_splits, *also_known)
    unused = [key for key, value in spec.items() if key not in known_keys and value is not None]
    if "train" not in keys and (fix := misspelling("train", unused)):  # or the validation split would be trained on
        raise UserError(f"{path} has no 'train'.{fix}")
    advice = "Those that are: path, train, val, test, names, nc, kpt_shape, rename and sources."
    findings.add("unused_key", f"keys of {path.name} that are not used", unused, advice=advice)


def _labels_under(
    root: Path, choose_names: Callable[[list[Path]], list[Category]], kpt_shape: KeypointShape | None
) -> Layout | None:
    """The YOLO labels in a folder. `choose_names` is given all its files."""
    findings = Layout().findings()
    files = walk(root, findings)
    label_files = list(filter(is_label_file, files))
    if not label_files:
        return None
    layout = yolo.open_folder(Folder(root=root, files=files, label_files=label_files), choose_names(files), kpt_shape)
    return replace(layout, problems=findings.problems + layout.problems)


def place_of_entry(written: object, key: str, path: Path, root: object = None) -> Path:
    entry = clean_text(written)
    base = clean_text(root or ".")
    if entry is None or base is None:
        raise UserError(f"{path}: '{key}' and 'path' must be paths, as in `{key}: images/{key}`.")
    return relocate(entry, path.parent, base)


COCO_YAML_READER = SetReader(
    recognises=_is_coco_yaml,
    open=partial(_open, read_spec=read_yaml),
    suffixes=YAML_SUFFIXES,
    usual_names=(("data.yaml",),),
)
YAML_READER = SetReader(
    recognises=_is_data_yaml,
    open=partial(_open, read_spec=read_yaml),
    usual_names=(YAML_NAMES,),
    other_names=(("*.yaml", "*.yml"),),
)
DARKNET_READER = SetReader(
    recognises=_is_darknet,
    open=partial(_open, read_spec=_read_darknet),
    suffixes=(".data",),
    other_names=(("*.data", "*/*.data"),),
)
