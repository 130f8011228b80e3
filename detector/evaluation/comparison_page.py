"""A comparison's table and sentences, and its page of the images on which the models differ most."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detector.config.card import USUAL_CONF
from detector.data.records import Split
from detector.data.splitting.leaks import describe_leak
from detector.evaluation.comparison import Comparison
from detector.evaluation.detections import Detections
from detector.evaluation.error_page import embedded_picture
from detector.evaluation.errors import HIT, IGNORED, Verdicts, judge
from detector.evaluation.scores import Scores
from detector.viz.pages import fill_page

HEADERS = "model", "mAP50-95", "mAP50", "difference", "95% interval", "verdict", "ms", "runtime"
SHOWN_IMAGES = 24


def table_rows(result: Comparison) -> list[list[str]]:
    rows = []
    for model in result.models:
        has_interval = model.interval and model.verdict != "baseline"
        interval = " to ".join(f"{100 * end:+.2f}" for end in model.interval or ()) if has_interval else "-"
        scores = [f"{100 * model.ap:.1f}", f"{100 * model.ap50:.1f}", f"{100 * model.delta:+.2f}", interval]
        latency = "-" if model.latency_ms is None else f"{model.latency_ms:.1f}"
        rows.append([model.name, *scores, model.verdict or "-", latency, model.runtime or "-"])
    return rows


def method(result: Comparison) -> list[str]:
    lines = [f"{model.name}: {describe_leak(model.leak_share)}" for model in result.models if model.leak_share]
    unit = "videos or sets of copies" if result.groups < result.images else "images"
    lines.append(
        f"The intervals come from resampling {result.groups:,} {unit}, and all hold together 95% of the time. They "
        "leave out the noise between seeds, so they compare these weights, and not the recipes that made them. "
        "`detector ablate` compares recipes."
    )
    if len({model.runtime for model in result.models} - {None}) > 1:
        lines.append("The models were timed in different runtimes. Export them all to compare their speed.")
    return lines


def comparison_page(
    result: Comparison, split: Split, detections: Sequence[Detections], scores: Sequence[Scores]
) -> str:
    """Each model is shown at the threshold of its own best F1."""
    confs = [model_scores.best_conf or USUAL_CONF for model_scores in scores]
    confident = [rows.take(rows.scores >= conf) for rows, conf in zip(detections, confs, strict=True)]
    verdicts = [judge(split, rows) for rows in confident]
    errors = np.array([_errors_by_image(split, *model) for model in zip(confident, verdicts, strict=True)])
    spreads = np.ptp(errors, axis=0)
    names = [row.name for row in scores[0].per_class]

    images = []
    for position in np.argsort(-spreads, kind="stable")[: min(SHOWN_IMAGES, np.count_nonzero(spreads))].tolist():
        height, width = split.images.sizes[position].tolist()
        panels = [_boxes(split, position, *model, names) for model in zip(confident, verdicts, strict=True)]
        image = {"file": Path(split.images.files[position]).name, "width": width, "height": height, "panels": panels}
        images.append(image | {"picture": embedded_picture(split, position), "errors": errors[:, position].tolist()})
    template = Path(__file__).with_name("comparison.html")
    return fill_page(
        template,
        result=result,
        headers=HEADERS,
        rows=table_rows(result),
        method=method(result),
        images=images,
        confs=confs,
    )


def _errors_by_image(split: Split, detections: Detections, verdicts: Verdicts) -> np.ndarray:
    """Missed objects and false boxes together."""
    objects = np.bincount(split.objects.images[~split.objects.crowd], minlength=len(split))
    hits = np.bincount(detections.images[verdicts.kinds == HIT], minlength=len(split))
    false = np.bincount(detections.images[verdicts.kinds > IGNORED], minlength=len(split))
    return objects - hits + false


def _boxes(split: Split, position: int, detections: Detections, verdicts: Verdicts, names: list[str]) -> list[Any]:
    """Each as its kind, its name and xywh."""
    objects = split.objects
    is_missed = (objects.images == position) & ~objects.crowd
    is_missed[verdicts.objects[verdicts.kinds == HIT]] = False
    boxes = [("miss", names[objects.labels[row]], objects.xywh[row].round(1)) for row in np.flatnonzero(is_missed)]
    for row in np.flatnonzero((detections.images == position) & (verdicts.kinds != IGNORED)):
        kind = "hit" if verdicts.kinds[row] == HIT else "false"
        boxes.append((kind, names[detections.labels[row]], detections.xywh[row].round(1)))
    return boxes
