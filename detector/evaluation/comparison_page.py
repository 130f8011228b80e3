"""A comparison's table and sentences, and its page of the images on which the models differ most."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.config.card import USUAL_CONF
from detector.data.records import Split
from detector.data.splitting.leaks import describe_leak
from detector.errors import some
from detector.evaluation.comparison import Comparison
from detector.evaluation.detections import Detections
from detector.evaluation.error_page import boxes_of_image, embedded_picture
from detector.evaluation.errors import count_by_image, judge
from detector.evaluation.floor import learnt_nothing
from detector.evaluation.matching import match
from detector.evaluation.scores import Scores
from detector.runtime import timing
from detector.viz.pages import fill_page

HEADERS = "model", "mAP50-95", "mAP50", "difference", "95% interval", "verdict", "ms", "runtime"
SHOWN_IMAGES = 24


def table_rows(result: Comparison) -> list[list[str]]:
    rows = []
    for model in result.models:
        has_interval = model.interval and model.verdict != "baseline"
        interval = " to ".join(f"{100 * end:+.2f}" for end in model.interval or ()) if has_interval else "-"
        scores = [f"{100 * model.ap:.1f}", f"{100 * model.ap50:.1f}", f"{100 * model.delta:+.2f}", interval]
        latency = str(model.timing or "-")
        rows.append([model.name, *scores, model.verdict or "-", latency, model.runtime or "-"])
    return rows


def method(result: Comparison) -> list[str]:
    lines = [f"{model.name}: {describe_leak(model.leak_share)}" for model in result.models if model.leak_share]
    baseline, *others = result.models
    if untrained := [model.name for model in others if learnt_nothing([baseline.ap, model.ap])]:
        lines.append(
            f"No verdict on {some(untrained)}: like {baseline.name}, it scores about 0 mAP. Check that the models "
            "were trained for this data."
        )
    unit = "videos or sets of copies" if result.groups < result.images else "images"
    lines.append(
        f"The intervals come from resampling {result.groups:,} {unit}, and 95% of the time they all cover the true "
        "difference. They leave out the noise between seeds, so they compare these weights, and not the recipes that "
        "made them. `detector ablate` compares recipes."
    )
    if len({model.runtime for model in result.models} - {None}) > 1:
        lines.append("The models were timed in different runtimes. Export them all to compare their speed.")
    timings = [(model.name, model.timing) for model in result.models if model.timing]
    if len(timings) > 1:
        lines += [*timing.describe_latencies(timings), timing.METHOD]
    return lines


def comparison_page(
    result: Comparison, split: Split, detections: Sequence[Detections], scores: Sequence[Scores]
) -> str:
    """Each model is shown at the threshold of its own best F1."""
    confs = [model_scores.best_conf or USUAL_CONF for model_scores in scores]
    models = [
        (rows, judge(split, rows, match(split, rows)), conf) for rows, conf in zip(detections, confs, strict=True)
    ]
    errors = np.array([count_by_image(split, *model).errors for model in models])
    spreads = np.ptp(errors, axis=0)
    names = [row.name for row in scores[0].per_class]

    images = []
    for position in np.argsort(-spreads, kind="stable")[: min(SHOWN_IMAGES, np.count_nonzero(spreads))].tolist():
        height, width = split.images.sizes[position].tolist()
        panels = [boxes_of_image(split, position, *model) for model in models]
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
        names=names,
    )
