"""Open a data set: read its sources, give them one list of classes, and join their splits."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from detector.config.class_mapping import renamed
from detector.config.data_source import Data
from detector.data import audit
from detector.data.classes import MappedNames, categories_named, classes_of, map_names, relabelled, with_renames_of_yaml
from detector.data.finding import Found, find_sources
from detector.data.formats.sources import WHOLE
from detector.data.formats.split_names import split_name
from detector.data.formats.yolo_labels import ASSUMED_SIZE
from detector.data.merging import as_part, merged_splits
from detector.data.pixel_ranges import pixel_range_of
from detector.data.reading import Reading, read_source
from detector.data.records import Dataset, Findings, Images, Problem, Split
from detector.data.repeats import PRECEDENCE
from detector.errors import UserError, some, unknown
from detector.ops.categories import Category, match_names

log = logging.getLogger(__name__)


def open_dataset(
    data: Data | Found,
    labels_only: bool = False,
    choose: Callable[[list[str]], Iterable[str]] | None = None,
    for_scoring: bool = False,
) -> Dataset:
    """`choose` picks the splits to read from the names of all. With `labels_only`, no image is decoded.

    Without `choose`, an absent split is only reported, unless it is the first. `for_scoring` lets the flags name
    classes that are not there, as a run's flags do on a part of its data.
    """
    found = find_sources(data)
    source = found.data if found.has_several else found.sources[0].path
    names = list(choose(found.split_names) if choose else found.split_names)
    for name in names:
        if name not in found.split_names:
            raise UserError(f"{source}: {unknown('split', name, found.split_names)}")
    readings = [read_source(one, found.data, names, labels_only, choose is not None) for one in found.sources]
    problems = _problems_of(found, readings)

    mapped = _mapped_names(found, readings, Findings(WHOLE, problems))
    categories = []
    for reading, new_names in zip(readings, mapped.by_source, strict=True):
        categories += [category for split in reading.splits.values() for category in categories_named(split, new_names)]
    classes = classes_of(categories, found.class_order)
    if not classes:
        raise UserError(f"{source} has no categories. Export the labels again, with their classes.")
    if mapped.unmatched and not for_scoring:
        raise UserError(mapped.unmatched)
    if mapped.unmatched:
        log.warning(mapped.unmatched)

    parts = _parts(found, readings, mapped, classes, problems)
    splits = parts[0]
    if found.has_several:
        splits = merged_splits(found, parts, classes, _unread_images(found, names, labels_only), problems)
    pixel_range = pixel_range_of(next(iter(splits.values())))
    for name, split in splits.items():
        splits[name] = replace(split, name=name, mapping=mapped.mapping).with_pixel_range(pixel_range)
        audit.audit_contrast(splits[name], Findings(name, problems))
    return Dataset(
        source=source,
        classes=classes,
        splits=splits,
        problems=problems,
        annotation_files=[file for reading in readings for file in reading.label_files],
        unsplit_sources=found.unsplit,
    )


def _problems_of(found: Found, readings: Sequence[Reading]) -> list[Problem]:
    problems = list(found.problems)
    for name, reading in zip(found.source_names, readings, strict=True):
        problems += [replace(problem, source=name if found.has_several else "") for problem in reading.problems]
    return problems


def _mapped_names(found: Found, readings: Sequence[Reading], findings: Findings) -> MappedNames:
    listed = []
    unused = dict.fromkeys(old for source in found.sources for old in source.rename)
    for source, reading in zip(found.sources, readings, strict=True):
        names = list(dict.fromkeys(category.name for split in reading.splits.values() for category in split.categories))
        listed.append(dict(zip(names, renamed(names, source.rename), strict=True)))
        olds = list(source.rename)
        for position in match_names(olds, [*names, *listed[-1].values()]):
            unused.pop(olds[position], None)
    present = dict.fromkeys(name for names in listed for name in names)
    advice = f"The classes are {some(list(present), 24)}."
    findings.add("unused_key", "names under 'rename' that no class has", list(unused), advice=advice)

    mapped = map_names(listed, found.data.mapping, found.data.stored_mapping)
    if len(found.data.locations) > 1:  # then a YAML speaks for its own source alone
        return mapped
    return replace(mapped, mapping=with_renames_of_yaml(mapped.mapping, listed))


def _parts(
    found: Found, readings: Sequence[Reading], mapped: MappedNames, classes: list[Category], problems: list[Problem]
) -> list[dict[str, Split]]:
    """Each source's splits, with the classes of the whole."""
    parts = []
    for number, (reading, new_names) in enumerate(zip(readings, mapped.by_source, strict=True)):
        own = {}
        for name, split in reading.splits.items():
            own[name] = relabelled(split, new_names, classes, Findings(name, problems))
            if found.has_several:
                own[name] = as_part(own[name], number, classes, is_background=not split.categories)
        parts.append(own)
    return parts


def _unread_images(found: Found, names: Sequence[str], labels_only: bool) -> dict[str, Images]:
    """Of the splits that are not asked for, but would take an image from one that is. Their faults do not matter."""
    lenient = replace(found.data, allow_incomplete=True)
    unread = {}
    for name in PRECEDENCE[: max(map(PRECEDENCE.index, names))]:
        parts = []
        for number, source in enumerate(found.sources if name not in names else ()):
            with suppress(UserError):
                for split in read_source(source, lenient, [name], labels_only, needs_all=True).splits.values():
                    parts.append(replace(split.images, sources=np.full(len(split), number)))
        if parts:
            unread[name] = parts[0].joined(*parts[1:])
    return unread


def open_split(data: Data | Found, name: str | None = None, labels_only: bool = False) -> tuple[Split, list[Category]]:
    """One split for scoring, with its classes: the one named, else `val`, else the only one."""

    def choose(names: list[str]) -> list[str]:
        if name is not None:
            return [split_name(name)]
        if len(names) > 1 and "val" not in names:
            raise UserError(f"{data} has no validation split. Choose one with --split: {some(names)}.")
        return ["val" if "val" in names else names[0]]

    dataset = open_dataset(data, labels_only, choose, for_scoring=True)
    (split,) = dataset.splits.values()
    if any(problem.kind == ASSUMED_SIZE for problem in dataset.problems):
        raise UserError(f"{split.source}: its images are missing, and its boxes are fractions of them. Restore them.")
    reported(dataset)
    if not len(split):
        raise UserError(f"{split.source} lists no images. Export the labels again.")
    return split, dataset.classes


def with_located_images(split: Split, data: Data) -> Split:
    """A split that was opened for its labels alone, with the paths of its images if they are to be found."""
    if split.source_names:  # scoring reads the images of several sources wherever it can
        return split
    (source,) = find_sources(data).sources
    with suppress(UserError):
        return replace(split, images=source.layout.sources[source.splits[split.name]].locate(split.images))
    return split


def reported(dataset: Dataset) -> Dataset:
    for problem in dataset.problems:
        log.warning(str(problem))
    return dataset
