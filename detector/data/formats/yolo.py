"""Find YOLO's labels where no data YAML describes them: in a folder, or by a list of images."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from detector.data.formats.class_names import names_in_files, names_in_yamls
from detector.data.formats.folders import split_folder
from detector.data.formats.image_lists import is_image_list, listed_splits
from detector.data.formats.keypoints import KeypointShape
from detector.data.formats.paths import folded
from detector.data.formats.sources import Folder, ImageReader, Item, ItemSource, Layout, SetReader
from detector.data.formats.split_names import UNSPLIT, file_split, settle
from detector.data.formats.walk import files_in, is_image
from detector.data.formats.yolo_labels import YoloSource, count_boxes, is_label_file
from detector.ops.categories import Category


def open_folder(
    folder: Folder, categories: list[Category] | None = None, kpt_shape: KeypointShape | None = None
) -> Layout:
    """Its lists of images give the splits. Where it has none, or they lead to no image, its subfolders do."""
    categories = categories or names_in_files(folder.files) or names_in_yamls(folder.root, folder.files)
    lists = _image_lists(folder.files)
    if not lists:
        return _by_subfolders(folder, categories, kpt_shape)

    supplied = [*filter(is_image, folder.files), *folder.label_files]
    listed = listed_splits(lists["train"][0], lists, categories, kpt_shape, supplied)
    if not listed.is_absent():
        return listed
    stale = [file for files in lists.values() for file in files]
    current = folder._replace(files=[file for file in folder.files if file not in stale])
    layout = _by_subfolders(current, categories, kpt_shape)
    layout.report_stale(stale)
    return listed if layout.is_absent() else layout


def _image_lists(files: list[Path]) -> dict[str, list[Path]]:
    """By split. There are none unless one is for training."""
    lists = defaultdict(list)
    for file in files:
        if is_image_list(file) and file_split(file) != UNSPLIT:
            lists[file_split(file)].append(file)
    if not lists.keys() & {"train", "trainval"}:
        return {}
    return {name: lists[split] for split, name in settle(lists).items()}


def _by_subfolders(folder: Folder, categories: list[Category], kpt_shape: KeypointShape | None) -> Layout:
    # A file with an image's stem is its labels whatever is in it, so a damaged one is refused and not passed by.
    image_stems = {folded(file.stem) for file in folder.files if is_image(file)}
    label_folders = {file.parent for file in folder.label_files}
    text_files = [file for file in folder.files if file.suffix.lower() == ".txt" and file.parent in label_folders]
    namesakes = [file for file in text_files if folded(file.stem) in image_stems]
    stated_images = dict.fromkeys(sorted({*folder.label_files, *namesakes}), "")

    layout = Layout()
    for name, items in split_folder(folder, stated_images, count_boxes, layout).items():
        layout.sources[name] = YoloSource(origin=folder.root, items=items, categories=categories, kpt_shape=kpt_shape)
    return layout


def _open_list(path: Path, files: list[Path]) -> Layout:
    return listed_splits(path, {file_split(path): files}, names_in_files(files_in([path.parent])))


def _open_items(items: list[Item], split: ItemSource) -> YoloSource:
    if isinstance(split, YoloSource):
        return replace(split, items=items)
    folders = {folder for item in items if item.labels for folder in item.labels.parents[:2]}
    return YoloSource(origin=split.origin, items=items, categories=names_in_files(files_in(folders)))


READER = ImageReader(name="YOLO", recognises=is_label_file, open=open_folder, open_items=_open_items)
LIST_READER = SetReader(recognises=is_image_list, open=_open_list)
