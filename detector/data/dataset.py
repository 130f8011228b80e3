"""Open a data set: read its splits, check them, and match their classes by name."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.data import audit
from detector.data.readers import box_formats, yolo
from detector.data.readers.coco import read_coco
from detector.data.readers.layouts import CocoSource, Source, find_splits, split_name
from detector.data.readers.locate import locate_images
from detector.data.records import Dataset, Findings, Split, id_key, texts
from detector.errors import UserError, some, unknown
from detector.ops.categories import Category, Id

log = logging.getLogger(__name__)

HELD_OUT_SHARE, HELD_OUT_MOST = 0.2, 5000


def open_dataset(
    data: str | Path, labels_only: bool = False, choose: Callable[[list[str]], Iterable[str]] = list
) -> Dataset:
    """`choose` picks the splits to read from the names of all. With `labels_only`, no image is decoded."""
    path, sources = find_splits(data)
    splits: list[Split] = []
    problems = []
    for name in choose(list(sources)):
        if name not in sources:
            raise UserError(f"{path}: {unknown('split', name, sources)}")
        findings = Findings(name)
        split = _read(sources[name], findings, labels_only)
        audit.audit_overlap(split, splits, findings)
        if splits:
            known = {category.name for category in splits[0].categories}
            strangers = [category.name for category in split.categories if category.name not in known]
            findings.add("unmatched_class", f"classes with no namesake in '{splits[0].name}'", strangers)
        splits.append(split)
        problems += findings.problems
    classes = _classes(splits)
    if not classes:
        raise UserError(f"{path} has no categories. Export the labels again, with their classes.")
    return Dataset(path, classes, {split.name: _relabel(split, classes) for split in splits}, problems)


def open_split(data: str | Path, name: str | None = None, labels_only: bool = False) -> tuple[Split, list[Category]]:
    """One split for scoring, with its classes: the one named, else `val`, else the only one."""

    def choose(names: list[str]) -> list[str]:
        if name is not None:
            return [split_name(name)]
        if len(names) > 1 and "val" not in names:
            raise UserError(f"{data} has no validation split. Choose one with --split: {some(names)}.")
        return ["val" if "val" in names else names[0]]

    dataset = _reported(open_dataset(data, labels_only, choose))
    (split,) = dataset.splits.values()
    if not len(split):
        raise UserError(f"{split.source} lists no images. Export the labels again.")
    return split, dataset.classes


def open_for_training(data: str | Path) -> Dataset:
    """A data set with exactly the splits `train` and `val`. A test split is never used for either."""

    def choose(names: list[str]) -> list[str]:
        if len(names) > 1 and "train" not in names:
            raise UserError(f"{data} has the splits {some(names)}, but no 'train'. Name it in a data YAML.")
        return [name for name in names if name in ("train", "val")] or names

    dataset = _reported(open_dataset(data, choose=choose))
    train, *others = dataset.splits.values()
    train, val = (train, others[0]) if others else _hold_out(train)
    if not train.objects.usable.any():
        raise UserError(f"{train.source} has no boxes to train on. Run `detector check --data {data}` to see why.")
    if val.objects.crowd.all():
        raise UserError(f"{val.source}: the {len(val)} validation images have no boxes to score. Label more images.")
    return replace(dataset, splits={"train": train, "val": val})


def _hold_out(split: Split) -> tuple[Split, Split]:
    """The part depends on the images alone, so that every seed and variant is scored on the same one."""
    _, first, groups = np.unique(split.images.digests, return_index=True, return_inverse=True)  # copies stay together
    if len(first) < 2:
        raise UserError(f"{split.source} has too few images to train on and to validate. Add more.")
    count = min(max(round(HELD_OUT_SHARE * len(first)), 1), HELD_OUT_MOST)
    held = np.isin(first[groups], np.random.default_rng(0).permutation(np.sort(first))[:count])
    log.info(f"There is no validation split, so {held.sum():,} of the {len(split):,} images are held out for it.")
    return split.subset(~held, "train"), split.subset(held, "val")


def _reported(dataset: Dataset) -> Dataset:
    for problem in dataset.problems:
        log.warning(str(problem))
    return dataset


def _read(source: Source, findings: Findings, labels_only: bool) -> Split:
    if isinstance(source, CocoSource):
        split, box_format = read_coco(source.annotations, findings.split), source.box_format
        if not labels_only:
            files = texts(locate_images(split.images.files.tolist(), source))
            split = replace(split, images=replace(split.images, files=files))
            split = audit.audit_images(split, findings, decode=True, viewer_frame=False)
    else:
        paths = yolo.list_images(source.spec, source.key, source.file)
        split = yolo.read_text_labels(paths, source.categories, source.file, findings)
        # Text labels are fractions, so even the labels alone need each image's header.
        split = audit.audit_images(split, findings, decode=not labels_only, viewer_frame=True)
        box_format = "cxcywh_fraction"

    objects, sizes = split.objects, split.images.sizes[split.objects.images]
    if box_format is None:
        box_formats.refuse_other_formats(objects.xywh, sizes, objects.areas, split.source)
    elif box_format.endswith("_fraction"):
        if not sizes.all():
            raise UserError(f"{split.source}: fractions need each image's size. State it, or let the images be read.")
        objects = replace(objects, areas=np.where(objects.areas <= 1, objects.areas * sizes.prod(1), objects.areas))
    objects = replace(objects, xywh=box_formats.to_xywh(objects.xywh, sizes, box_format or "xywh"))
    return audit.audit_boxes(replace(split, objects=objects), findings, has_areas=isinstance(source, CocoSource))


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
