"""YOLO splits that are given as folders of images, or as text files that list them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from detector.data.formats.folders import missing_image, without_images
from detector.data.formats.keypoints import KeypointShape
from detector.data.formats.pairing import place_of
from detector.data.formats.paths import Finder, endings, parts_of
from detector.data.formats.sources import WHOLE, AbsentSource, AbsentSplitError, Item, Layout
from detector.data.formats.text import head, read_lines
from detector.data.formats.walk import files_in, is_image, report_orphans, report_unused_images, walk
from detector.data.formats.yolo_labels import YoloSource, count_boxes, is_label_file
from detector.data.records import Findings
from detector.errors import UserError
from detector.ops.categories import Category
from detector.runtime.files import existing

_IMAGE_FOLDERS = ("images", "jpegimages")  # Darknet takes either


class _Contents(NamedTuple):
    images: list[Path]
    nearby: list[Path]  # all the files that lie among the images and their labels


def is_image_list(file: Path) -> bool:
    if file.suffix.lower() != ".txt" or not re.search(rb"\.[A-Za-z]\w+\s*([\r\n]|\Z)", head(file)):
        return False
    first_line = next(filter(None, map(str.strip, read_lines(file))), "")
    return is_image(Path(first_line))


def listed_splits(
    origin: Path,
    places: Mapping[str, Sequence[Path]],
    categories: list[Category],
    kpt_shape: KeypointShape | None = None,
    supplied: Sequence[Path] = (),
) -> Layout:
    """`places` has each split's folders and lists. `supplied` are further files to report if no split has them."""
    layout = Layout()
    finder = Finder()
    nearby: dict[str, Sequence[Path]] = {}
    all_items: list[Item] = []
    for name, split_places in places.items():
        try:
            images, nearby[name] = _split_contents(split_places, origin, layout.findings(name), finder)
        except AbsentSplitError as error:
            layout.sources[name] = AbsentSource(str(error))
            continue
        items = _with_label_files(images, finder)
        all_items += items
        layout.sources[name] = YoloSource(origin=origin, items=items, categories=categories, kpt_shape=kpt_shape)

    # Splits may share their folders, so what is left over is known only now.
    used = {os.path.abspath(file) for item in all_items for file in item if file}
    unlabelled = {(place_of(item.image), item.image.stem) for item in all_items if not item.labels}  # see stray_labels
    nearby[WHOLE] = supplied
    for name, files in nearby.items():
        unused = sorted(set(map(os.path.abspath, files)) - used)
        used.update(unused)
        leftovers = list(map(Path, unused))
        report_unused_images(leftovers, layout.findings(name))
        orphans = [file for file in filter(is_label_file, leftovers) if (place_of(file), file.stem) not in unlabelled]
        report_orphans(orphans, count_boxes, layout.findings(name))
        if name in places and not any(map(os.path.isfile, places[name])):  # a list may name a part of the labels
            lost = without_images(orphans, all_items, filter(is_image, leftovers))
            layout.lost_images[name] = [f"the image of {file}" for file in lost]
    return layout


def usual_label_file(image: Path) -> Path:
    return _label_folders(image.parent)[0] / f"{image.stem}.txt"


def has_label_file(image: Path) -> bool:
    return _label_file(image, _label_folders(image.parent), Finder()) is not None


def _split_contents(places: Sequence[Path], origin: Path, findings: Findings, finder: Finder) -> _Contents:
    images: list[Path] = []
    nearby: list[Path] = []
    for place in places:
        contents = _list_contents(place, origin, finder) if os.path.isfile(place) else _folder_contents(place, findings)
        if not contents.images:
            try:
                existing(place, f"{origin}: '{findings.split}'")
            except UserError as error:
                raise AbsentSplitError(str(error)) from None
        images += contents.images
        nearby += contents.nearby
    return _Contents(images, nearby)


