"""Check a split's images and boxes against each other. What cannot be used is counted and reported."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from detector.data.formats.box_formats import outside
from detector.data.formats.sources import AbsentSplitError
from detector.data.records import Findings, Images, Objects, Split
from detector.data.splitting import appearance
from detector.errors import UserError
from detector.media.images import OversizedImageError, Probe, UnreadableImageError, probe_image
from detector.ops.boxes import area, xywh_to_xyxy
from detector.ops.categories import spelling_key
from detector.preprocess.pixel_range import describe, greys_kept
from detector.runtime import install
from detector.runtime.cores import usable_cores

FLAT = 8  # shades of grey
# A stated size may be off by the larger of these, as rounding and a codec's padding (1088 for 1080) make it.
SLACK_PIXELS = 2
SLACK_FRACTION = 0.01
SAMPLED_ABOVE = 2000  # images in a split
SAMPLE = 500


def audit_images(
    split: Split, findings: Findings, decode: bool, viewer_frame: bool, only_sample: bool = False
) -> Split:
    """Measure every file, settle its orientation, and leave out those that cannot be read.

    `viewer_frame` says that the format puts its boxes on the image as a viewer shows it. With `only_sample`, most
    images of a large split are not decoded. Those get a random digest, by which a hold-out can still be drawn.
    """
    is_sampled = only_sample and len(split) > SAMPLED_ABOVE
    random = np.random.default_rng(0)
    is_decoded = random.permutation(len(split)) < SAMPLE if is_sampled else np.full(len(split), decode)
    attempts, appearances = _probe_all(split.images, is_decoded)
    readable = np.array([probe is not None for probe in attempts], bool)
    _report_unreadable(split, readable, findings)
    split = replace(split, images=replace(split.images, appearances=appearances)).subset(readable)
    probes = [probe for probe in attempts if probe]

    images = _with_real_sizes(split, probes, findings, viewer_frame)
    paged = np.array([probe.pages > 1 for probe in probes], bool)
    message = "images with several pages or frames, of which only the first is read"
    findings.add("extra_pages", message, images.files[paged], advice="Save each page as a file of its own.")
    extents = np.array([probe.extent or (np.nan, np.nan) for probe in probes], np.float64).reshape(-1, 2)
    digests = np.array([probe.digest for probe in probes], np.uint64)
    if is_sampled:
        digests = np.where(digests == 0, random.integers(2**64, size=len(digests), dtype=np.uint64), digests)
    pixel_digests = np.array([probe.pixel_digest for probe in probes], np.uint64)
    return replace(split, images=replace(images, digests=digests, pixel_digests=pixel_digests, extents=extents))


def _probe_all(images: Images, is_decoded: np.ndarray) -> tuple[list[Probe | None], np.ndarray]:
    """Each file's probe, or None if it cannot be read, and the perceptual hashes."""
    appearances = images.appearances.copy()
    can_hash = install.has("imagehash")

    def probe_file(row: int, path: str) -> Probe | None:
        try:
            probe = probe_image(path, is_decoded[row])
        except OversizedImageError:
            raise
        except UnreadableImageError:
            return None
        if probe.thumbnail is not None and can_hash:
            appearances[row] = appearance.describe(probe.thumbnail)
        return probe._replace(thumbnail=None)

    files = images.files.tolist()
    pool = ThreadPoolExecutor(min(usable_cores(), 16))
    try:
        return list(pool.map(probe_file, range(len(files)), files)), appearances
    finally:
        pool.shutdown(cancel_futures=True)


def _report_unreadable(split: Split, readable: np.ndarray, findings: Findings) -> None:
    files = split.images.files
    missing = np.zeros(len(split), bool)
    missing[~readable] = [not os.path.exists(file) for file in files[~readable]]
    if len(split) and missing.all():
        raise AbsentSplitError(
            f"{split.source}: its images are missing, such as {files[0]}. Restore them. To check the labels alone, use "
            "`detector check --labels-only`."
        )
    if len(split) and not readable.any():
        raise UserError(f"{split.source}: none of its images can be read, such as {files[0]}. Restore them.")
    for cause, rows in (("missing", missing), ("unreadable", ~readable & ~missing)):
        boxes = int(rows[split.objects.images].sum())
        findings.add(f"{cause}_image", f"{cause} images, left out with their boxes", files[rows], boxes=boxes)


