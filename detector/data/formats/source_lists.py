"""A data YAML that lists several sources: under `sources`, or in the lists of its splits."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from detector.config.yaml_files import read_yaml
from detector.data.formats import data_files
from detector.data.formats.backgrounds import open_backgrounds
from detector.data.formats.class_names import YAML_NAMES, YAML_SUFFIXES, names_in_spec
from detector.data.formats.coco import is_coco
from detector.data.formats.data_files import Spec
from detector.data.formats.image_lists import has_label_file
from detector.data.formats.readers import find_splits
from detector.data.formats.sources import AbsentSplitError, ItemSource, Layout, Source
from detector.data.formats.stray_labels import find_labels
from detector.data.formats.walk import is_image
from detector.data.formats.yolo_labels import YoloSource
from detector.data.records import Problem
from detector.errors import UserError
from detector.ops.categories import Category

_SOURCE_SUFFIXES = (".zip", ".json", ".data", *YAML_SUFFIXES)
_SAMPLED_IMAGES = 200


class Entry(NamedTuple):
    path: Path
    split: str | None  # that it is listed under
    layout: Layout | None  # where the YAML describes it. Any other entry describes itself.


@dataclass(frozen=True)
class SourceList:
    entries: list[Entry]
    rename: dict[str, str]
    names: list[str]  # the classes that the YAML names
    problems: list[Problem]


def read_source_list(path: Path) -> SourceList | None:
    """None for anything else. Ultralytics' lists of YOLO folders share the YAML's class numbers, and are one source."""
    file = next((path / name for name in YAML_NAMES if (path / name).is_file()), None) if path.is_dir() else path
    if file is None or file.suffix.lower() not in YAML_SUFFIXES:
        return None
    try:
        spec = read_yaml(file)
    except UserError:  # its reader says what is wrong, or passes it over
        return None
    entries = _under_sources(spec, file) if "sources" in spec else _under_splits(spec, file)
    if not entries:
        return None
    findings = Layout().findings()
    data_files.report_unused_keys(spec, file, findings, also_known=("sources", "box_format"))
    names = [category.name for category in names_in_spec(spec, file)]
    return SourceList(entries, rename=data_files.rename_in(spec, file), names=names, problems=findings.problems)


def _under_sources(spec: Spec, file: Path) -> list[Entry]:
    if keys := data_files.split_keys(spec, file):
        raise UserError(f"{file} has both 'sources' and '{min(keys.values())}'. Keep one.")
    if not isinstance(spec["sources"], list) or not spec["sources"]:
        raise UserError(f"{file}: 'sources' must list paths, as in `sources: [week1, week2.zip]`.")
    return [Entry(_place(written, "sources", spec, file), None, None) for written in spec["sources"]]


def _under_splits(spec: Spec, file: Path) -> list[Entry]:
    keys = data_files.split_keys(spec, file)
    if not any(isinstance(spec[key], list) or str(spec[key]).lower().endswith(".zip") for key in keys.values()):
        return []
    try:
        categories = data_files.categories_in(spec, file)
    except AbsentSplitError:  # the YAML may be stale, which its reader decides
        return []
    listed = []
    for split, key in keys.items():
        for written in spec[key] if isinstance(spec[key], list) else [spec[key]]:
            place = _place(written.get("annotations") if isinstance(written, dict) else written, key, spec, file)
            is_own_source = isinstance(written, dict) or _describes_itself(place, categories, file)
            listed.append((split, written, place, is_own_source))
    if not any(is_own_source for *_, is_own_source in listed):
        return []

    shared = {key: spec[key] for key in ("path", "names", "nc", "kpt_shape") if key in spec}
    entries = []
    for split, written, place, is_own_source in listed:
        layout = None
        if isinstance(written, dict) or place.suffix.lower() == ".json":
            coco = written if isinstance(written, dict) else str(place.absolute())
            layout = data_files.described({split: coco, "box_format": spec.get("box_format")}, file)
        elif not is_own_source:
            layout = _as_backgrounds(place, file) or data_files.described(shared | {split: written}, file)
        entries.append(Entry(place, split, layout))
    return entries


def _place(written: object, key: str, spec: Spec, file: Path) -> Path:
    return data_files.place_of_entry(written, key, file, spec.get("path"))


def _describes_itself(place: Path, categories: list[Category], file: Path) -> bool:
    """Whether it has labels and classes of its own, and so needs nothing from the YAML `file` and its `categories`."""
    if not os.path.isdir(place):
        return place.suffix.lower() in _SOURCE_SUFFIXES
    with suppress(UserError):
        own_yamls = [place / name for name in YAML_NAMES if (place / name).is_file()]
        if any(data_files.categories_in(read_yaml(own), own) != categories for own in own_yamls):
            return True
        if categories and _has_yolo_labels(place):
            return False
        layout = find_splits(place)
        return not layout.is_absent() and all(_is_whole(one, layout, file) for one in layout.sources.values())
    return False


def _is_whole(split: Source, layout: Layout, file: Path) -> bool:
    """Whether it names its classes, and none of its labels lies elsewhere."""
    if not isinstance(split, ItemSource):
        return all(map(is_coco, split.label_files()))
    if isinstance(split, YoloSource) and not split.categories:
        return False
    unlabelled = [item.image for item in split.items if item.labels is None]
    return not unlabelled or not any(find_labels(unlabelled, replace(split, origin=file), layout))


def _has_yolo_labels(folder: Path) -> bool:
    files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return any(map(has_label_file, islice(filter(is_image, files), _SAMPLED_IMAGES)))


def _as_backgrounds(place: Path, file: Path) -> Layout | None:
    with suppress(UserError):
        if os.path.isdir(place) and not _has_yolo_labels(place):
            return open_backgrounds(place, listed_by=file)
    return None
