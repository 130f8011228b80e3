"""What mAP would be on other images of the same kind: a bootstrap over groups, such as whole videos."""

import math

import numpy as np

from detector.data.records import Split
from detector.data.splitting.groups import find_groups
from detector.evaluation.detections import Detections, best_first, group_rows
from detector.evaluation.errors import interpolated_ap
from detector.evaluation.intervals import critical
from detector.evaluation.matching import UNMATCHED, match
from detector.evaluation.max_det import ranks_within_class

RESAMPLINGS = 200
_MAX_VALUES = 2**22  # of resamplings x detections, at a time
_IOUS = np.linspace(0.5, 0.95, 10)


def count_groups(split: Split) -> int:
    return int(_group_numbers(split).max()) + 1


def groups_with_classes(split: Split, classes: int) -> np.ndarray:
    """[groups, classes]: whether each group has an object of each class."""
    groups = _group_numbers(split)
    objects = split.objects.take(~split.objects.crowd)
    has_class = np.zeros((groups.max() + 1, classes), bool)
    has_class[groups[objects.images], objects.labels] = True
    return has_class


def draw_weights(split: Split) -> np.ndarray:
    """[RESAMPLINGS, images]: how often each image is drawn. It depends on the images alone, so runs are paired."""
    groups = _group_numbers(split)
    count = groups.max() + 1
    random = np.random.default_rng(split.images.digests[:8].tolist())
    draws = random.multinomial(count, np.full(count, 1 / count), RESAMPLINGS)
    return draws[:, groups]


def _group_numbers(split: Split) -> np.ndarray:
    """A fixed camera's pictures are drawn in runs of neighbours."""
    return find_groups(split.images).parts().numbers


def weighted_ap(split: Split, classes: int, detections: Detections, weights: np.ndarray, max_det: int) -> np.ndarray:
    """[resamplings, 10]: mAP at each IoU from 0.5, were each image there as often as its weight says."""
    return mean_over_classes(weighted_class_ap(split, classes, detections, weights, max_det))


def weighted_class_ap(
    split: Split, classes: int, detections: Detections, weights: np.ndarray, max_det: int
) -> np.ndarray:
    """[resamplings, classes, 10], with NaN where a resampling has no object of a class."""
    detections = detections.take(ranks_within_class(split, detections) < max_det)
    detections = detections.take(best_first(detections.scores))
    matches_by_iou = [match(split, detections, min_iou) for min_iou in _IOUS]
    objects = split.objects.take(~split.objects.crowd)
    ap = np.zeros((len(weights), classes, len(_IOUS)))

    by_class = zip(group_rows(detections.labels, classes), group_rows(objects.labels, classes), strict=True)
    for label, (rows, object_rows) in enumerate(by_class):
        for draws in np.array_split(np.arange(len(weights)), len(weights) * len(rows) // _MAX_VALUES + 1):
            object_counts = weights[draws][:, objects.images[object_rows]].sum(axis=1)
            repeats = weights[draws][:, detections.images[rows]]
            for column, matches in enumerate(matches_by_iou):
                hits = matches.objects[rows] != UNMATCHED
                hits_so_far = repeats[:, hits].cumsum(axis=1)
                detections_so_far = (repeats * matches.counts[rows]).cumsum(axis=1)[:, hits]
                ap[draws, label, column] = interpolated_ap(hits_so_far, detections_so_far, object_counts[:, None])
            ap[draws[object_counts == 0], label] = np.nan
    return ap


def mean_over_classes(class_ap: np.ndarray) -> np.ndarray:
    """Along the second axis, of those that have objects. It is 0 where none has."""
    scored_classes = np.isfinite(class_ap).sum(axis=1)
    return np.nansum(class_ap, axis=1) / np.maximum(scored_classes, 1)


def resampled_half_width(resampled: np.ndarray, comparisons: int, groups: int) -> float:
    """Of Student's interval on a figure's resamplings, at 95% for all the comparisons together."""
    spread = resampled.std(ddof=1) * math.sqrt(groups / (groups - 1))
    freedom = 1 / (1 / (groups - 1) + 1 / (len(resampled) - 1))  # the groups are a sample, and so are the draws
    return critical(comparisons, freedom) * float(spread)
