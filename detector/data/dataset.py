"""Open a data set: read its splits, check them, and match their classes by name."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.data import audit
from detector.data.formats import box_formats
from detector.data.formats.coco import read_coco
from detector.data.formats.layouts import find_splits
from detector.data.formats.leftovers import report_unused_images
from detector.data.formats.locate import locate_images
from detector.data.formats.shapes import read_shapes
from detector.data.formats.sources import WHOLE, AbsentSource, AbsentSplitError, CocoSource, Layout, Source, YoloSource
from detector.data.formats.split_names import split_name
from detector.data.formats.walk import files_in
from detector.data.formats.yolo import read_yolo
from detector.data.records import Dataset, Findings, Split, id_key, texts
from detector.data.videos import audit_videos
from detector.errors import UserError, some, unknown
from detector.ops.categories import Category, Id
from detector.preprocess.pixel_range import choose_pixel_range

log = logging.getLogger(__name__)


def open_dataset(
    data: str | Path, labels_only: bool = False, choose: Callable[[list[str]], Iterable[str]] | None = None
) -> Dataset:
    """`choose` picks the splits to read from the names of all. With `labels_only`, no image is decoded."""
    path, layout = find_splits(data)
    return read_dataset(path, layout, list(choose(list(layout.sources))) if choose else None, labels_only)


def read_dataset(path: Path, layout: Layout, needed: list[str] | None, labels_only: bool = False) -> Dataset:
    """With `needed` None, read every split, and only report one that is absent, unless it is the first."""
    names = needed or list(layout.sources)
    problems = [problem for problem in layout.problems if problem.split in (WHOLE, *names)]
    splits: list[Split] = []
    listed: set[str] = set()
    for name in names:
        if name not in layout.sources:
            raise UserError(f"{path}: {unknown('split', name, layout.sources)}")
        findings = Findings(name, problems)
        try:
            split = _read(layout.sources[name], findings, labels_only, listed)
        except AbsentSplitError as error:
            if needed or not splits:
                raise
            findings.add("absent_split", "splits that are absent, not checked", [name], advice=str(error))
            continue
        audit.audit_overlap(split, splits, findings)
        audit_videos(split, splits, findings)
        _audit_classes(split, splits, findings)
        splits.append(split)
    classes = _classes(splits)
    if not classes:
        raise UserError(f"{path} has no categories. Export the labels again, with their classes.")
    # Splits may share a folder, so an image is known to be in none only once all are read.
    if len(splits) == len(layout.sources):
        nearby = files_in(map(Path, {os.path.dirname(file) for file in listed}))
        report_unused_images([file for file in nearby if str(file) not in listed], Findings(WHOLE, problems))

    pixel_range = choose_pixel_range(splits[0].images.extents)
    splits = [_relabel(split, classes).with_pixel_range(pixel_range) for split in splits]
    for split in splits:
        audit.audit_contrast(split, Findings(split.name, problems))
    return Dataset(path, classes, {split.name: split for split in splits}, problems)


def open_split(data: str | Path, name: str | None = None, labels_only: bool = False) -> tuple[Split, list[Category]]:
    """One split for scoring, with its classes: the one named, else `val`, else the only one."""

    def choose(names: list[str]) -> list[str]:
        if name is not None:
            return [split_name(name)]
        if len(names) > 1 and "val" not in names:
            raise UserError(f"{data} has no validation split. Choose one with --split: {some(names)}.")
        return ["val" if "val" in names else names[0]]

    dataset = reported(open_dataset(data, labels_only, choose))
    (split,) = dataset.splits.values()
    if not len(split):
        raise UserError(f"{split.source} lists no images. Export the labels again.")
    return split, dataset.classes


def with_located_images(split: Split, data: str | Path) -> Split:
    """A split that was opened for its labels alone, with the paths of its images if they are to be found."""
    source = find_splits(data)[1].sources[split.name]
    if isinstance(source, CocoSource):
        with suppress(UserError):
            files = texts(locate_images(split.images.files.tolist(), source))
            return replace(split, images=replace(split.images, files=files))
    return split


def reported(dataset: Dataset) -> Dataset:
    for problem in dataset.problems:
        log.warning(str(problem))
    return dataset


def _read(source: Source, findings: Findings, labels_only: bool, listed: set[str]) -> Split:
    """Adds the paths of a COCO file's images to `listed`, readable or not."""
    if isinstance(source, AbsentSource):
        raise AbsentSplitError(source.reason)
    if isinstance(source, CocoSource):
        split, box_format = read_coco(source.annotations, findings), source.box_format
        if not labels_only:
            files = locate_images(split.images.files.tolist(), source)
            listed.update(map(os.path.abspath, files))
            split = replace(split, images=replace(split.images, files=texts(files)))
            split = audit.audit_images(split, findings, decode=True, viewer_frame=False)
    else:
        unlabelled = [item.image.name for item in source.items if item.labels is None and item.image.exists()]
        findings.add("no_label_file", "images with no label file, taken as background", unlabelled)
        if isinstance(source, YoloSource):
            split, box_format, viewer_frame = read_yolo(source, findings), "cxcywh_fraction", True
        else:
            split, box_format, viewer_frame = read_shapes(source, findings), "xyxy", source.viewer_frame
        # These formats need not state a size, so even the labels alone need each image's header.
        split = audit.audit_images(split, findings, decode=not labels_only, viewer_frame=viewer_frame)

    objects, sizes = split.objects, split.images.sizes[split.objects.images]
    if box_format is None:
        box_formats.refuse_other_formats(objects.xywh, sizes, objects.areas, split.source)
    elif box_format.endswith("_fraction"):
        if not sizes.all():
            raise UserError(f"{split.source}: fractions need each image's size. State it, or let the images be read.")
        objects = replace(objects, areas=np.where(objects.areas <= 1, objects.areas * sizes.prod(1), objects.areas))
    objects = replace(objects, xywh=box_formats.to_xywh(objects.xywh, sizes, box_format or "xywh"))
    return audit.audit_boxes(replace(split, objects=objects), findings, has_areas=isinstance(source, CocoSource))


def _audit_classes(split: Split, earlier: list[Split], findings: Findings) -> None:
    names = Counter(category.name for category in split.categories)
    repeated = [name for name, count in names.items() if count > 1]
    findings.add("merged_class", "names that several ids have, each taken as one class", repeated)
    if earlier:
        known = {category.name for category in earlier[0].categories}
        strangers = [name for name in names if name not in known]
        findings.add("unmatched_class", f"classes with no namesake in '{earlier[0].name}'", strangers)


def _classes(splits: list[Split]) -> list[Category]:
    """The first split's classes in the order of their ids, then any that only a later split has."""
    classes: dict[str, Category] = {}
    taken: set[Id | None] = set()
    for split in splits:
        for category in split.categories:
            if category.name not in classes:
                key = category.id
                if id_key(key) in taken:
                    key = max((other for other in taken if isinstance(other, int)), default=0) + 1
                classes[category.name] = Category(key, category.name)
                taken.add(id_key(key))
    return list(classes.values())


def _relabel(split: Split, classes: list[Category]) -> Split:
    positions = {category.name: position for position, category in enumerate(classes)}
    table = np.array([positions[category.name] for category in split.categories], np.int64)
    return replace(split, objects=replace(split.objects, labels=table[split.objects.labels]))
