"""Read the splits of one source, and check them against its images and against each other."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from detector.config.data_source import DataSource
from detector.data import audit
from detector.data.classes import joined_by_name
from detector.data.finding import FoundSource
from detector.data.formats import box_formats
from detector.data.formats.missing_labels import sources_to_read
from detector.data.formats.sources import WHOLE, AbsentSplitError, Labels, Layout
from detector.data.formats.walk import files_in, report_unused_images
from detector.data.records import Findings, Images, Problem, Split
from detector.data.videos import audit_videos
from detector.errors import UserError


@dataclass
class Reading:
    """One source, with the classes that its files state."""

    splits: dict[str, Split] = field(default_factory=dict)  # by their names in the whole
    problems: list[Problem] = field(default_factory=list)
    label_files: list[Path] = field(default_factory=list)


def read_source(
    source: FoundSource, data: DataSource, names: Collection[str], labels_only: bool, needs_all: bool
) -> Reading:
    """Those of the splits `names` that it has. Without `needs_all`, one that is absent after the first is reported."""
    layout = source.layout
    own_names = {source.splits[name]: name for name in names if name in source.splits}
    if not own_names:
        return Reading()
    reading = Reading(problems=[problem for problem in layout.problems if problem.split in (WHOLE, *own_names)])
    needs_images = needs_all or not labels_only  # a score on the few that are there would mislead
    listed: set[str] = set()
    for own_name, name in own_names.items():
        findings = Findings(own_name, reading.problems)
        try:
            sources = sources_to_read(layout, data, findings)
            parts = [part.read(findings, labels_only) for part in sources]
            split = _joined([_audited(labels, findings, not labels_only, data.decodes_sample) for labels in parts])
            if needs_images and not data.allow_incomplete:
                audit.refuse_mostly_missing(split, findings, layout.lost_images[own_name])
        except AbsentSplitError as error:
            if needs_all or not reading.splits:
                raise
            findings.add("absent_split", "splits that are absent, not checked", [own_name], advice=str(error))
            continue
        listed.update(os.path.abspath(file) for labels in parts for file in labels.listed)
        reading.label_files += [file for part in sources for file in part.label_files()]
        earlier = list(reading.splits.values())
        audit.audit_overlap(split, earlier, findings)
        audit_videos(split, earlier, findings)
        audit.audit_classes(split, earlier, findings)
        reading.splits[name] = split

    audit.audit_spelling(reading.splits.values(), Findings(WHOLE, reading.problems))
    _report_unused_files(layout, reading, listed)
    return reading


def _report_unused_files(layout: Layout, reading: Reading, listed: set[str]) -> None:
    findings = Findings(WHOLE, reading.problems)
    if len(reading.splits) == len(layout.sources):  # splits may share a folder, so only now is a file in none
        nearby = files_in(map(Path, {os.path.dirname(file) for file in listed}))
        report_unused_images([file for file in nearby if str(file) not in listed], findings)
    if layout.other_formats:
        read_files = set(map(Path.absolute, reading.label_files))
        unread = [file for file in layout.other_formats if file.absolute() not in read_files]
        findings.add("unused_label_file", "label files in a second format, not read", unread)


def _audited(labels: Labels, findings: Findings, decode: bool, only_sample: bool) -> Split:
    split = labels.split
    if labels.has_images:
        split = audit.audit_images(split, findings, decode, labels.viewer_frame, only_sample)
    split = _in_pixels(split, labels.box_format)
    split = _upright(split, labels, findings)
    split = audit.audit_repeated_files(split, findings, leave_out=labels.has_images)
    return audit.audit_boxes(split, findings, has_areas=labels.has_areas).with_layouts()


def _joined(parts: list[Split]) -> Split:
    """The parts of a split with one label file an image, each in a format of its own."""
    if len(parts) == 1:
        return parts[0]
    whole = joined_by_name(parts)
    ids = Images.of_files(list(map(Path, whole.images.files))).ids
    return replace(whole, images=replace(whole.images, ids=ids))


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
