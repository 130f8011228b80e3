"""The settings that follow the data. A rule speaks only where the weights' value or the default would be wrong."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from detector.config.card import USUAL_MAX_DET
from detector.data.advice import TOO_SMALL, needed_imgsz, tile_for
from detector.postprocess.candidates import MAX_VOTERS
from detector.preprocess.pixel_range import describe, greys_kept
from detector.runtime import limits
from detector.training.planning.rule import Rule, Ruling

if TYPE_CHECKING:
    from detector.training.planning.planner import Planner

LARGEST_IMGSZ = 1280  # past this, tiles need less memory than whole images
SMALLEST_REAL_BOX = 2  # in the image's own pixels. Smaller ones are a mistake of units, which no setting mends.
FEWEST_GREYS = 16  # that a typical image must keep under the pixel range of pretrained weights
DETECTIONS_AN_OBJECT = 1.5  # as duplicates and guesses take rows too
VOTERS_AN_OBJECT = 10  # the anchors that the one2many branch learns an object from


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
    needed = _size_for_tiny_boxes(run)
    return (needed, _tiny_boxes(run)) if needed and needed <= LARGEST_IMGSZ else None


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
    most = _most_objects(run)
    usual = run.without_data("max_det").value
    # Any other limit was chosen for the pretrained weights, and stays unless it would cut objects off.
    needed = most * DETECTIONS_AN_OBJECT if usual == USUAL_MAX_DET else most
    if usual >= min(needed, limits.MAX_DET):
        return None
    return min(_up_to_hundreds(most * DETECTIONS_AN_OBJECT), limits.MAX_DET), _crowded(run)


def _voters(run: Planner) -> Ruling:
    usual = run.without_data("voters").value
    objects = min(_most_objects(run), run["max_det"])
    needed = min(_up_to_hundreds(objects * VOTERS_AN_OBJECT), MAX_VOTERS)
    return (needed, _crowded(run)) if 0 < usual < needed else None


def _most_objects(run: Planner) -> int:
    splits = [run.samples] if run["tile"] else run.dataset.splits.values()
    return max(int(np.bincount(split.objects.images[~split.objects.crowd], minlength=1).max()) for split in splits)


def _crowded(run: Planner) -> str:
    return f"{'A tile' if run['tile'] else 'An image'} has up to {_most_objects(run):,} objects."


def _up_to_hundreds(count: float) -> int:
    return math.ceil(count / 100) * 100


RULES: dict[str, Rule] = {
    "pixel_range": _pixel_range,
    "imgsz": _imgsz,
    "tile": _tile,
    "flip": _flip,
    "max_det": _max_det,
    "voters": _voters,
}
