"""Maximum detections in crowds: the model's for each image, and COCO's for each image and class."""

import logging
import math

import numpy as np

from detector.config.card import USUAL_MAX_DET
from detector.data.records import Split
from detector.evaluation.detections import Detections
from detector.evaluation.matching import Matches
from detector.ops.ranks import ranks
from detector.runtime import limits

log = logging.getLogger(__name__)

COCO_MAX_DET = 100
MODEL_HEADROOM = 1.5  # detections an object, as duplicates and guesses take rows too
SCORING_HEADROOM = 3  # counting a detection costs next to nothing, so this maximum need not be tight
NOTABLE_FRACTION = 0.01  # of all objects: about a point of recall


def scoring_max_det(split: Split) -> int:
    """COCO's 100, unless not even a perfect model could score full marks under it."""
    most = most_of_a_class(split)
    return COCO_MAX_DET if most <= COCO_MAX_DET else up_to_hundreds(SCORING_HEADROOM * most)


def model_max_det(split: Split, max_det: int) -> int:
    """`max_det`, or more where the fullest image needs that. A maximum below the usual one was chosen to be tight."""
    most = most_objects(split)
    needed = MODEL_HEADROOM * most if max_det >= USUAL_MAX_DET else most
    if needed <= max_det:
        return max_det
    return max(max_det, min(up_to_hundreds(MODEL_HEADROOM * most), limits.MAX_DET))


def most_objects(split: Split) -> int:
    return int(np.bincount(split.objects.images[~split.objects.crowd]).max(initial=0))


def most_of_a_class(split: Split) -> int:
    """In any one image."""
    objects = split.objects.take(~split.objects.crowd)
    _, counts = np.unique(objects.labels * len(split) + objects.images, return_counts=True)
    return int(counts.max(initial=0))


def ranks_within_class(split: Split, detections: Detections) -> np.ndarray:
    """Each detection's place among those of its image and class, from 0 for the best."""
    return ranks(detections.labels * len(split) + detections.images, detections.scores)


def report_scoring_max_det(split: Split) -> None:
    max_det = scoring_max_det(split)
    if max_det > COCO_MAX_DET:
        log.info(
            f"An image has {most_of_a_class(split):,} objects of one class, so {max_det:,} detections count in each "
            f"image and class, in place of COCO's {COCO_MAX_DET}."
        )


def warn_of_scoring_max_det(
    split: Split, detections: Detections, matches: Matches, max_det: int, is_given: bool
) -> None:
    """A maximum that only drops wrong guesses, as it does for every model, is not worth a word."""
    lost = int((matches.hits & (ranks_within_class(split, detections) >= max_det)).sum())
    if lost and (lost >= NOTABLE_FRACTION * (~split.objects.crowd).sum() or most_of_a_class(split) > max_det):
        rule = f"--max-det {max_det}" if is_given else "COCO's method"
        log.warning(
            f"{rule} scores only the best {max_det:,} detections of each image and class, which leaves out {lost:,} "
            "right ones here."
        )


def warn_of_model_max_det(split: Split, max_det: int) -> None:
    """For a maximum that could not be raised: the user's own, or one that is fixed in an ONNX file."""
    if (most := most_objects(split)) > max_det:
        log.warning(f"The model gives at most {max_det:,} detections an image, and an image has {most:,} objects.")


def up_to_hundreds(count: float) -> int:
    return 100 * math.ceil(count / 100)
