"""Decide what an image with no label file is. As background, its objects would be trained on as things to miss."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from detector.config.data_source import DataSource
from detector.data.formats.image_lists import usual_label_file
from detector.data.formats.sources import AbsentSplitError, ItemSource, Layout, Source
from detector.data.formats.split_names import words_of
from detector.data.formats.stray_labels import Stray, find_labels
from detector.data.records import Findings
from detector.errors import UserError

_BACKGROUND_WORDS = frozenset({"background", "backgrounds", "bg", "empty", "neg", "negative", "negatives"})
_FEW = 5  # images: fewer without a label file say nothing of their folder
_CHOICE = (
    "If they have no objects, pass `--missing-labels background`. To leave them out, pass `--missing-labels skip`."
)


def sources_to_read(layout: Layout, data: DataSource, findings: Findings) -> list[Source]:
    """The source of the split that `findings` is for, then any for its images that are labelled in another way."""
    source = layout.sources[findings.split]
    if not isinstance(source, ItemSource):
        return [source]
    images = [item.image for item in source.items if item.labels is None and os.path.exists(item.image)]
    if not images:
        return [source]

    found = find_labels(images, source, layout)
    relabelled = {item.image for other in found.sources for item in other.items}
    unlabelled = [image for image in images if image not in relabelled]
    strays = {image: found.strays[image] for image in unlabelled if image in found.strays}
    if data.missing_labels != "skip" and not data.allow_incomplete:
        _refuse_strays(strays, source, data, findings.split)
    if data.missing_labels != "background" and not relabelled:
        _require_labels(source, findings.split)
    if data.missing_labels is None and not data.allow_incomplete:
        _refuse_half_labelled(unlabelled, source, findings.split)

    unread = sorted({stray.file for stray in strays.values()})
    findings.add("unused_label_file", "files that seem to contain labels of this split, not read", unread)
    other_files = [file for other in found.sources for file in other.label_files()]
    findings.add("other_format", "label files in another format or folder than the rest, read too", other_files)
    if data.missing_labels == "skip":
        findings.add("skipped_image", "images with no label file, left out", unlabelled)
        taken_out = set(images)
    else:
        advice = "" if data.missing_labels else "If they are not labelled yet, pass `--missing-labels skip`."
        findings.add("no_label_file", "images with no label file, taken as background", unlabelled, advice=advice)
        taken_out = relabelled
    return [replace(source, items=[item for item in source.items if item.image not in taken_out]), *found.sources]


def _refuse_strays(strays: dict[Path, Stray], source: ItemSource, data: DataSource, split: str) -> None:
    """`background` settles a doubt, but does not overrule boxes that are there."""
    certain = [stray for stray in strays.values() if stray.is_certain]
    refused = certain or ([] if data.missing_labels == "background" else list(strays.values()))
    if not refused:
        return
    choice = "To leave them out, pass `--missing-labels skip`." if certain else _CHOICE
    raise UserError(
        f"{source.origin}: {len(refused):,} of the images of '{split}' would be taken as background, but seem to have "
        f"labels that are not read. {refused[0].cause} {choice}"
    )


def _require_labels(source: ItemSource, split: str) -> None:
    if not any(item.labels for item in source.items):
        raise AbsentSplitError(
            f"{source.origin}: no image of '{split}' has a label file, such as "
            f"{usual_label_file(source.items[0].image)}. If they have no objects, pass `--missing-labels background`."
        )


def _refuse_half_labelled(unlabelled: list[Path], source: ItemSource, split: str) -> None:
    """Most of the split, or most of a folder that has some labels. A folder with none may be backgrounds."""
    totals = Counter(item.image.parent for item in source.items)
    counts = Counter(image.parent for image in unlabelled)
    declared = {folder for folder in counts if counts[folder] == totals[folder] and _is_named_background(folder)}
    doubtful = [image for image in unlabelled if image.parent not in declared]
    groups = [(f"'{split}'", doubtful, len(source.items) - sum(totals[folder] for folder in declared))]
    for folder, count in counts.items():
        if _FEW <= count < totals[folder] < 2 * count:
            groups.append((str(folder), [image for image in doubtful if image.parent == folder], totals[folder]))
    for where, images, total in groups:
        if len(images) > total / 2:
            raise UserError(
                f"{source.origin}: {len(images):,} of the {total:,} images of {where} have no label file, such as "
                f"{images[0]}. {_CHOICE}"
            )


def _is_named_background(folder: Path) -> bool:
    """`backgrounds`, or `negatives/images`."""
    return any(not _BACKGROUND_WORDS.isdisjoint(words_of(name)) for name in folder.parts[-2:])
