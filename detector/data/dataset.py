"""Open a data set: read its splits, check them, and match their classes by name."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from detector.config.data_source import Data, DataSource
from detector.data import audit
from detector.data.formats import box_formats
from detector.data.formats.missing_labels import sources_to_read
from detector.data.formats.readers import find_splits
from detector.data.formats.sources import WHOLE, AbsentSplitError, Labels, Layout
from detector.data.formats.split_names import split_name
from detector.data.formats.walk import files_in, report_unused_images
from detector.data.formats.yolo_labels import ASSUMED_SIZE
from detector.data.pixel_ranges import pixel_range_of
from detector.data.records import Dataset, Findings, Images, Split, id_key
from detector.data.videos import audit_videos
from detector.errors import UserError, some, unknown
from detector.ops.categories import Category, Id

log = logging.getLogger(__name__)


def open_dataset(
    data: Data,
    labels_only: bool = False,
    choose: Callable[[list[str]], Iterable[str]] | None = None,
    found: tuple[Path, Layout] | None = None,
) -> Dataset:
    """`choose` picks the splits to read from the names of all. With `labels_only`, no image is decoded.

    Without `choose`, an absent split is only reported, unless it is the first. `found` is what `find_splits` gave,
    which takes a while in a large set.
    """
    data = data if isinstance(data, DataSource) else DataSource(data)
    path, layout = found or find_splits(data)
    names = list(choose(list(layout.sources)) if choose else layout.sources)
    problems = [problem for problem in layout.problems if problem.split in (WHOLE, *names)]
    needs_images = choose is not None or not labels_only  # a score on the few that are there would mislead
    splits: list[Split] = []
    listed: set[str] = set()
    label_files: list[Path] = []
    for name in names:
        if name not in layout.sources:
            raise UserError(f"{path}: {unknown('split', name, layout.sources)}")
        findings = Findings(name, problems)
        try:
            sources = sources_to_read(layout, data, findings)
            parts = [source.read(findings, labels_only) for source in sources]
            split = reduce(_joined, [_audited(labels, findings, decode=not labels_only) for labels in parts])
            if needs_images and not data.allow_incomplete:
                audit.refuse_mostly_missing(split, findings, layout.lost_images[name])
        except AbsentSplitError as error:
            if choose or not splits:
                raise
            findings.add("absent_split", "splits that are absent, not checked", [name], advice=str(error))
            continue
        listed.update(os.path.abspath(file) for labels in parts for file in labels.listed)
        label_files += [file for source in sources for file in source.label_files()]
        audit.audit_overlap(split, splits, findings)
        audit_videos(split, splits, findings)
        audit.audit_classes(split, splits, findings)
        splits.append(split)

    classes = _classes(splits)
    if not classes:
        raise UserError(f"{path} has no categories. Export the labels again, with their classes.")
    audit.audit_spelling(classes, Findings(WHOLE, problems))
    if len(splits) == len(layout.sources):  # splits may share a folder, so only now is a file known to be in none
        nearby = files_in(map(Path, {os.path.dirname(file) for file in listed}))
        report_unused_images([file for file in nearby if str(file) not in listed], Findings(WHOLE, problems))
    if layout.other_formats:
        read_files = set(map(Path.absolute, label_files))
        unread = [file for file in layout.other_formats if file.absolute() not in read_files]
        Findings(WHOLE, problems).add("unused_label_file", "label files in a second format, not read", unread)

    pixel_range = pixel_range_of(splits[0])
    splits = [_relabel(split, classes).with_pixel_range(pixel_range) for split in splits]
    for split in splits:
        audit.audit_contrast(split, Findings(split.name, problems))
    return Dataset(
        source=path,
        classes=classes,
        splits={split.name: split for split in splits},
        problems=problems,
        annotation_files=label_files,
    )


def open_split(
    data: Data, name: str | None = None, labels_only: bool = False, found: tuple[Path, Layout] | None = None
) -> tuple[Split, list[Category]]:
    """One split for scoring, with its classes: the one named, else `val`, else the only one."""

    def choose(names: list[str]) -> list[str]:
        if name is not None:
            return [split_name(name)]
        if len(names) > 1 and "val" not in names:
            raise UserError(f"{data} has no validation split. Choose one with --split: {some(names)}.")
        return ["val" if "val" in names else names[0]]

    dataset = open_dataset(data, labels_only, choose, found)
    (split,) = dataset.splits.values()
    if any(problem.kind == ASSUMED_SIZE for problem in dataset.problems):
        raise UserError(f"{split.source}: its images are missing, and its boxes are fractions of them. Restore them.")
    reported(dataset)
    if not len(split):
        raise UserError(f"{split.source} lists no images. Export the labels again.")
    return split, dataset.classes


def with_located_images(split: Split, data: Data) -> Split:
    """A split that was opened for its labels alone, with the paths of its images if they are to be found."""
    _, layout = find_splits(data)
    with suppress(UserError):
        return replace(split, images=layout.sources[split.name].locate(split.images))
    return split


def reported(dataset: Dataset) -> Dataset:
    for problem in dataset.problems:
        log.warning(str(problem))
    return dataset


def _audited(labels: Labels, findings: Findings, decode: bool) -> Split:
    split = labels.split
    if labels.has_images:
        split = audit.audit_images(split, findings, decode=decode, viewer_frame=labels.viewer_frame)
    split = _in_pixels(split, labels.box_format)
    split = _upright(split, labels, findings)
    split = audit.audit_repeated_files(split, findings, leave_out=labels.has_images)
    return audit.audit_boxes(split, findings, has_areas=labels.has_areas).with_layouts()


def _joined(first: Split, second: Split) -> Split:
    """Two parts of a split with one label file an image. Their classes are matched by name."""
    used = [second.categories[label] for label in np.unique(second.objects.labels)]
    names = {category.name for category in first.categories}
    categories = first.categories + [category for category in used if category.name not in names]
    positions = {category.name: position for position, category in enumerate(categories)}
    labels = [positions[second.categories[label].name] for label in second.objects.labels]
    both = first.joined(replace(second, objects=replace(second.objects, labels=np.array(labels, np.int64))))
    ids = Images.of_files(list(map(Path, both.images.files))).ids
    return replace(both, images=replace(both.images, ids=ids), categories=categories)


def _in_pixels(split: Split, box_format: str | None) -> Split:
    """With its boxes as COCO's x, y, width and height."""
    objects = split.objects
    sizes = split.images.sizes[objects.images]
    if box_format is None:
        box_formats.refuse_other_formats(objects.xywh, sizes, objects.areas, split.source)
        return split
    areas = objects.areas
    if box_format.endswith("_fraction"):
        if not sizes.all():
            raise UserError(f"{split.source}: fractions need each image's size. State it, or let the images be read.")
        areas = np.where(areas <= 1, areas * sizes.prod(1), areas)
    xywh = box_formats.to_xywh(objects.xywh, sizes, box_format)
    return replace(split, objects=replace(objects, xywh=xywh, areas=areas))


