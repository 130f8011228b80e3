"""What is wrong with a data set only for the way that it is trained on."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from detector.config.card import MIN_TILE
from detector.data.records import Dataset, Findings, Problem, Split
from detector.data.symmetry.cues import Transform
from detector.data.symmetry.probe import SymmetryProbe
from detector.runtime import limits

# In pixels at the input size, of a box's shorter side. The finest stride is 8.
TOO_SMALL = 4
LARGE_ENOUGH = 8


def training_warnings(dataset: Dataset, imgsz: int, stride: int = 32, kept: Collection[int] = ()) -> list[Problem]:
    """`stride` is what the input size must be a multiple of.

    The classes in `kept` need no boxes, as the pretrained weights know them.
    """
    train = next(iter(dataset.splits.values()))
    names = [category.name for category in dataset.classes]
    findings = Findings(train.name)
    _judge_sizes(train, names, imgsz, stride, findings)

    untrained = untrained_classes(train, len(names))
    findings.add(
        "untrained_class",
        "classes with no training boxes, which a model cannot learn",
        [names[label] for label in untrained if label not in kept],
        advice="Add images of them to the training split.",
    )
    val = dataset.splits.get("val")
    if val is not None and val is not train:
        scored = val.objects.labels[~val.objects.crowd]
        unscored = np.setdiff1d(np.arange(len(names)), [*untrained, *np.unique(scored)])
        Findings("val", findings.problems).add(
            "unvalidated_class",
            "classes with no validation boxes, so that mAP says nothing of them",
            [names[label] for label in unscored],
            advice="Add images of them to the validation split.",
        )
    return findings.problems


def flip_warnings(probe: SymmetryProbe, flip: float, flipud: float = 0, rotate90: float = 0) -> list[Problem]:
    """For each transform that has a chance and changes classes. With no chance at all, no image is read."""
    findings = Findings(probe.train.name)
    transforms = [
        (flip, Transform.FLIP, "`train` uses --flip 0 for such data, unless it is given another value."),
        (flipud, Transform.FLIPUD, "Leave --flipud out, unless they can also appear that way up."),
        (rotate90, Transform.ROTATE90, "Leave --rotate90 out, unless they can also appear turned."),
    ]
    for chance, transform, advice in transforms:
        if chance:
            verdict = probe.verdict(transform)
            changed = [" / ".join(pair) for pair in verdict.pairs] + verdict.unpaired
            message = f"classes, or pairs of them, that {transform.value} changes"
            findings.add("mirrored_classes", message, changed, advice=advice)
    return findings.problems


def untrained_classes(split: Split, class_count: int) -> list[int]:
    return np.setdiff1d(np.arange(class_count), split.objects.labels[split.objects.usable]).tolist()


def shorter_sides(split: Split, imgsz: int) -> np.ndarray:
    """Of each box that is trained on, in pixels at the input size. NaN where its image's size is not known."""
    boxes = split.objects.take(split.objects.usable)
    sizes = split.images.sizes[boxes.images]
    longer_side = np.where(sizes.all(1), sizes.max(1), np.nan)
    return boxes.xywh[:, 2:].min(1) * imgsz / longer_side


def needed_imgsz(split: Split, imgsz: int, stride: int) -> int | None:
    """Where most boxes are too small to learn at `imgsz`, the size at which the median one is large enough."""
    return _enlarging_imgsz(shorter_sides(split, imgsz), imgsz, stride)


def tile_for(split: Split, imgsz: int, needed: int) -> int:
    """The tile that shows objects at `imgsz` as large as whole images would at `needed`."""
    longer_side = np.median(split.images.sizes.max(1))
    return max(int(longer_side * imgsz / needed) // MIN_TILE, 1) * MIN_TILE


def _enlarging_imgsz(sides: np.ndarray, imgsz: int, stride: int) -> int | None:
    sides = sides[~np.isnan(sides)]
    if (sides < TOO_SMALL).sum() <= len(sides) / 2:
        return None
    enough = imgsz * LARGE_ENOUGH / max(float(np.median(sides)), 1e-9)
    return math.ceil(enough / stride) * stride


def _judge_sizes(split: Split, names: Sequence[str], imgsz: int, stride: int, findings: Findings) -> None:
    """By class, as a class of tiny objects is lost whatever the size of the others."""
    sides = shorter_sides(split, imgsz)
    labels = split.objects.labels[split.objects.usable]
    small_classes = []
    remedies = []
    for label in np.unique(labels[sides < TOO_SMALL]):
        class_sides = sides[labels == label]
        needed = _enlarging_imgsz(class_sides, imgsz, stride)
        if needed is not None:
            small_classes.append(names[label])
            median = np.nanmedian(class_sides)
            remedies.append(f"'{names[label]}' has a median of {median:.1f} px: {_remedy(split, imgsz, needed)}.")
    message = f"classes too small to learn at --imgsz {imgsz}, as most of their boxes have a side under {TOO_SMALL} px"
    findings.add("small_box", message, small_classes, advice=" ".join(remedies))


def _remedy(split: Split, imgsz: int, needed: int) -> str:
    tile = f"--tile {tile_for(split, imgsz, needed)}"
    if needed > limits.IMAGE_SIDE:
        return f"no --imgsz would do, so use {tile}, and make sure that its boxes are in pixels"
    return f"use --imgsz {needed} or {tile} to make it {LARGE_ENOUGH}"