def refuse_mostly_missing(split: Split, findings: Findings, lost: list[str]) -> None:
    """`split` has the images that were read. `lost` names the absent ones that its format left out beforehand."""
    left_out = [
        problem
        for problem in findings.problems
        if problem.split == split.name and problem.kind in ("missing_image", "unreadable_image")
    ]
    unusable = len(lost) + sum(problem.count for problem in left_out)
    if unusable <= len(split):
        return
    unreadable = sum(problem.count for problem in left_out if problem.kind == "unreadable_image")
    cause = "are missing" if not unreadable else "cannot be read"
    if 0 < unreadable < unusable:
        cause = f"are missing ({unusable - unreadable:,}) or cannot be read ({unreadable:,})"
    example = left_out[0].examples[0] if left_out else lost[0]
    raise AbsentSplitError(
        f"{split.source}: {unusable:,} of the {unusable + len(split):,} images of '{split.name}' {cause}, such as "
        f"{example}. That leaves only {len(split):,}. Restore the images, or remove their labels."
    )


def _with_real_sizes(split: Split, probes: list[Probe], findings: Findings, viewer_frame: bool) -> Images:
    """An EXIF rotation applies unless the stated size is nearer to that of the image as it is stored."""
    files = split.images.files
    stated = split.images.sizes
    orientations = np.array([probe.orientation for probe in probes], np.int64)
    stored = np.array([probe.size for probe in probes], np.int64).reshape(-1, 2)
    shown = np.where(orientations[:, None] >= 5, stored[:, ::-1], stored)

    def difference(sizes: np.ndarray) -> np.ndarray:
        return np.where(stated > 0, np.abs(stated - sizes), 0)

    off_shown = difference(shown).sum(1)
    off_stored = difference(stored).sum(1)
    apply_exif = off_shown <= off_stored
    sizes = np.where(apply_exif[:, None], shown, stored)

    too_far = (difference(sizes) > np.maximum(SLACK_PIXELS, SLACK_FRACTION * sizes)).any(1)
    if too_far.any():
        row = too_far.argmax()
        height, width = stated[row]
        real_height, real_width = shown[row]
        raise UserError(
            f"{split.source}: it states the size {width}x{height} for {files[row]}, but that image is "
            f"{real_width}x{real_height} ({too_far.sum():,} images differ), so its boxes would be misplaced. Use the "
            "images that were labelled, or correct 'width' and 'height' and scale the boxes."
        )
    message = "images whose stated size is slightly off, read at their real size with their boxes as written"
    findings.add("size_mismatch", message, files[difference(sizes).any(1)])
    if not viewer_frame:
        message = "images with an EXIF rotation that their stated size cannot confirm, turned as viewers show them"
        findings.add("ambiguous_rotation", message, files[(orientations > 1) & (off_shown == off_stored)])
    return replace(split.images, sizes=sizes, apply_exif=apply_exif)


def audit_contrast(split: Split, findings: Findings) -> None:
    """One rule serves the whole data set, so an image with an unusual range may still lose its contrast."""
    extents = split.images.extents
    has_contrast = extents[:, 1] > extents[:, 0]
    flattened = has_contrast & (greys_kept(extents, split.images.pixel_range) < FLAT)
    message = f"images of more than 8 bits that keep under {FLAT} grey levels, kept"
    findings.add("flat_image", message, split.images.files[flattened], advice=describe(split.images.pixel_range))


def audit_repeated_files(split: Split, findings: Findings, leave_out: bool) -> Split:
    """Two records that give one file different boxes were often two pictures, of which one overwrote the other."""
    files = split.images.files.tolist()
    uses = Counter(files)
    box_sets = defaultdict(set)
    for position, file in enumerate(files):
        if uses[file] > 1:
            objects = split.objects.of(position)
            box_sets[file].add(frozenset(zip(objects.labels.tolist(), map(tuple, objects.xywh.tolist()), strict=True)))
    disputed = [file for file, sets in box_sets.items() if len(sets) > 1]
    if not disputed:
        return split

    advice = "Give each picture a name of its own, or each file one record."
    if not leave_out:
        findings.add("conflicting_labels", "file names that have two sets of boxes", disputed, advice=advice)
        return split
    keep = np.array([len(box_sets.get(file, ())) < 2 for file in files], bool)
    if not keep.any():
        raise UserError(
            f"{split.source}: one file, {disputed[0]}, has two sets of boxes, and no image is left. {advice}"
        )
    message = "image files that have two sets of boxes, left out with both"
    findings.add("conflicting_labels", message, disputed, boxes=int((~keep)[split.objects.images].sum()), advice=advice)
    return split.subset(keep)


