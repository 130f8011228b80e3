"""The result of `val`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from detector.commands.views.parts import points, scored_images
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

    def row(name: str, boxes: int, figures: "Scores | ClassScores") -> tuple[object, ...]:
        return name, boxes, *(points(getattr(figures, field) if boxes else None) for field in columns.values())

    rows = [row(scored.name, scored.boxes, scored) for scored in result.per_class]
    total = row("all classes", sum(scored.boxes for scored in result.per_class), result)
    return Table(["class", "boxes", *columns], [total, *rows])


def _threshold(result: "Scores") -> View:
    if result.conf is None:
        return []
    used = f"Precision and recall are at IoU 0.5 and --conf {conf_text(result.conf)}"
    if result.best_conf is None:
        return [f"{used}."]
    if result.best_conf == result.conf:
        return [f"{used}, which balances them best."]
    return [f"{used}. --conf {conf_text(result.best_conf)} balances them best."]


def _for_recall(result: "Scores") -> View:
    reached = [row for row in result.for_recall or [] if row["conf"]]
    if not reached:
        return []
    headers = ["for a recall of", *(points(row["recall"]) for row in reached)]
    confs = ["use --conf", *(conf_text(row["conf"] or 0) for row in reached)]
    precisions = ["precision is then", *(points(row["precision"]) for row in reached)]
    return [Table(headers, [confs, precisions])]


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
    if not has_objects(result):
        return false_alarms(result) + scored_images(result.images, result.left_out, result.leak_share)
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
    return [*view, *scored_images(result.images, result.left_out, result.leak_share), *_for_recall(result)]
