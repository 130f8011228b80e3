"""`detector check`: what a data set contains, and what is wrong with it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from detector.config.card import PixelRange
from detector.config.settings import CheckSettings
from detector.data.advice import TOO_SMALL, flip_warnings, shorter_sides, training_warnings
from detector.data.dataset import open_dataset
from detector.data.finding import find_sources
from detector.data.records import Dataset, Problem, Split
from detector.data.splitting.leaks import leak_problems, leaking
from detector.data.symmetry.probe import SymmetryProbe
from detector.ops.boxes import xywh_to_xyxy
from detector.ops.categories import Category
from detector.ops.ranks import ranks
from detector.preprocess.letterbox import letterbox
from detector.runtime.display import Displayed
from detector.runtime.files import claim_folder
from detector.runtime.outputs import OutputFolder, OutputKind, open_out, write_together
from detector.viz.drawing import draw_boxes, encode_image, sheet

SAMPLES = 16  # images of each split that are drawn
SAMPLE_SIZE = 416, 416


@dataclass(frozen=True)
class ClassCount:
    """Boxes usable for training, by COCO's sizes: under 32 x 32 pixels, under 96 x 96, and larger."""

    name: str
    boxes: int
    small: int
    medium: int
    large: int
    too_small: int  # of those, the boxes with a side under `TOO_SMALL` pixels at the input size


@dataclass(frozen=True)
class SourceCount:
    """One source's part of a split."""

    name: str
    images: int
    boxes: int
    backgrounds: int
    per_class: list[ClassCount]
    unknown_classes: list[str]  # that none of its images is labelled for


@dataclass(frozen=True)
class SplitCount:
    name: str
    images: int
    boxes: int
    crowds: int
    backgrounds: int
    per_class: list[ClassCount]
    samples: Path | None
    leak_share: float | None = None  # of its images, those with a near copy in `train`; None if unknown
    per_source: list[SourceCount] = field(default_factory=list)  # where the data has several


@dataclass(frozen=True)
class Checked(Displayed):
    classes: list[dict[str, Any]]
    splits: list[SplitCount]
    problems: list[Problem]
    imgsz: int
    pixel_range: PixelRange


def check(settings: CheckSettings) -> Checked:
    found = find_sources(settings.data_source(settings.data))
    folder = None
    if settings.out and not settings.labels_only:
        folder = open_out(settings.out, OutputKind.SAMPLES, [f"{name}.jpg" for name in found.split_names])
    dataset = open_dataset(found, settings.labels_only)
    samples = {} if settings.labels_only else _write_samples(dataset, folder)

    splits = []
    problems = list(dataset.problems)
    train = dataset.splits.get("train")
    for split in dataset.splits.values():
        leak_share = None
        if train is not None and split is not train and len(split):
            leaks = leaking(split.images, train.images)
            problems += leak_problems(split, train.images, leaks)
            if leaks.any() or not settings.labels_only:  # names alone can show a leak, but not that there is none
                leak_share = float(leaks.mean())
        count = SplitCount(
            name=split.name,
            images=len(split),
            boxes=int(split.objects.usable.sum()),
            crowds=int(split.objects.crowd.sum()),
            backgrounds=_count_backgrounds(split),
            per_class=_count_classes(split, dataset.classes, settings.imgsz),
            samples=samples.get(split.name),
            leak_share=leak_share,
            per_source=_count_sources(split, dataset.classes, settings.imgsz),
        )
        splits.append(count)
    problems += training_warnings(dataset, settings.imgsz)
    if not settings.labels_only:
        first_split = next(iter(dataset.splits.values()))
        problems += flip_warnings(SymmetryProbe(first_split, dataset.classes), flip=True)
    return Checked(
        classes=[category._asdict() for category in dataset.classes],
        splits=splits,
        problems=problems,
        imgsz=settings.imgsz,
        pixel_range=dataset.pixel_range,
    )


def _count_backgrounds(split: Split) -> int:
    return len(split) - len(np.unique(split.objects.images[split.objects.usable]))


def _count_sources(split: Split, classes: list[Category], imgsz: int) -> list[SourceCount]:
    counts = []
    for name, is_own in split.source_masks().items():
        part = split.subset(is_own)
        count = SourceCount(
            name=name,
            images=len(part),
            boxes=int(part.objects.usable.sum()),
            backgrounds=_count_backgrounds(part),
            per_class=_count_classes(part, classes, imgsz),
            unknown_classes=[classes[label].name for label in np.flatnonzero(part.images.unknown.all(axis=0))],
        )
        counts.append(count)
    return counts


def _count_classes(split: Split, classes: list[Category], imgsz: int) -> list[ClassCount]:
    boxes = split.objects.take(split.objects.usable)
    by_size = np.zeros((len(classes), 3), int)
    np.add.at(by_size, (boxes.labels, np.digitize(boxes.areas, [32**2, 96**2])), 1)
    too_small = np.bincount(boxes.labels[shorter_sides(split, imgsz) < TOO_SMALL], minlength=len(classes))
    counts = []
    for label, category in enumerate(classes):
        small, medium, large = by_size[label].tolist()
        count = ClassCount(
            name=category.name,
            boxes=small + medium + large,
            small=small,
            medium=medium,
            large=large,
            too_small=int(too_small[label]),
        )
        counts.append(count)
    return counts


def _write_samples(dataset: Dataset, folder: OutputFolder | None) -> dict[str, Path]:
    """One sheet for each split that has images. Returns their paths."""
    splits = [split for split in dataset.splits.values() if len(split)]
    sheets = {f"{split.name}.jpg": encode_image(_draw_samples(split, dataset.classes), ".jpg") for split in splits}
    folder = folder or OutputFolder(claim_folder(Path("runs/check")), OutputKind.SAMPLES)
    write_together(folder, sheets)
    return {split.name: folder.path / f"{split.name}.jpg" for split in splits}


def _draw_samples(split: Split, classes: list[Category]) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(len(split))
    # The sources take turns, so that a small one is shown too.
    turns = ranks(split.images.sources[shuffled], -np.arange(len(split)))
    positions = shuffled[np.argsort(turns, kind="stable")][:SAMPLES]
    pictures = []
    for position in sorted(positions.tolist()):
        image, placement = letterbox(split.images.read(position), SAMPLE_SIZE)
        objects = split.objects.of(position)
        labels = objects.labels.tolist()
        captions = [
            f"{classes[label].name} (crowd)" if is_crowd else classes[label].name
            for label, is_crowd in zip(labels, objects.crowd, strict=True)
        ]
        boxes = placement.to_input(xywh_to_xyxy(objects.xywh))
        pictures.append(draw_boxes(image, boxes, labels, captions))
    return sheet(pictures)
