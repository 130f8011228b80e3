"""What mAP would be on other images of the same kind: a bootstrap over images, or over whole videos."""

import numpy as np

from detector.data.records import Split
from detector.data.videos import independent_groups
from detector.evaluation.detections import Detections, group_rows
from detector.evaluation.errors import interpolated_ap
from detector.evaluation.matching import match, ranks

RESAMPLINGS = 200
_IOUS = np.linspace(0.5, 0.95, 10)


def count_groups(split: Split) -> int:
    return len(np.unique(independent_groups(split.images)))


def draw_weights(split: Split) -> np.ndarray:
    """[RESAMPLINGS, images]: how often each image is drawn. It depends on the images alone, so runs are paired."""
    firsts, groups = np.unique(independent_groups(split.images), return_inverse=True)
    random = np.random.default_rng(split.images.digests[:8].tolist())
    return random.multinomial(len(firsts), np.full(len(firsts), 1 / len(firsts)), RESAMPLINGS)[:, groups]


def weighted_ap(split: Split, classes: int, found: Detections, weights: np.ndarray, max_det: int) -> np.ndarray:
    """[resamplings, 10]: mAP at each IoU from 0.5, were each image there as often as its weight says."""
    found = found.take(ranks(found.labels * len(split) + found.images, found.scores) < max_det)
    found = found.take(np.argsort(-found.scores, kind="stable"))
    matches, objects = [match(split, found, iou) for iou in _IOUS], split.objects.take(~split.objects.crowd)
    totals, scored = np.zeros((len(weights), len(_IOUS))), np.zeros((len(weights), 1))
    for rows, labelled in zip(group_rows(found.labels, classes), group_rows(objects.labels, classes), strict=True):
        masks = [(own.hits[rows], own.counts[rows]) for own in matches]
        for number, drawn in enumerate(weights):
            if count := drawn[objects.images[labelled]].sum():
                own = drawn[found.images[rows]]
                scored[number] += 1
                for level, (hits, counts) in enumerate(masks):
                    totals[number, level] += interpolated_ap(own[hits].cumsum(), (own * counts).cumsum()[hits], count)
    return totals / np.maximum(scored, 1)
