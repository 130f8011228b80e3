"""An image that several sources have counts once."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detector.data.records import Findings, Images, Split

# An image that is scored must not be trained on, so it stays in the first of these splits that has it.
PRECEDENCE = "val", "test", "train"
NOBODY = -1  # in place of the rank of the copy whose labels count


def without_those_of(split: Split, scored_name: str, scored: Images, findings: Findings) -> Split:
    """Less the images that another source has in a split of higher precedence."""
    keys = _keys(split.images)
    scored_keys = _keys(scored)
    is_repeat = np.zeros(len(split), bool)
    for source in np.unique(split.images.sources):
        rows = (split.images.sources == source) & (keys != 0)
        is_repeat[rows] = np.isin(keys[rows], scored_keys[scored.sources != source])
    message = f"images that another source has in '{scored_name}', counted only there"
    boxes = int(is_repeat[split.objects.images].sum())
    findings.add("repeated_image", message, split.images.files[is_repeat], boxes=boxes)
    return split.subset(~is_repeat) if is_repeat.any() else split


def merged_repeats(split: Split, unsplit: Sequence[int], findings: Findings) -> Split:
    """Each image stays in the first source that has it, or in the first that is not among the `unsplit`.

    It gets every class that any of its copies is labelled for. Of each class it gets the boxes of the last source, as
    corrections come later, but a copy with no boxes at all overrules none that has some.
    """
    images = split.images
    homes = _homes(images, unsplit)
    is_repeat = images.sources != images.sources[homes]
    if not is_repeat.any():
        return split
    findings.add("repeated_image", "images that another source has too, counted once", images.files[is_repeat])

    copies = _labelled_copies(split, homes, is_repeat)
    kept_rows, groups = np.unique(homes[copies], return_inverse=True)
    has_boxes = np.isin(copies, split.objects.images)
    ranks = images.sources[copies] + has_boxes * len(split.source_names)
    is_listed = ~images.unknown[copies]
    # A copy that is said to show nothing, beside one with boxes, is not labelled yet.
    is_listed[~has_boxes & is_listed.all(axis=1) & np.isin(groups, groups[has_boxes])] = False
    best_ranks = np.full((len(kept_rows), is_listed.shape[1]), NOBODY)
    np.maximum.at(best_ranks, groups, np.where(is_listed, ranks[:, None], NOBODY))
    counts = is_listed & (best_ranks[groups] == ranks[:, None])  # [copies, classes]
    _report_disputes(split, copies, groups, is_listed, counts, findings)

    is_read = np.broadcast_to(~is_repeat[:, None], images.unknown.shape).copy()
    is_read[copies] = counts
    new_rows = np.arange(len(split))
    new_rows[copies] = homes[copies]
    objects = split.objects.take(is_read[split.objects.images, split.objects.labels])
    objects = replace(objects, images=new_rows[objects.images])
    objects = objects.take(np.argsort(objects.images, kind="stable"))
    unknown = images.unknown.copy()
    unknown[kept_rows] = best_ranks == NOBODY
    return replace(split, images=replace(images, unknown=unknown), objects=objects).subset(~is_repeat)


def _keys(images: Images) -> np.ndarray:
    """Equal for equal pixels, or for one file where none was decoded. 0 equals nothing."""
    keys = images.pixel_digests.copy()
    for row in np.flatnonzero(keys == 0):
        if os.path.exists(file := images.files[row]):
            keys[row] = abs(hash(os.path.realpath(file)))
    return keys


def _homes(images: Images, unsplit: Sequence[int]) -> np.ndarray:
    """For each image, the row of its copy that stays."""
    keys = _keys(images)
    order = np.argsort(np.isin(images.sources, unsplit), kind="stable")
    distinct_keys, firsts = np.unique(keys[order], return_index=True)
    homes = order[firsts[np.searchsorted(distinct_keys, keys)]]
    return np.where(keys == 0, np.arange(len(keys)), homes)


def _labelled_copies(split: Split, homes: np.ndarray, is_repeat: np.ndarray) -> np.ndarray:
    """The rows whose labels are merged: one from each source, if its boxes lie on the image the same way up."""
    images = split.images
    is_upright = (images.sizes == images.sizes[homes]).all(axis=1) & (images.apply_exif == images.apply_exif[homes])
    rows = np.flatnonzero(np.isin(homes, homes[is_repeat]) & is_upright)
    _, firsts = np.unique(homes[rows] * len(split.source_names) + images.sources[rows], return_index=True)
    return np.sort(rows[firsts])


def _report_disputes(
    split: Split, copies: np.ndarray, groups: np.ndarray, is_listed: np.ndarray, counts: np.ndarray, findings: Findings
) -> None:
    """Formats round differently, so the copies' boxes are compared by their number and the sums of their sides."""
    objects = split.objects.take(np.isin(split.objects.images, copies))
    cells = np.searchsorted(copies, objects.images), objects.labels
    boxes = np.zeros(is_listed.shape)
    sums = np.zeros(is_listed.shape)
    np.add.at(boxes, cells, 1)
    np.add.at(sums, cells, objects.xywh @ [1, 2, 3, 4])

    def differences(values: np.ndarray) -> np.ndarray:
        counted = np.zeros((groups.max() + 1, values.shape[1]))
        np.add.at(counted, groups, values * counts)
        return np.abs(values - counted[groups])

    is_overruled = is_listed & ((differences(boxes) > 0) | (differences(sums) > 10 * boxes))
    is_overruled[~is_listed.any(axis=1)] = True
    findings.add(
        "overruled_labels",
        "copies that another source labels differently, whose labels are not used",
        split.images.files[copies[is_overruled.any(axis=1)]],
        boxes=int(boxes[is_overruled].sum()),
        advice="The last source that has boxes there decides.",
    )
