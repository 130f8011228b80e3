"""Warnings about what scores hide. A cap that only drops guesses, as it does for every model, is not one."""

import logging

import numpy as np

from detector.data.records import Split
from detector.errors import some
from detector.evaluation.detections import Detections
from detector.evaluation.matching import Matches, ranks
from detector.evaluation.scores import Scores

log = logging.getLogger(__name__)

NOTABLE_SHARE = 0.01  # of all objects: about a point of recall
CONFIDENT = 0.25


def warn_of_absent_classes(split: Split, scores: Scores) -> None:
    if absent := [row.name for row in scores.per_class if not row.boxes]:
        log.warning(
            f"The {split.name} split has no boxes of {some(absent)}, so AP covers only "
            f"{len(scores.per_class) - len(absent):,} of the {len(scores.per_class):,} classes."
        )


def warn_of_scoring_cap(split: Split, found: Detections, matches: Matches, max_det: int) -> None:
    """Warn where right detections were past the cap: in a crowded image, or often enough to move the scores."""
    objects = split.objects.take(~split.objects.crowd)
    pairs = found.labels * len(split) + found.images  # one number for each image and class
    lost = matches.hits & (ranks(pairs, found.scores) >= max_det)
    if not lost.any():
        return
    object_pairs, sizes = np.unique(objects.labels * len(split) + objects.images, return_counts=True)
    crowded = np.isin(pairs[lost], object_pairs[sizes > max_det]).any()
    if crowded or lost.sum() >= NOTABLE_SHARE * len(objects.labels):
        enough = np.unique(pairs, return_counts=True)[1].max()
        log.warning(
            f"COCO's method scores only the best {max_det:,} detections of each image and class, which leaves out "
            f"{lost.sum():,} right ones here. To score them all, run `detector val` with --max-det {enough}."
        )


def warn_of_model_cap(split: Split, found: Detections, matches: Matches, max_det: int) -> None:
    """Warn where an image has more objects than the model can give, or it ran out of rows while still confident."""
    objects = np.bincount(split.objects.images[~split.objects.crowd], minlength=len(split))
    hits = np.bincount(found.images[matches.hits], minlength=len(split))
    confident = np.bincount(found.images[found.scores >= CONFIDENT], minlength=len(split))
    capped = (objects > max_det) | ((confident >= max_det) & (hits < objects))
    if capped.any():
        log.warning(
            f"The model gives at most {max_det:,} detections an image, too few for {capped.sum():,} images with up to "
            f"{objects[capped].max():,} objects. Raise --max-det; for an ONNX file, export it again with that flag."
        )
