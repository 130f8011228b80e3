"""`detector check`: what a data set holds, and what is wrong with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detector.config.card import PixelRange
from detector.config.settings import CheckSettings
from detector.data.advice import TOO_SMALL, shorter_sides, training_warnings
from detector.data.dataset import open_dataset
from detector.data.records import Problem, Split
from detector.ops.boxes import xywh_to_xyxy
from detector.ops.categories import Category
from detector.preprocess.letterbox import letterbox
from detector.runtime.files import claim_folder
from detector.viz.drawing import draw_boxes, save_image, sheet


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
class SplitCount:
    name: str
    images: int
    boxes: int
    crowds: int
    backgrounds: int
    per_class: list[ClassCount]
    samples: Path | None


@dataclass(frozen=True)
class Checked:
    classes: list[dict[str, Any]]
    splits: list[SplitCount]
    problems: list[Problem]
    imgsz: int
    pixel_range: PixelRange


def check(settings: CheckSettings) -> Checked:
    dataset = open_dataset(settings.data, settings.labels_only)
    folder = None
    if not settings.labels_only:
        folder = Path(settings.out).expanduser() if settings.out else claim_folder(Path("runs/check"))
    splits = []
    for split in dataset.splits.values():
        boxes = split.objects.take(split.objects.usable)
        counts = np.zeros((len(dataset.classes), 3), int)
        np.add.at(counts, (boxes.labels, np.digitize(boxes.areas, [32**2, 96**2])), 1)
        too_small = np.bincount(boxes.labels[shorter_sides(split, settings.imgsz) < TOO_SMALL], minlength=len(counts))
        per_class = [
            ClassCount(category.name, small + medium + large, small, medium, large, int(too_small[label]))
            for label, (category, (small, medium, large)) in enumerate(
                zip(dataset.classes, counts.tolist(), strict=True)
            )
        ]
        samples = folder / f"{split.name}.jpg" if folder and len(split) else None
        if samples:
            save_image(samples, _samples(split, dataset.classes))
        backgrounds, crowds = len(split) - len(np.unique(boxes.images)), int(split.objects.crowd.sum())
        splits.append(SplitCount(split.name, len(split), len(boxes.labels), crowds, backgrounds, per_class, samples))
    problems = dataset.problems + training_warnings(dataset, settings.imgsz, flip=True)
    classes = [category._asdict() for category in dataset.classes]
    return Checked(classes, splits, problems, settings.imgsz, dataset.pixel_range)


def _samples(split: Split, classes: list[Category]) -> np.ndarray:
    pictures = []
    for position in np.sort(np.random.default_rng(0).permutation(len(split))[:16]):
        image, placement = letterbox(split.images.read(position), (416, 416))
        objects = split.objects.of(int(position))
        labels = objects.labels.tolist()
        captions = [classes[i].name + " (crowd)" * bool(crowd) for i, crowd in zip(labels, objects.crowd, strict=True)]
        pictures.append(draw_boxes(image, placement.to_input(xywh_to_xyxy(objects.xywh)), labels, captions))
    return sheet(pictures)
