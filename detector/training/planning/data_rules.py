"""The settings that follow the data. A rule that returns nothing leaves the weights' value or the default."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from detector.config.settings import USUAL_IMGSZ
from detector.data.advice import TOO_SMALL, needed_imgsz, shorter_sides, tile_for
from detector.data.records import Split
from detector.evaluation.max_det import model_max_det, most_objects, up_to_hundreds
from detector.postprocess.candidates import ANCHORS_PER_OBJECT, MAX_VOTERS
from detector.preprocess.pixel_range import describe, greys_kept
from detector.training.planning.rule import Rule, Ruling

if TYPE_CHECKING:
    from detector.training.planning.planner import Planner

SMALL_OBJECTS = 0.1  # the fraction of the objects that the input size need not suit
ENOUGH_PIXELS = 22  # for an object's shorter side
FEWEST_PIXELS = 11  # below this, a size past the usual limits is worth its cost
MOST_ENLARGED = 1.25  # times those limits
SMALLEST_IMGSZ = 256
SHARING_A_SHAPE = 0.95  # of the images
NEARLY_SQUARE = 0.9
USUAL_EPOCHS = 30  # of fine-tuning, on this many images:
USUAL_IMAGES = 300
FROM_SCRATCH = 5  # times the epochs
ENOUGH_TO_THAW = 10_000  # images
ENOUGH_FOR_FIRST_LAYERS = 7_000  # images x epochs
LARGEST_IMGSZ = 1280  # past this, tiles need less memory than whole images
SMALLEST_REAL_BOX = 2  # in the image's own pixels. Smaller ones are a mistake of units, which no setting mends.
FEWEST_GREYS = 16  # that a typical image must keep under the pixel range of pretrained weights


def _pixel_range(run: Planner) -> Ruling:
    dataset = run.network.dataset
    inherited = run.without_data("pixel_range").value
    if inherited is None:
        return None if dataset.pixel_range is None else (dataset.pixel_range, describe(dataset.pixel_range))
    extents = dataset.splits["train"].images.extents
    deep = extents[extents[:, 1] > extents[:, 0]]  # the images that have more than 8 bits, and are not blank
    if not len(deep) or np.median(greys_kept(deep, inherited)) >= FEWEST_GREYS:
        return None
    return dataset.pixel_range, "The pixel range of the pretrained weights would leave these images flat."


def _imgsz(run: Planner) -> Ruling:
    """The smallest size that loses little AP, since it also sets the latency."""
    if needed := _size_for_tiny_boxes(run):
        return (needed, _tiny_boxes(run)) if needed <= LARGEST_IMGSZ else None
    if run.network.has_own_imgsz or not run.samples.objects.usable.any():
        return None
    sides = shorter_sides(run.samples, 1)  # as fractions of the image's longer side
    labels = run.samples.objects.labels[run.samples.objects.usable]
    weights = 1 / np.bincount(labels)[labels]  # mAP counts every class alike
    small_side = float(np.quantile(sides, SMALL_OBJECTS, weights=weights, method="inverted_cdf"))
    image_side = float(np.median(run.samples.images.sizes.max(1)))
    limit = min(image_side, USUAL_IMGSZ)
    enough = min(ENOUGH_PIXELS / small_side, limit)
    least = min(FEWEST_PIXELS / small_side, MOST_ENLARGED * limit)
    stride = run.network.stride
    imgsz = stride * round(max(enough, least, SMALLEST_IMGSZ) / stride)
    objects = f"all but the smallest {SMALL_OBJECTS:.0%} of the objects are {small_side * imgsz:.0f} px wide or more"
    return imgsz, f"The images have {image_side:,.0f} px. At {imgsz} px, {objects}."


def _aspect(run: Planner) -> Ruling:
    """Padding costs as much as the image does, in training and in the ONNX file."""
    if run.settings.stated("imgsz") or run["tile"]:
        return None
    heights, widths = run.train.images.sizes.T
    widest, tallest = np.quantile(heights / widths, [1 - SHARING_A_SHAPE, SHARING_A_SHAPE])
    if tallest < NEARLY_SQUARE:
        return round(float(tallest), 3), f"{SHARING_A_SHAPE:.0%} or more of the images are at least that wide."
    if widest > 1 / NEARLY_SQUARE:
        return round(float(widest), 3), f"{SHARING_A_SHAPE:.0%} or more of the images are at least that tall."
    return None


def _epochs(run: Planner) -> Ruling:
    """Eight times the images get half the epochs."""
    images = len(run.samples)
    epochs = USUAL_EPOCHS * (USUAL_IMAGES / images) ** (1 / 3)
    if all(network.loaded.tensors for network in run.networks("epochs")):
        return math.ceil(epochs), f"Fine-tuning on {images:,} images needs about that many epochs."
    return math.ceil(FROM_SCRATCH * epochs), f"Training from scratch on {images:,} images needs about that many epochs."


def _unfrozen(name: str, run: Planner) -> Ruling:
    if len(run.train) < ENOUGH_TO_THAW or not run.without_data(name).value:
        return None
    return False, f"{len(run.train):,} images are enough to train every layer."


def _hold_stride(run: Planner) -> Ruling:
    seen = len(run.samples) * run["epochs"]
    if seen < ENOUGH_FOR_FIRST_LAYERS or not run.without_data("hold_stride").value:
        return None
    return 0, f"A run that sees {seen:,} images gains from training the first layers too."


def _tile(run: Planner) -> Ruling:
    needed = _size_for_tiny_boxes(run)
    if not needed or needed <= LARGEST_IMGSZ:
        return None
    return tile_for(run.train, run["imgsz"], needed), _tiny_boxes(run)


def _size_for_tiny_boxes(run: Planner) -> int | None:
    """The input size that the boxes need, if most are too small to learn and nobody has chosen a size or tiles."""
    if run.settings.stated("imgsz") or run.without_data("tile").value:
        return None
    needed = needed_imgsz(run.train, run.without_data("imgsz").value, run.network.stride)
    objects = run.train.objects
    if needed is None or np.median(objects.xywh[objects.usable, 2:].min(1)) < SMALLEST_REAL_BOX:
        return None
    return needed


def _tiny_boxes(run: Planner) -> str:
    imgsz = run.without_data("imgsz").value
    return f"In whole images at {imgsz} px, most boxes would have a side under {TOO_SMALL} px."


def _flip(run: Planner) -> Ruling:
    verdict = run.symmetry.verdict()
    return None if verdict.keeps_classes else (0.0, f"{verdict.reason[0].upper()}{verdict.reason[1:]}.")


def _max_det(run: Planner) -> Ruling:
    usual = run.without_data("max_det").value
    needed = max(model_max_det(split, usual) for split in _inputs(run))
    return (needed, _crowded(run)) if needed > usual else None


def _voters(run: Planner) -> Ruling:
    usual = run.without_data("voters").value
    objects = min(max(map(most_objects, _inputs(run))), run["max_det"])
    needed = min(up_to_hundreds(objects * ANCHORS_PER_OBJECT), MAX_VOTERS)
    return (needed, _crowded(run)) if 0 < usual < needed else None


def _inputs(run: Planner) -> list[Split]:
    """What the network is given: tiles, or the images of every split."""
    return [run.samples] if run["tile"] else list(run.dataset.splits.values())


def _crowded(run: Planner) -> str:
    return f"{'A tile' if run['tile'] else 'An image'} has up to {max(map(most_objects, _inputs(run))):,} objects."


RULES: dict[str, Rule] = {
    "pixel_range": _pixel_range,
    "imgsz": _imgsz,
    "aspect": _aspect,
    "tile": _tile,
    "epochs": _epochs,
    "hold_stride": _hold_stride,
    "hold_statistics": partial(_unfrozen, "hold_statistics"),
    "whiten": partial(_unfrozen, "whiten"),
    "flip": _flip,
    "max_det": _max_det,
    "voters": _voters,
}
