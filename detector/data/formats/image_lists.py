"""YOLO splits that are given as folders of images, or as text files that list them."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from detector.data.formats import yolo
from detector.data.formats.leftovers import report_orphans, report_unused_images
from detector.data.formats.paths import Finder, parts_of, tails
from detector.data.formats.sources import WHOLE, AbsentSource, AbsentSplitError, Item, Layout, YoloSource
from detector.data.formats.text import head, read_lines
from detector.data.formats.walk import files_in, is_image, walk
from detector.data.records import Findings
from detector.errors import UserError
from detector.ops.categories import Category
from detector.runtime.files import existing

_IMAGE_FOLDERS = "images", "jpegimages"  # Darknet takes either


def is_image_list(file: Path) -> bool:
    first_line = head(file).strip().partition("\n")[0].strip()
    return file.suffix.lower() == ".txt" and is_image(Path(first_line))


def add_yolo_splits(
    layout: Layout,
    origin: Path,
    entries: Mapping[str, Sequence[Path]],
    categories: list[Category],
    kpt_shape: tuple[int, int] | None = None,
    supplied: Sequence[Path] = (),
) -> None:
    """`entries` has each split's folders and lists. `supplied` are further files to report if no split has them."""
    finder = Finder()
    nearby: dict[str, list[Path]] = {}
    used: set[str] = set()
    for name, places in entries.items():
        try:
            images, nearby[name] = _split_files(places, origin, layout.findings(name), finder)
        except AbsentSplitError as error:
            layout.sources[name] = AbsentSource(str(error))
            continue
        label_folders = {folder: _label_folders(folder) for folder in {image.parent for image in images}}
        items = [Item(image, _label_file(image, label_folders[image.parent], finder)) for image in images]
        used.update(os.path.abspath(file) for item in items for file in item if file)
        layout.sources[name] = YoloSource(origin, items, categories, kpt_shape)
        if items and not any(item.labels for item in items):
            expected = label_folders[images[0].parent][0] / f"{images[0].stem}.txt"
            layout.sources[name] = AbsentSource(f"{origin}: no image of '{name}' has labels. Expected {expected}.")

    # Splits may share their folders, so what is left over is known only now.
    for name, files in (*nearby.items(), (WHOLE, list(supplied))):
        unused = [Path(file) for file in sorted(set(map(os.path.abspath, files)) - used)]
        used.update(map(str, unused))
        report_unused_images(unused, layout.findings(name))
        report_orphans(list(filter(yolo.is_label_file, unused)), yolo.count_boxes, layout.findings(name))


def _split_files(
    places: Sequence[Path], origin: Path, findings: Findings, finder: Finder
) -> tuple[list[Path], list[Path]]:
    """A split's images, and all the files that lie among them and their labels."""
    images: list[Path] = []
    nearby: list[Path] = []
    for place in places:
        try:
            existing(place, f"{origin}: '{findings.split}'")
        except UserError as error:
            raise AbsentSplitError(str(error)) from None
        if place.is_dir():
            files = walk(place, findings)
            images += filter(is_image, files)
            nearby += files + _labels_under(place)
        else:
            listed = _read_list(place, origin.parent, finder)
            images += listed
            for folder in {image.parent for image in listed}:
                nearby += files_in([folder]) + _labels_under(folder)
    return images, nearby


def _labels_under(images: Path) -> list[Path]:
    return [file for own in _label_folders(images)[:-1] if own.is_dir() for file in walk(own, Findings(WHOLE))]


def _read_list(file: Path, root: Path, finder: Finder) -> list[Path]:
    """All the lines of one folder move together, so that a missing image is not replaced by a namesake."""
    lines = [line.strip().replace("\\", "/") for line in read_lines(file) if line.strip()]
    if any("\0" in line for line in lines):
        raise UserError(f"{file} is not a list of images. Write one path a line.")
    names_by_folder = defaultdict(list)
    for folder, name in map(os.path.split, lines):
        names_by_folder[folder].append(name)
    homes = {folder: _home(folder, names, file, root, finder) for folder, names in names_by_folder.items()}
    images = [Path(finder.find(homes[folder], [name])) for folder, name in map(os.path.split, lines)]
    if len(set(images)) < len({os.path.abspath(file.parent / line) for line in lines}):
        raise UserError(f"{file}: different paths lead to one image. Restore the images' own folders.")
    return images


def _home(written: str, names: list[str], file: Path, root: Path, finder: Finder) -> Path:
    """The folder that now holds the images which a list puts in the folder `written`."""
    as_written = file.parent / written
    bases = file.parent, root, Path(os.path.abspath(file)).parent.parent
    moved = [Path(finder.find(base, tail)) for tail in tails(parts_of(written)) for base in bases]
    usual = [base / folder for base in bases[:2] for folder in (f"images/{file.stem}", "images", file.stem)]
    for folder in (as_written, *moved, Path(written), *(usual if not parts_of(written) else ())):
        if os.path.isdir(folder) and any(os.path.isfile(finder.find(folder, [name])) for name in names):
            return folder
    return as_written


def _label_folders(folder: Path) -> list[Path]:
    """Where labels are looked for: under `labels` in place of the last `images`, and then beside the images."""
    parts = folder.absolute().parts
    holds_images = [position for position, part in enumerate(parts) if part.lower() in _IMAGE_FOLDERS]
    if not holds_images:
        return [folder]
    before, after = parts[: holds_images[-1]], parts[holds_images[-1] + 1 :]
    return [Path(Finder().find(Path(*before), ["labels", *after])), folder]


def _label_file(image: Path, folders: list[Path], finder: Finder) -> Path | None:
    files = (finder.find(folder, [f"{image.stem}.txt"]) for folder in folders)
    return next((Path(file) for file in files if os.path.isfile(file)), None)