def audit_boxes(split: Split, findings: Findings, has_areas: bool) -> Split:
    """Mark the boxes to train on, and settle every area."""
    objects = split.objects
    sizes = split.images.sizes[objects.images]
    sides = objects.xywh[:, 2:]

    def report(kind: str, message: str, rows: np.ndarray, dropped: bool = False) -> None:
        boxes = int((rows & ~objects.crowd).sum()) if dropped else 0  # crowd regions are counted apart
        findings.add(kind, message, split.images.files[objects.images[rows]], boxes)

    empty = sides.min(1) <= 0
    far_corners = np.where(sizes > 0, sizes, np.inf)[:, ::-1]
    visible = xywh_to_xyxy(objects.xywh).clip(0, np.tile(far_corners, 2))
    gone = ~empty & (area(visible) <= 0)
    present = ~empty & ~gone
    repeated = present & repeated_objects(objects)
    report("empty_box", "empty boxes, not trained on", empty, dropped=True)
    report("outside_box", "boxes wholly outside their image, not trained on", gone, dropped=True)
    report("clipped_box", "boxes partly outside their image, clipped", present & outside(objects.xywh, sizes))
    report("duplicate_box", "duplicate boxes, trained on once", repeated, dropped=True)

    # A mask's area may pass its box's by a pixel on each side, from rounding alone.
    credible = (objects.areas > 0) & (objects.areas <= (sides + 1).prod(1))
    if has_areas:
        message = "areas that are missing, zero or larger than their box, replaced by the box's area"
        report("area_replaced", message, ~credible & ~empty)
    areas = np.where(credible, objects.areas, sides.clip(0).prod(1))
    return replace(split, objects=replace(objects, areas=areas, usable=present & ~objects.crowd & ~repeated))


def repeated_objects(objects: Objects) -> np.ndarray:
    """Which objects equal an earlier one."""
    xywh = objects.xywh + 0.0  # turns -0.0 into 0.0
    keys = np.ascontiguousarray(np.column_stack([objects.images, objects.labels, objects.crowd, xywh]))
    key_bytes = keys.view(f"V{keys.itemsize * keys.shape[1]}").ravel()  # which sort much faster than rows
    _, first_rows = np.unique(key_bytes, return_index=True)
    repeats = np.ones(len(keys), bool)
    repeats[first_rows] = False
    return repeats


def audit_overlap(split: Split, earlier: list[Split], findings: Findings) -> None:
    """Report images that occur twice: by their pixels, or by name and size where no file was read."""
    opened = bool(split.images.digests.any())

    def keys_of(images: Images) -> list[object]:
        if opened:
            return [digest or file for digest, file in zip(images.pixel_digests.tolist(), images.files, strict=True)]
        return list(zip(images.files, map(tuple, images.sizes), strict=True))

    keys = keys_of(split.images)
    for other in earlier:
        other_keys = set(keys_of(other.images))
        shared = np.array([key in other_keys for key in keys], bool)
        same = "that are also" if opened else "with the name and size of one"
        message = f"images {same} in '{other.name}' (one image in two splits flatters the scores)"
        findings.add("shared_image", message, split.images.files[shared])
    first_positions: dict[object, int] = {}
    again = np.array([first_positions.setdefault(key, position) != position for position, key in enumerate(keys)], bool)
    findings.add("duplicate_image", "duplicate images within the split, kept", split.images.files[again])


def audit_classes(split: Split, earlier: list[Split], findings: Findings) -> None:
    uses = Counter(category.name for category in split.categories)
    repeated = [name for name, count in uses.items() if count > 1]
    findings.add("merged_class", "names that several ids have, each taken as one class", repeated)
    if earlier:
        known = {category.name for category in earlier[0].categories}
        strangers = [name for name in uses if name not in known]
        findings.add("unmatched_class", f"classes that '{earlier[0].name}' does not have", strangers)


def audit_spelling(splits: Iterable[Split], findings: Findings) -> None:
    """Such classes stay apart, since `a` and `A` are two letters, and `Bishop` and `bishop` two sides in chess."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(category.name for split in splits for category in split.categories):
        spellings[spelling_key(name)].append(name)
    findings.add(
        "similar_classes",
        "names that differ only in capitals or separators, kept as classes of their own",
        [" / ".join(names) for names in spellings.values() if len(names) > 1],
        advice="If they are one class, merge them with --rename.",
    )
