"""The scores of each source of a data set, so that a bad batch stands out."""

from collections.abc import Sequence

import numpy as np

from detector.data.records import Split
from detector.evaluation.assessment import Assessment, assess_detections
from detector.evaluation.detections import Detections
from detector.evaluation.scores import SourceScores
from detector.ops.categories import Category


def score_sources(
    split: Split, classes: Sequence[Category], detections: Detections, whole: Assessment
) -> list[SourceScores]:
    """At the thresholds and the maximum detections of the `whole` split, so that their counts add up to its own."""
    rows = []
    for name, is_in_source in split.source_masks().items():
        own = detections.take(is_in_source[detections.images])
        new_positions = np.cumsum(is_in_source) - 1
        own = own._replace(images=new_positions[own.images])
        part = split.subset(is_in_source)
        scores = assess_detections(part, classes, own, whole.scores.max_det, stored=whole.thresholds.tolist()).scores
        row = SourceScores(
            name=name,
            images=len(part),
            boxes=sum(row.boxes for row in scores.per_class),
            ap=scores.ap,
            ap50=scores.ap50,
            precision=scores.precision,
            recall=scores.recall,
            false_alarms=scores.false_alarms or 0,
            class_ap={row.name: row.ap for row in scores.per_class if row.boxes},
        )
        rows.append(row)
    return rows
