"""Hold a split's images and boxes against each other. What cannot be used is counted and reported."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from detector.data.formats.box_formats import outside
from detector.data.formats.sources import AbsentSplitError
from detector.data.records import Findings, Split
from detector.data.splitting import appearance
from detector.errors import UserError
from detector.media.images import OversizedImageError, Probe, UnreadableImageError, probe_image
from detector.ops.boxes import area, xywh_to_xyxy
from detector.preprocess.pixel_range import describe, greys_kept
from detector.runtime.cores import usable_cores

FLAT = 8  # grey levels


def audit_images(split: Split, findings: Findings, decode: bool, viewer_frame: bool) -> Split:
    """Measure every file, settle its orientation, and leave out those that cannot be read.

    `viewer_frame` says that the format puts its boxes on the image as a viewer shows it.
    """

    appearances = split.images.appearances.copy()

    def probe(row: int, path: str) -> Probe | None:
        try:
            probed = probe_image(path, decode)
            if probed.thumbnail is not None:
                appearances[row] = appearance.describe(probed.thumbnail)
            return probed._replace(thumbnail=None)
        except OversizedImageError:
            raise
        except UnreadableImageError:
            return None

    files = split.images.files.tolist()
    pool = ThreadPoolExecutor(min(usable_cores(), 16))
    try:
        probes = list(pool.map(probe, range(len(files)), files))
    finally:
        pool.shutdown(cancel_futures=True)
    failed = [file for file, found in zip(files, probes, strict=True) if found is None]
    missing = {file for file in failed if not os.path.exists(file)}
    if files and len(failed) == len(files):
        refusal = AbsentSplitError if len(missing) == len(set(files)) else UserError
        raise refusal(f"{split.source}: none of its images can be read, such as {failed[0]}. Restore them.")
    boxes = np.bincount(split.objects.images, minlength=len(files))
    for cause, names in (("missing", missing), ("unreadable", set(failed) - missing)):
        rows = np.array([file in names for file in files], bool)
        message = f"{cause} images, left out with their boxes"
        findings.add(f"{cause}_image", message, split.images.files[rows], boxes=int(boxes[rows].sum()))

    split = replace(split, images=replace(split.images, appearances=appearances))
    split = split.subset(np.array([found is not None for found in probes], bool))
    read = [found for found in probes if found]
    stored = np.array([found.size for found in read], np.int64).reshape(-1, 2)
    orientation = np.array([found.orientation for found in read], np.int64)
    shown = np.where(orientation[:, None] >= 5, stored[:, ::-1], stored)
    stated = split.images.sizes
    as_shown, as_stored = (((stated == size) | (stated == 0)).all(1) for size in (shown, stored))
    if len(wrong := np.flatnonzero(~as_shown & ~as_stored)):
        (height, width), (real_height, real_width) = stated[wrong[0]], shown[wrong[0]]
        raise UserError(
            f"{split.source}: it states the size {width}x{height} for {split.images.files[wrong[0]]}, but that image "
            f"is {real_width}x{real_height} ({len(wrong):,} images differ), so its boxes would be misplaced. Use the "
            "images that were labelled, or correct 'width' and 'height' and scale the boxes."
        )
    if not viewer_frame:
        findings.add(
            "ambiguous_rotation",
            "images with an EXIF rotation that their stated size cannot confirm, turned as viewers show them",
            split.images.files[(orientation > 1) & as_shown & as_stored],
        )
    paged = np.array([found.pages > 1 for found in read], bool)
    message = "images with several pages or frames, of which only the first is read"
    findings.add("extra_pages", message, split.images.files[paged], advice="Save each page as a file of its own.")
    extents = np.array([found.extent or (np.nan, np.nan) for found in read], np.float64).reshape(-1, 2)
    digests = np.array([found.digest for found in read], np.uint64)
    sizes = np.where(as_shown[:, None], shown, stored)
    images = replace(split.images, sizes=sizes, apply_exif=as_shown, digests=digests, extents=extents)
    return replace(split, images=images)


def audit_contrast(split: Split, findings: Findings) -> None:
    """One rule serves the whole data set, so an image with an unusual range may still lose its contrast."""
    extents = split.images.extents
    flattened = (extents[:, 1] > extents[:, 0]) & (greys_kept(extents, split.images.pixel_range) < FLAT)
    message = f"images of more than 8 bits that keep under {FLAT} grey levels, kept"
    findings.add("flat_image", message, split.images.files[flattened], advice=describe(split.images.pixel_range))


def audit_boxes(split: Split, findings: Findings, has_areas: bool) -> Split:
    """Mark the boxes to train on, and settle every area."""
    objects = split.objects
    sizes, sides = split.images.sizes[objects.images], objects.xywh[:, 2:]

    def report(kind: str, message: str, rows: np.ndarray, dropped: bool = False) -> None:
        boxes = int((rows & ~objects.crowd).sum()) if dropped else 0  # crowd regions are counted apart
        findings.add(kind, message, split.images.files[objects.images[rows]], boxes)

    empty = sides.min(1) <= 0
    visible = xywh_to_xyxy(objects.xywh).clip(0, np.tile(np.where(sizes > 0, sizes, np.inf)[:, ::-1], 2))
    gone = ~empty & (area(visible) <= 0)
    keys = np.column_stack([objects.images, objects.labels, objects.crowd, objects.xywh + 0.0])
    repeated = np.ones(len(keys), bool)
    repeated[np.unique(np.ascontiguousarray(keys).view("V56").ravel(), return_index=True)[1]] = False
    repeated &= ~empty & ~gone
    report("empty_box", "empty boxes, not trained on", empty, dropped=True)
    report("outside_box", "boxes wholly outside their image, not trained on", gone, dropped=True)
    report("clipped_box", "boxes partly outside their image, clipped", outside(objects.xywh, sizes) & ~gone & ~empty)
    report("duplicate_box", "duplicate boxes, trained on once", repeated, dropped=True)

    # A mask's area may pass its box's by a pixel on each side, from rounding alone.
    credible = (objects.areas > 0) & (objects.areas <= (sides + 1).prod(1))
    if has_areas:
        message = "areas that are missing, zero or larger than their box, replaced by the box's area"
        report("area_replaced", message, ~credible & ~empty)
    areas = np.where(credible, objects.areas, sides.clip(0).prod(1))
    return replace(split, objects=replace(objects, areas=areas, usable=~(objects.crowd | empty | gone | repeated)))


def audit_overlap(split: Split, earlier: list[Split], findings: Findings) -> None:
    """Report images that occur twice: by their bytes, or by name and size where no file was read."""
    opened = bool(split.images.digests.any())

    def keys(other: Split) -> list[object]:
        images = other.images
        return images.digests.tolist() if opened else list(zip(images.files, map(tuple, images.sizes), strict=True))

    own = keys(split)
    for other in earlier:
        seen = set(keys(other))
        same = "that are also" if opened else "with the name and size of one"
        message = f"images {same} in '{other.name}' (one image in two splits flatters the scores)"
        findings.add("shared_image", message, split.images.files[np.array([key in seen for key in own], bool)])
    first = {key: position for position, key in reversed(list(enumerate(own)))}
    again = np.array([first[key] != position for position, key in enumerate(own)], bool)
    findings.add("duplicate_image", "duplicate images within the split, kept", split.images.files[again])
