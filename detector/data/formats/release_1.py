"""Find and read YOLO labels as release 0.1 did, faults included, so that its runs resume on the same data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detector.config.yaml_files import read_yaml
from detector.data.formats.class_names import names_in_spec
from detector.data.formats.keypoints import NO_KEYPOINTS
from detector.data.formats.layouts import describing_files, find_splits
from detector.data.formats.sources import Item, Layout, YoloSource
from detector.data.formats.split_names import split_name
from detector.data.formats.text import read_lines
from detector.data.records import Split, texts
from detector.media.images import probe_image
from detector.runtime.files import existing

_SUFFIXES = ".avif", ".bmp", ".jfif", ".jpeg", ".jpg", ".mpo", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"
_FORMATS = "JPEG", "MPO", "PNG", "BMP", "TIFF", "WEBP", "PPM", "AVIF"


def find_released_splits(data: str | Path) -> tuple[Path, Layout]:
    path = Path(data).expanduser()
    file = next(iter(describing_files(path)), path) if path.is_dir() else path
    spec = read_yaml(file) if file.suffix.lower() in (".yaml", ".yml") else {}
    if not spec.get("names"):  # COCO files are found as they were
        return find_splits(data)
    layout = Layout()
    for key in filter(spec.get, ("train", "val", "valid", "test")):
        if key != "test" or not layout.sources:
            items = [Item(image, _label_file(image)) for image in _images(spec, key, file)]
            layout.sources[split_name(key)] = YoloSource(file, items, names_in_spec(spec, file), NO_KEYPOINTS)
    return path, layout


def released_images(split: Split) -> Split:
    """Without the images that the release could not decode, and with no videos, as it held out single frames."""
    split = replace(split, images=replace(split.images, videos=texts([""] * len(split))))
    probes = [probe_image(file, decode=False) for file in split.images.files.tolist()]
    return split.subset(np.array([probe.format in _FORMATS and probe.mode != "F" for probe in probes], bool))


def _images(spec: dict[Any, Any], key: str, path: Path) -> list[Path]:
    root = str(spec.get("path") or ".").replace("\\", "/")
    roots = [path.parent / root, path.parent.parent / root, path.parent]
    files = []
    for written in spec[key] if isinstance(spec[key], list) else [spec[key]]:
        entry = str(written).replace("\\", "/")
        places = [base / name for name in (entry, entry.removeprefix("../")) for base in roots]
        place = existing(next(filter(Path.exists, places), places[0]), f"{path}: '{key}'")
        if place.is_dir():
            files += sorted(f for f in place.rglob("*") if f.suffix.lower() in _SUFFIXES and f.name[0] != ".")
        else:
            files += [place.parent / line.strip().replace("\\", "/") for line in read_lines(place) if line.strip()]
    return files


def _label_file(image: Path) -> Path | None:
    before, found, after = image.absolute().as_posix().rpartition("/images/")
    places = [Path(f"{before}/labels/{after}"), image] if found else [image]
    return next(filter(Path.is_file, (place.with_suffix(".txt") for place in places)), None)
