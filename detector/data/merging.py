"""Join the splits of several sources. A class that a source does not list is unknown in its images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from detector.data.classes import SHOWN_CLASSES
from detector.data.finding import Found
from detector.data.formats.sources import WHOLE
from detector.data.records import Findings, Images, Problem, Split, id_key, texts
from detector.data.repeats import PRECEDENCE, merged_repeats, without_those_of
from detector.errors import some
from detector.ops.categories import Category, rename_to_type


def as_part(split: Split, source: int, classes: Sequence[Category], is_background: bool) -> Split:
    """`split` is relabelled already, and its `categories` are those that it lists of the `classes`."""
    listed = {category.name for category in split.categories}
    unknown = np.array([not is_background and category.name not in listed for category in classes], bool)
    images = replace(
        split.images,
        sources=np.full(len(split), source),
        unknown=np.tile(unknown, (len(split), 1)),
        videos=texts([video and f"{source + 1}: {video}" for video in split.images.videos.tolist()]),
    )
    return replace(split, images=images)


def merged_splits(
    found: Found,
    parts: Sequence[Mapping[str, Split]],
    classes: list[Category],
    unread: Mapping[str, Images],
    problems: list[Problem],
) -> dict[str, Split]:
    """`parts` has each source's splits. `unread` has the images of splits that are only compared with."""
    source_names = found.source_names
    _report_unknown(parts, source_names, classes, Findings(WHOLE, problems))
    parts = _with_distinct_ids(parts, source_names)
    scored = dict(unread)
    splits = {}
    for name in PRECEDENCE:
        of_split = [own[name] for own in parts if name in own]
        if not of_split:
            continue
        findings = Findings(name, problems)
        split = of_split[0].joined(*of_split[1:])
        split = replace(split, name=name, source=str(found), categories=classes, source_names=source_names)
        split = replace(split, dropped_categories=())  # the sources' own ids mean nothing in the whole
        for scored_name in PRECEDENCE[: PRECEDENCE.index(name)]:
            if scored_name in scored:
                split = without_those_of(split, scored_name, scored[scored_name], findings)
        scored[name] = split.images
        splits[name] = _only_labelled(merged_repeats(split, found.unsplit, findings), findings)
    return {name: splits[name] for name in found.split_names if name in splits}


def _only_labelled(split: Split, findings: Findings) -> Split:
    """An image in which every class is unknown can neither teach nor be scored."""
    is_idle = np.count_nonzero(~split.images.unknown, axis=1) == 0
    message = "images of sources that label none of the classes that are kept, left out"
    findings.add("unlabelled_image", message, split.images.files[is_idle])
    split = split.subset(~is_idle) if is_idle.any() else split
    if split.images.unknown.any():
        return split
    return replace(split, images=replace(split.images, unknown=split.images.unknown[:, :0]))


def _with_distinct_ids(parts: Sequence[Mapping[str, Split]], source_names: Sequence[str]) -> list[dict[str, Split]]:
    """Where two sources use one id, each image's id begins with its source's name."""
    ids = [{id_key(one) for split in own.values() for one in split.images.ids} for own in parts]
    are_distinct = len(set().union(*ids)) == sum(map(len, ids))

    def with_prefix(split: Split, prefix: str) -> Split:
        new_ids = np.array([f"{prefix}/{image_id}" for image_id in split.images.ids], object)
        return replace(split, images=replace(split.images, ids=new_ids))

    return [
        {name: split if are_distinct else with_prefix(split, source_name) for name, split in own.items()}
        for own, source_name in zip(parts, source_names, strict=True)
    ]


def _report_unknown(
    parts: Sequence[Mapping[str, Split]], source_names: Sequence[str], classes: Sequence[Category], findings: Findings
) -> None:
    """Two sources that each lack a class of the other's may only have named it differently."""
    names = np.array([category.name for category in classes], object)
    is_listed = {}
    for own, source_name in zip(parts, source_names, strict=True):
        listed = {category.name for split in own.values() for category in split.categories}
        if listed:
            is_listed[source_name] = np.array([name in listed for name in names], bool)
    lacking = []
    advice = ""
    for position, (source_name, has) in enumerate(is_listed.items()):
        if not has.all():
            lacking.append(f"{source_name} (which lacks {some(names[~has].tolist())})")
        for earlier_name, earlier_has in list(is_listed.items())[:position]:
            only_here = names[has & ~earlier_has].tolist()
            only_there = names[earlier_has & ~has].tolist()
            if only_here and only_there and not advice:
                advice = (
                    f"Only {earlier_name} has {some(only_there, SHOWN_CLASSES)}, and only {source_name} has "
                    f"{some(only_here, SHOWN_CLASSES)}. If any of those are one class, merge them, as with "
                    f"`{rename_to_type(only_here, only_there)}`."
                )
    message = "sources that do not list every class, which is then unknown in their images and not background"
    findings.add("unknown_class", message, lacking, advice=advice)
