"""Find the splits of a folder that has one label file an image."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from detector.data.formats.pairing import pair
from detector.data.formats.paths import folded, parts_of
from detector.data.formats.sources import Folder, Item, Layout
from detector.data.formats.split_names import ALIASES, UNSPLIT, path_split, settle
from detector.data.formats.text import read_lines
from detector.data.formats.walk import is_image, report_orphans, report_unused_images

_OTHER_TASKS = ("action", "layout", "segmentation")  # of Pascal VOC, which have lists of their own


def split_folder(
    folder: Folder, stated_images: Mapping[Path, str], count_boxes: Callable[[Path], int], layout: Layout
) -> dict[str, list[Item]]:
    """`stated_images` has every label file, with the image that it names, if any. Leftovers go to `layout`."""
    findings = layout.findings()
    items = _items(folder, stated_images)
    other_files = [file for file in folder.files if file not in stated_images]
    listed = _by_image_sets(other_files, items, layout)
    by_split = listed or _by_folders(folder.root, items)
    names = settle(by_split)
    splits = {name: by_split[split] for split, name in names.items()}

    used: set[Path | None] = set()
    for split_items in splits.values():
        used.update(*split_items)
    image_folders = {item.image.parent for item in items}
    unused = [file for file in folder.files if file not in used]
    report_unused_images([file for file in unused if is_image(file) or file.parent in image_folders], findings)
    orphans = [file for file in stated_images if file not in used]
    report_orphans(orphans, count_boxes, findings)
    if not listed:  # or else the lists say which images there should be
        for file in without_images(orphans, items, filter(is_image, unused)):
            split = path_split(file.parent.relative_to(folder.root).parts)
            name = names.get(split, "train" if split == UNSPLIT else split)
            layout.lost_images[name].append(f"the image of {file}")
    return splits


def without_images(orphans: list[Path], items: Iterable[Item], unused_images: Iterable[Path]) -> list[Path]:
    """The label files whose image is gone. The others are for an image in no split, or are copies of a used file."""
    if not orphans:
        return []
    free_stems = {folded(image.stem) for image in unused_images}
    used_files = defaultdict(list)
    for item in items:
        if item.labels:
            used_files[item.labels.name].append(item.labels)
        else:
            free_stems.add(folded(item.image.stem))

    def is_copy(file: Path) -> bool:
        return any(filecmp.cmp(file, used, shallow=False) for used in used_files[file.name])

    return [file for file in orphans if folded(file.stem) not in free_stems and not is_copy(file)]


def missing_image(label_file: Path, stated_image: str = "") -> Path:
    """What to call a label file's image, when it is not there."""
    parts = parts_of(stated_image)
    return label_file.parent / (parts[-1] if parts and is_image(Path(parts[-1])) else f"{label_file.stem}.*")


def _items(folder: Folder, stated_images: Mapping[Path, str]) -> list[Item]:
    """An image with no label file is background only in a folder where others have one."""
    images = list(filter(is_image, folder.files))
    pairs = pair(folder.root, images, stated_images)
    if not pairs:
        return [Item(missing_image(file, image), file) for file, image in stated_images.items()]
    labelled_folders = {image.parent for image in pairs}
    return [Item(image, pairs.get(image)) for image in images if image.parent in labelled_folders]


def _by_folders(root: Path, items: Sequence[Item]) -> dict[str, list[Item]]:
    splits = defaultdict(list)
    for item in items:
        folders = item.image.parent.relative_to(root).parts
        if item.labels:
            folders += item.labels.parent.relative_to(root).parts
        splits[path_split(folders)].append(item)
    return splits


def _by_image_sets(files: Sequence[Path], items: Sequence[Item], layout: Layout) -> dict[str, list[Item]]:
    """Pascal VOC's lists of stems. Those of one class, such as `cat_train.txt`, are not splits."""
    by_stem = defaultdict(list)
    for item in items:
        by_stem[folded(item.image.stem)].append(item)
    splits: dict[str, list[Item]] = defaultdict(list)
    unknown_lines: dict[str, list[str]] = defaultdict(list)
    for file in files:
        split = ALIASES.get(file.stem.lower())
        if split is None or file.suffix.lower() != ".txt" or file.parent.name.lower() in _OTHER_TASKS:
            continue
        scope = _scope(file)
        for line in filter(None, map(str.strip, read_lines(file))):
            if matches := [item for item in _named(line, by_stem) if item.image.is_relative_to(scope)]:
                splits[split] += matches
            else:
                unknown_lines[split].append(f"{line} in {file.name}")
    names = settle([*splits, *unknown_lines])
    lines = [line for split in names for line in unknown_lines[split]]
    layout.findings().add("missing_image", "lines of a split's list that name no image, left out", lines)
    if splits:
        layout.lost_images.update({name: unknown_lines[split] for split, name in names.items()})
    return splits


def _scope(image_set: Path) -> Path:
    """The folder whose images a list names. VOC2007 and VOC2012 side by side each have their own lists."""
    for folder in image_set.parents[:2]:
        if folder.name.lower() == "imagesets":
            return folder.parent
    return image_set.parent


def _named(line: str, by_stem: Mapping[str, list[Item]]) -> list[Item]:
    """A line is a stem or a path, and PaddleDetection puts the label file's after it."""
    for written in (line, line.split()[0]):
        *folders, name = parts_of(written) or [""]
        if matches := by_stem.get(folded(name)) or by_stem.get(folded(Path(name).stem)):
            in_folder = [item for item in matches if folders and item.image.parent.name == folders[-1]]
            return in_folder or matches
    return []
