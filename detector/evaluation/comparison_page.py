"""A comparison's page, with the images on which the models differ most."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.records import Split
from detector.evaluation.assessment import Assessment
from detector.evaluation.comparison import Comparison
from detector.evaluation.comparison_text import class_tables, findings, method, model_table
from detector.evaluation.detections import Detections
from detector.evaluation.error_page import Box, boxes_of_image, embedded_picture
from detector.evaluation.errors import Verdicts, count_by_image, judge
from detector.evaluation.thresholds import describe_conf
from detector.viz.pages import fill_page

SHOWN_IMAGES = 24


class _Judged(NamedTuple):
    detections: Detections
    verdicts: Verdicts
    thresholds: np.ndarray


def comparison_page(
    result: Comparison, split: Split, detections: Sequence[Detections], assessments: Sequence[Assessment]
) -> str:
    """Each model is shown at the thresholds that `val` takes for it."""
    models = [
        _Judged(detections=rows, verdicts=judge(split, rows, assessment.matches), thresholds=assessment.thresholds)
        for rows, assessment in zip(detections, assessments, strict=True)
    ]
    errors = np.array([count_by_image(split, *model).errors for model in models])
    spreads = np.ptp(errors, axis=0)

    images = []
    for position in np.argsort(-spreads, kind="stable")[: min(SHOWN_IMAGES, np.count_nonzero(spreads))].tolist():
        height, width = split.images.sizes[position].tolist()
        panels = [_marks(split, position, model) for model in models]
        image = {"file": Path(split.images.files[position]).name, "width": width, "height": height, "panels": panels}
        images.append(image | {"picture": embedded_picture(split, position), "errors": errors[:, position].tolist()})
    return fill_page(
        Path(__file__).with_name("comparison.html"),
        result=result,
        models=model_table(result),
        findings=findings(result),
        class_tables=class_tables(result),
        method=method(result),
        images=images,
        has_unknown=split.images.unknown_classes is not None,
        thresholds=[describe_conf(assessment.scores.conf) for assessment in assessments],
        names=[row.name for row in assessments[0].scores.per_class],
    )


def _marks(split: Split, position: int, model: _Judged) -> list[Box]:
    """A model's hits, misses and false alarms in one image. Their kinds are `hit`, `miss` and `false`."""
    marks = []
    for box in boxes_of_image(split, position, model.detections, model.verdicts, model.thresholds.min()):
        is_kept = box.score >= model.thresholds[box.label]
        if box.kind == "label" and not is_kept:
            marks.append(box._replace(kind="miss"))
        elif box.kind not in ("label", "crowd") and is_kept:
            marks.append(box._replace(kind="hit" if box.kind == "hit" else "false"))
    return marks