def _folder_contents(folder: Path, findings: Findings) -> _Contents:
    files = walk(folder, findings) if os.path.isdir(folder) else []
    label_files = _labels_under(folder)
    images = list(filter(is_image, files))
    if not images:  # they are reported as missing when they are needed
        label_folder = _label_folders(folder)[0]
        for file in filter(is_label_file, label_files or files):
            images.append(folder / missing_image(file).relative_to(label_folder if label_files else folder))
    return _Contents(images, files + label_files)


def _list_contents(file: Path, origin: Path, finder: Finder) -> _Contents:
    images = _read_list(file, origin.parent, finder)
    nearby = []
    for folder in {image.parent for image in images}:
        nearby += files_in([folder]) + _labels_under(folder)
    return _Contents(images, nearby)


def _labels_under(image_folder: Path) -> list[Path]:
    label_folder = _label_folders(image_folder)[0]
    if label_folder == image_folder or not os.path.isdir(label_folder):
        return []
    return walk(label_folder, Findings(WHOLE))


def _read_list(file: Path, root: Path, finder: Finder) -> list[Path]:
    """All the lines of one folder move together, so that a missing image is not replaced by a namesake."""
    lines = [line.strip().replace("\\", "/") for line in read_lines(file) if line.strip()]
    if any("\0" in line for line in lines):
        raise UserError(f"{file} is not a list of images. Write one path a line.")
    names_by_folder = defaultdict(list)
    for folder, name in map(os.path.split, lines):
        names_by_folder[folder].append(name)

    def has_images(folder: Path, names: list[str]) -> bool:
        return os.path.isdir(folder) and any(os.path.isfile(finder.find(folder, [name])) for name in names)

    def has_labels(folder: Path, names: list[str]) -> bool:
        label_folders = list(filter(os.path.isdir, _label_folders(folder)))
        return any(_label_file(Path(name), label_folders, finder) for name in names)

    def find_homes(contains: Callable[[Path, list[str]], bool]) -> dict[str, Path]:
        homes = {}
        for written, names in names_by_folder.items():
            candidates = _possible_homes(written, file, root, finder)
            if home := next((folder for folder in candidates if contains(folder, names)), None):
                homes[written] = home
        return homes

    homes = find_homes(has_images) or find_homes(has_labels)
    images = []
    for folder, name in map(os.path.split, lines):
        home = homes.get(folder) or file.parent / folder
        images.append(Path(finder.find(home, [name])))
    if len(set(images)) < len({os.path.abspath(file.parent / line) for line in lines}):
        raise UserError(f"{file}: different paths lead to one image. Restore the images' own folders.")
    return images


def _possible_homes(written: str, file: Path, root: Path, finder: Finder) -> list[Path]:
    """The folders that may now contain the images which a list puts in the folder `written`."""
    bases = [file.parent, root, Path(os.path.abspath(file)).parent.parent]
    homes = [file.parent / written]
    homes += [Path(finder.find(base, ending)) for ending in endings(parts_of(written)) for base in bases]
    homes.append(Path(written))
    if not parts_of(written):
        homes += [base / folder for base in bases[:2] for folder in (f"images/{file.stem}", "images", file.stem)]
    return homes


def _with_label_files(images: list[Path], finder: Finder) -> list[Item]:
    label_folders = {folder: _label_folders(folder) for folder in {image.parent for image in images}}
    return [Item(image, _label_file(image, label_folders[image.parent], finder)) for image in images]


def _label_folders(folder: Path) -> list[Path]:
    """Where labels are looked for: under `labels` in place of the last `images`, and then beside the images."""
    parts = folder.absolute().parts
    image_positions = [position for position, part in enumerate(parts) if part.lower() in _IMAGE_FOLDERS]
    if not image_positions:
        return [folder]
    before = parts[: image_positions[-1]]
    after = parts[image_positions[-1] + 1 :]
    return [Path(Finder().find(Path(*before), ["labels", *after])), folder]


def _label_file(image: Path, folders: list[Path], finder: Finder) -> Path | None:
    files = (finder.find(folder, [f"{image.stem}.txt"]) for folder in folders)
    return next((Path(file) for file in files if os.path.isfile(file)), None)
