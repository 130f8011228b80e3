"""The result of `val`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from detector.commands.views.parts import points, scored_images
from detector.evaluation import reliance
from detector.runtime.console import conf_text
from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.evaluation.scores import ClassScores, Scores


AP_COLUMNS = {"mAP50-95": "ap", "mAP50": "ap50"}
THRESHOLD_COLUMNS = {"precision": "precision", "recall": "recall", "F1": "f1"}


def _named_points(figures: Mapping[str, float | None]) -> str:
    """Those that could be measured."""
    return ", ".join(f"{name} {points(value)}" for name, value in figures.items() if points(value) != "-")


def class_table(result: "Scores", columns: dict[str, str]) -> Table:
    """`columns` has the field under each header. `Scores` and `ClassScores` both have these fields."""
    shows_conf = result.conf is None

    def row(name: str, boxes: int, figures: "Scores | ClassScores") -> tuple[object, ...]:
        cells = [points(getattr(figures, field) if boxes else None) for field in columns.values()]
        conf = "-" if figures.conf is None else conf_text(figures.conf)
        return name, boxes, *cells, *[conf] * shows_conf

    rows = [row(scored.name, scored.boxes, scored) for scored in result.per_class]
    total = row("all classes", sum(scored.boxes for scored in result.per_class), result)
    return Table(["class", "boxes", *columns, *["conf"] * shows_conf], [total, *rows])


def _threshold(result: "Scores") -> View:
    if result.conf is None:
        used = "each class's stored threshold (conf), as `predict` uses them"
    elif result.conf_source == "weights":
        used = f"the stored threshold of {conf_text(result.conf)}, as `predict` uses it"
    else:
        used = f"--conf {conf_text(result.conf)}"
    opening = f"Precision and recall are at IoU 0.5 and {used}"
    if result.best_conf is None:
        return [f"{opening}."]
    if result.best_conf == result.conf:
        return [f"{opening}, which balances them best."]
    return [f"{opening}. For these images, --conf {conf_text(result.best_conf)} is the best single threshold."]


def _for_recall(result: "Scores") -> View:
    reached = [row for row in result.for_recall or [] if row["conf"]]
    if not reached:
        return []
    headers = ["for a recall of", *(points(row["recall"]) for row in reached)]
    confs = ["use --conf", *(conf_text(row["conf"] or 0) for row in reached)]
    precisions = ["precision is then", *(points(row["precision"]) for row in reached)]
    return [Table(headers, [confs, precisions])]


def source_table(result: "Scores") -> View:
    """Nothing for data of one source."""
    rows = []
    for row in result.per_source:
        figures = map(points, (row.ap, row.ap50, row.precision, row.recall))
        rows.append((row.name, row.images, row.boxes, *figures, row.false_alarms))
    if not rows:
        return []
    view: View = [Table(["source", "images", "boxes", *AP_COLUMNS, "precision", "recall", "false alarms"], rows)]
    if len({tuple(row.class_ap) for row in result.per_source if row.boxes}) > 1:
        view.append("A source's figures cover the classes that it has boxes of, and those differ between the sources.")
    return view


def _reliance(result: "Scores") -> View:
    rows = [layer.cells() for layer in result.reliance]
    return [Table(reliance.HEADERS, rows), reliance.MEANING] if rows else []


def has_objects(result: "Scores") -> bool:
    return any(scored.boxes for scored in result.per_class)


def false_alarms(result: "Scores") -> View:
    """All that can be said of images with no objects."""
    from detector.evaluation.thresholds import describe_conf

    rows = [(scored.name, scored.false_alarms) for scored in result.per_class]
    return [
        Table(["class", "false alarms"], rows),
        f"The {result.images:,} images have no objects, so there is no mAP. False alarms at "
        f"{describe_conf(result.conf)}: {result.false_alarms:,}.",
    ]


@shows("Scores")
def scores(result: "Scores") -> View:
    caveats = scored_images(result.images, result.left_out, result.leak_share)
    if not has_objects(result):
        return [*false_alarms(result), *source_table(result), *caveats]
    ap_by_size = {"small": result.ap_small, "medium": result.ap_medium, "large": result.ap_large}
    ar_by_size = {"small": result.ar_small, "medium": result.ar_medium, "large": result.ar_large}
    ar_by_count = {"AR1": result.ar1, "AR10": result.ar10, "AR100": result.ar100}
    view: View = [
        class_table(result, AP_COLUMNS | {"mAP75": "ap75", "AR100": "ar100"} | THRESHOLD_COLUMNS),
        *_threshold(result),
        f"mAP50-95 by object size: {_named_points(ap_by_size)}.",
        f"Average recall: {_named_points(ar_by_count)}; {_named_points(ar_by_size)}.",
    ]
    if result.ar_max_det is not None and result.max_det != 100:
        view.append(
            f"Up to {result.max_det:,} detections count in each image and class, and average recall is then "
            f"{points(result.ar_max_det)}."
        )
    return [*view, *source_table(result), *caveats, *_for_recall(result), *_reliance(result)]
