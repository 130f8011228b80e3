"""Find the splits of a folder that has one label file an image, in Pascal VOC's, labelme's or YOLO's format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from detector.data.formats import labelme, voc, yolo
from detector.data.formats.class_names import names_in_files
from detector.data.formats.foreign import refuse_foreign
from detector.data.formats.image_lists import add_yolo_splits, is_image_list
from detector.data.formats.leftovers import report_orphans, report_unused_images
from detector.data.formats.pairing import pair
from detector.data.formats.paths import folded, parts_of
from detector.data.formats.sources import Annotation, Item, Layout, ShapeSource, YoloSource
from detector.data.formats.split_names import ALIASES, UNSPLIT, file_split, path_split, settle
from detector.data.formats.text import read_lines
from detector.data.formats.walk import is_image, walk
from detector.errors import UserError
from detector.ops.categories import Category


def from_label_files(
    root: Path, categories: list[Category] | None = None, kpt_shape: tuple[int, int] | None = None
) -> Layout | None:
    """None if the folder has no such labels. `categories` says that they are YOLO's."""
    layout = Layout()
    files = walk(root, layout.findings())
    by_format = {
        "voc": list(filter(voc.is_voc, files)),
        "labelme": list(filter(labelme.is_labelme, files)),
        "yolo": list(filter(yolo.is_label_file, files)),
    }
    chosen = "yolo" if categories else max(by_format, key=lambda name: len(by_format[name]))
    label_files = by_format.pop(chosen)
    if not any(file.stat().st_size for file in label_files):
        refuse_foreign(files)
    if not label_files:
        return None
    others = [file for found in by_format.values() for file in found]
    layout.findings().add("unused_label_file", f"label files in another format than {chosen}, not read", others)

    if chosen == "yolo":
        _add_yolo(layout, root, files, label_files, categories or names_in_files(files), kpt_shape)
    else:
        read = voc.read_voc if chosen == "voc" else labelme.read_labelme
        annotations = {file: read(file) for file in label_files}
        _add_shapes(layout, root, files, annotations, viewer_frame=chosen == "labelme")  # labelme applies EXIF
    return layout


def _add_yolo(
    layout: Layout,
    root: Path,
    files: list[Path],
    label_files: list[Path],
    categories: list[Category],
    kpt_shape: tuple[int, int] | None,
) -> None:
    lists = defaultdict(list)
    for file in files:
        if file.suffix.lower() == ".txt" and file_split(file) != UNSPLIT and is_image_list(file):
            lists[file_split(file)].append(file)
    if lists.keys() & {"train", "trainval"}:
        entries = {name: lists[found] for found, name in settle(lists).items()}
        add_yolo_splits(
            layout, entries["train"][0], entries, categories, kpt_shape, [*filter(is_image, files), *label_files]
        )
        return
    # A file with an image's stem is its labels whatever it holds, so that a damaged one is refused and not passed by.
    stems = {folded(file.stem) for file in files if is_image(file)}
    folders = {file.parent for file in label_files}
    named_alike = [f for f in files if f.suffix.lower() == ".txt" and f.parent in folders and folded(f.stem) in stems]
    stated = dict.fromkeys(sorted({*label_files, *named_alike}), "")
    for name, items in _splits(layout, root, files, stated, yolo.count_boxes).items():
        layout.sources[name] = YoloSource(root, items, categories, kpt_shape)


def _add_shapes(
    layout: Layout, root: Path, files: list[Path], annotations: dict[Path, Annotation], viewer_frame: bool
) -> None:
    # Ids come from all the files, so that a class has the same one in every split.
    names = sorted({shape.name for annotation in annotations.values() for shape in annotation.shapes})
    categories = [Category(number, name) for number, name in enumerate(names, 1)]
    stated = {file: annotation.image for file, annotation in annotations.items()}
    splits = _splits(layout, root, files, stated, lambda file: annotations[file].objects)
    classes = {}
    for name, items in splits.items():
        layout.sources[name] = ShapeSource(root, items, categories, annotations, viewer_frame)
        classes[name] = {shape.name for item in items if item.labels for shape in annotations[item.labels].shapes}
    for name in splits if "train" in splits else ():
        strangers = sorted(classes[name] - classes["train"])
        layout.findings(name).add("unmatched_class", "classes with no namesake in 'train'", strangers)


def _splits(
    layout: Layout, root: Path, files: list[Path], stated: Mapping[Path, str], count_boxes: Callable[[Path], int]
) -> dict[str, list[Item]]:
    """An image with no label file is background only in a folder where others have one."""
    images = list(filter(is_image, files))
    pairs = pair(root, images, stated)
    if not pairs:
        raise UserError(
            f"{root}: no label file has an image, such as {next(iter(stated))}. Put the images in there too."
        )
    labelled_folders = {image.parent for image in pairs}
    items = [Item(image, pairs.get(image)) for image in images if image.parent in labelled_folders]
    found = _by_image_sets(layout, [file for file in files if file not in stated], items) or _by_folders(root, items)
    splits = {name: found[own] for own, name in settle(found).items()}

    used = {file for items in splits.values() for item in items for file in item}
    unused = [file for file in files if file not in used and (is_image(file) or file.parent in labelled_folders)]
    report_unused_images(unused, layout.findings())
    report_orphans([file for file in stated if file not in used], count_boxes, layout.findings())
    return splits


def _by_folders(root: Path, items: Sequence[Item]) -> dict[str, list[Item]]:
    splits = defaultdict(list)
    for item in items:
        folders = [name for file in item if file for name in file.parent.relative_to(root).parts]
        splits[path_split(folders)].append(item)
    return splits


def _by_image_sets(layout: Layout, files: Sequence[Path], items: Sequence[Item]) -> dict[str, list[Item]]:
    """Pascal VOC's lists of stems. Those of one class, such as `cat_train.txt`, are not splits."""
    by_stem = defaultdict(list)
    for item in items:
        by_stem[folded(item.image.stem)].append(item)
    splits: dict[str, list[Item]] = defaultdict(list)
    unknown: dict[str, list[str]] = defaultdict(list)
    for file in files:
        name, folders = ALIASES.get(file.stem.lower()), [folder.name.lower() for folder in file.parents]
        if name is None or file.suffix.lower() != ".txt" or folders[0] in ("action", "layout", "segmentation"):
            continue
        # VOC2007 and VOC2012 side by side each have their own lists.
        scope = file.parents[folders.index("imagesets") + 1] if "imagesets" in folders[:2] else file.parent
        for line in filter(None, map(str.strip, read_lines(file))):
            if matches := [item for item in _named(line, by_stem) if item.image.is_relative_to(scope)]:
                splits[name] += matches
            else:
                unknown[name].append(f"{line} in {file.name}")
    lines = [line for name in settle([*splits, *unknown]) for line in unknown[name]]
    layout.findings().add("missing_image", "lines of a split's list that name no image, left out", lines)
    return splits


def _named(line: str, by_stem: Mapping[str, list[Item]]) -> list[Item]:
    """A line is a stem or a path, and PaddleDetection puts the label file's after it."""
    for written in (line, line.split()[0]):
        *folders, name = parts_of(written) or [""]
        if matches := by_stem.get(folded(name)) or by_stem.get(folded(Path(name).stem)):
            in_folder = [item for item in matches if folders and item.image.parent.name == folders[-1]]
            return in_folder or matches
    return []
