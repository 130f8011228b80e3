"""Find a data set's splits, from a folder, a data YAML or one annotation file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.config.schema import Schema, parse
from detector.config.yaml_files import read_yaml
from detector.data.demo import demo_folder
from detector.data.readers import yolo
from detector.data.readers.box_formats import BoxFormat
from detector.errors import UserError, some
from detector.ops.categories import Category
from detector.runtime.files import existing

_ALIASES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
# The first pattern that matches decides: Roboflow, COCO and CVAT, Label Studio, FiftyOne, then anything alike.
_PATTERNS = (
    ("_annotations.coco.json", "*/_annotations.coco.json"),
    ("annotations/instances*.json", "*/annotations/instances*.json"),
    ("result.json", "*/result.json"),
    ("labels.json", "*/labels.json"),
    ("data.yaml", "data.yml", "dataset.yaml"),
    ("annotations/*.json",),
    ("*.json",),
    ("*/*.json",),
    ("*.yaml", "*.yml"),
)


@dataclass(frozen=True)
class CocoSource:
    annotations: Path
    images: Path | None = None  # None: look in the usual places
    box_format: str | None = None  # None: COCO's, unless the numbers say otherwise


@dataclass(frozen=True)
class TextSource:
    file: Path
    spec: dict[Any, Any]
    key: str
    categories: list[Category]


Source = CocoSource | TextSource


class _SplitEntry(Schema):
    annotations: str
    images: str | None = None
    box_format: BoxFormat | None = None


class _DataFile(Schema):
    train: dict[str, Any] | None = None
    val: dict[str, Any] | None = None
    valid: dict[str, Any] | None = None
    test: dict[str, Any] | None = None
    box_format: BoxFormat | None = None


def split_name(text: str) -> str:
    """`valid`, `val2017` and `instances_Validation` all name the split `val`."""
    named = {_ALIASES[word] for word in re.findall(r"[a-z]+", text.lower()) if word in _ALIASES}
    return named.pop() if len(named) == 1 else text


def find_splits(data: str | Path) -> tuple[Path, dict[str, Source]]:
    """The data set's path, and its splits with `train` first."""
    path = demo_folder() if str(data) == "demo" else existing(data, "The data set")
    splits = _from_folder(path) if path.is_dir() else _from_file(path)
    return path, dict(sorted(splits.items(), key=lambda item: (item[0] != "train", item[0] != "val", item[0])))


def _from_file(path: Path) -> dict[str, Source]:
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path)
    return {_name_of(path): CocoSource(path)}


def _name_of(file: Path) -> str:
    folder = file.absolute().parent
    folder = folder.parent if folder.name == "annotations" else folder
    # A folder counts only by its whole name: `my_test_project` says nothing of a split.
    names = split_name(file.stem), _ALIASES.get(folder.name.lower().rstrip("0123456789"), "")
    return next((name for name in names if name in _ALIASES), "all")


def _from_folder(folder: Path) -> dict[str, Source]:
    own = folder / "data.yaml"
    if own.is_file() and any(isinstance(read_yaml(own).get(key), dict) for key in ("train", "val")):
        return _from_yaml(own)  # ours, and it may state a box format, so it comes before any guess
    for patterns in _PATTERNS:
        files = sorted(f for pattern in patterns for f in folder.glob(pattern) if not f.name.startswith("."))
        if len(files) == 1:
            return _from_file(files[0])
        if files:
            splits: dict[str, Source] = {_name_of(file): CocoSource(file) for file in files}
            if len(splits) < len(files) or "all" in splits or files[0].suffix != ".json":
                raise UserError(
                    f"{folder} holds {some([file.relative_to(folder) for file in files], 6)}, and their names do not "
                    "tell which split each is. Pass one of them as --data, or name the splits in a data YAML: "
                    "`train: {annotations: FILE, images: FOLDER}`, and the same for `val`."
                )
            return splits
    raise UserError(
        f"{folder} holds no annotations. Expected annotations/instances_*.json, train/_annotations.coco.json, "
        "result.json, labels.json or data.yaml. Pass the annotation file or a data YAML as --data."
    )


def _from_yaml(path: Path) -> dict[str, Source]:
    spec = read_yaml(path)
    keys = [key for key in ("train", "val", "valid", "test") if spec.get(key)]
    if "val" in keys and "valid" in keys:
        raise UserError(f"{path} has both 'val' and 'valid'. Keep one.")
    splits: dict[str, Source] = {}
    if "names" in spec or "nc" in spec:  # Ultralytics' own keys, such as `download`, are ignored and never run
        names = yolo.read_names(spec, path)
        splits = {split_name(key): TextSource(path, spec, key, names) for key in keys}
    else:
        for key in keys:
            if not isinstance(spec[key], dict):
                raise UserError(
                    f"{path}: write `{key}: {{annotations: FILE, images: FOLDER}}`, or add 'names' for .txt labels."
                )
        file = parse(_DataFile, spec, str(path))
        for key in keys:
            entry = parse(_SplitEntry, spec[key], f"{path}: '{key}'")
            annotations, images = (
                path.parent / Path(name.replace("\\", "/")).expanduser() if name else None
                for name in (entry.annotations or ".", entry.images)
            )
            splits[split_name(key)] = CocoSource(annotations or path, images, entry.box_format or file.box_format)
    if not splits:
        raise UserError(f"{path} names no split. Add `train: {{annotations: FILE, images: FOLDER}}`.")
    return splits