def _upright(split: Split, labels: Labels, findings: Findings) -> Split:
    """With the box around each rotated one. `split` is that of `labels`, less the images that could not be read."""
    if labels.degrees is None or not labels.degrees.any():
        return split
    read_files = set(split.images.files.tolist())
    was_read = np.array([file in read_files for file in labels.split.images.files.tolist()], bool)
    degrees = labels.degrees[was_read[labels.split.objects.images]]

    xywh = split.objects.xywh.copy()
    rotated = (degrees % 180 != 0) & (xywh[:, 2:] > 0).all(1)
    xywh[rotated] = box_formats.around_turned(xywh[rotated], degrees[rotated])
    message = "rotated boxes, each replaced by the upright box around it"
    findings.add("rotated_box", message, split.images.files[split.objects.images[rotated]])
    return replace(split, objects=replace(split.objects, xywh=xywh))


def _classes(splits: list[Split]) -> list[Category]:
    """The first split's classes in the order of their ids, then any that only a later split has."""
    classes: dict[str, Category] = {}
    taken: set[Id | None] = set()
    for split in splits:
        for class_id, name in split.categories:
            if name in classes:
                continue
            if id_key(class_id) in taken:
                class_id = max((key for key in taken if isinstance(key, int)), default=0) + 1
            classes[name] = Category(class_id, name)
            taken.add(id_key(class_id))
    return list(classes.values())


def _relabel(split: Split, classes: list[Category]) -> Split:
    positions = {category.name: position for position, category in enumerate(classes)}
    table = np.array([positions[category.name] for category in split.categories], np.int64)
    return replace(split, objects=replace(split.objects, labels=table[split.objects.labels]))
