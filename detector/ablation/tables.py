"""A report's tables, which the terminal, Markdown, HTML and LaTeX share. AP is in points here."""

from collections.abc import Callable
from typing import NamedTuple

from detector.ablation.results import Effect, Report, Spread, VariantResult
from detector.evaluation import reliance

Interval = tuple[float, float]


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    verdicts: list[str | None] | None = None
    text_columns: int = 1  # the first ones, which align to the left


def points(fraction: float | None, form: str = ".1f") -> str:
    return "-" if fraction is None else format(100 * fraction, form)


def interval_text(interval: Interval | None) -> str:
    return " to ".join(points(end, "+.2f") for end in interval) if interval else "-"


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    return points(spread.mean) + ("" if spread.sd is None else f" ± {points(spread.sd)}")


def short_tables(report: Report) -> list[Table]:
    """For a terminal, whose sentences give the verdicts of a study on one data set."""
    if not report.datasets:
        return [_by_variant("", report, "mAP50-95", "leaked", "mAP50", "GFLOPs", "ms")]
    verdicts = _verdicts(report)
    shown = verdicts.headers.index("with images")
    narrow = verdicts._replace(headers=verdicts.headers[:shown], rows=[row[:shown] for row in verdicts.rows])
    return [_scores_by_set(report), narrow]


def tables(report: Report) -> list[Table]:
    score_columns = "mAP50-95", "leaked", "mAP50", "mAP75", "precision", "recall", "small", "medium", "large"
    pooled = f" ({pooled_label(report)})" if report.datasets else ""
    scores = _by_variant(f"Scores{pooled}: mean ± standard deviation", report, *score_columns)
    costs = _by_variant(f"Costs{pooled}", report, "parameters", "GFLOPs", "ms")
    if report.datasets:
        return [_scores_by_set(report), _verdicts(report), scores, costs, *_reliance(report), _plans(report)]
    return [_verdicts(report), scores, costs, *_reliance(report), _by_class(report)]


def pooled_label(report: Report) -> str:
    count = len(report.datasets)
    return f"mean of {count} sets" if count > 1 else "mean of 1 set"


def _verdicts(report: Report) -> Table:
    title = "Effects of the factors" if report.effects else f"Differences from {report.variants[0].name}"
    if report.leak_share:
        title += f", with {report.leak_share:.1%} of the scored images leaked"
    labels = ["factor" if report.effects else "variant"]
    labelled: list[tuple[list[str], Effect | VariantResult]] = []
    if report.datasets:
        labels.append("data set")
        for number, pooled in enumerate(report.compared):
            labelled += [([row.name, name], row) for name, row in report.compared_by_set(number).items()]
            labelled.append(([pooled.name, pooled_label(report)], pooled))
    else:
        labelled = [([row.name], row) for row in report.compared]
    headers = [*labels, "mAP50-95", "95% interval", "verdict", "with images", "mAP50", "95% interval", "with images"]
    rows = [[*names, *_difference_cells(row)] for names, row in labelled]
    verdicts = [row.verdict for _, row in labelled]
    return Table(title=title, headers=headers, rows=rows, verdicts=verdicts, text_columns=len(labels))


def _difference_cells(row: Effect | VariantResult) -> list[str]:
    ap50 = row.ap50_difference
    cells = [points(row.delta, "+.2f"), interval_text(row.interval), row.verdict or "-"]
    cells += [interval_text(row.interval_with_images)]
    cells += [points(ap50.delta, "+.2f"), interval_text(ap50.interval), interval_text(ap50.interval_with_images)]
    return cells


def _scores_by_set(report: Report) -> Table:
    columns = [*report.datasets.values(), report]
    rows = []
    for number, variant in enumerate(report.variants):
        rows.append([variant.name, *(_spread(column.variants[number].metrics.get("ap")) for column in columns)])
    headers = ["variant", *report.datasets, pooled_label(report)]
    return Table(title="mAP50-95 by data set: mean ± standard deviation", headers=headers, rows=rows)


def _plans(report: Report) -> Table:
    settings = "imgsz", "epochs", "batch"
    rows = []
    for name, of_set in report.datasets.items():
        figures = [of_set.training_images, of_set.validation_images, *(of_set.settings[key] for key in settings)]
        rows.append([name, *map(str, figures)])
    headers = ["data set", "training images", "scored images", *settings]
    return Table(title="The data sets, and the baseline's plan on each", headers=headers, rows=rows)


_COLUMNS: dict[str, Callable[[VariantResult], str]] = {
    "mAP50-95": lambda row: _spread(row.metrics.get("ap")),
    "leaked": lambda row: "-" if row.leak_share is None else f"{row.leak_share:.1%}",
    "mAP50": lambda row: _spread(row.metrics.get("ap50")),
    "mAP75": lambda row: _spread(row.metrics.get("ap75")),
    "precision": lambda row: _spread(row.metrics.get("precision")),
    "recall": lambda row: _spread(row.metrics.get("recall")),
    "small": lambda row: points(row.ap_small),
    "medium": lambda row: points(row.ap_medium),
    "large": lambda row: points(row.ap_large),
    "parameters": lambda row: f"{row.deployed_parameters:,}",
    "GFLOPs": lambda row: f"{row.deployed_gflops:.2f}",
    "ms": lambda row: "-" if row.latency_ms is None else str(row.timing or f"{row.latency_ms:.1f}"),
}


def _by_variant(title: str, report: Report, *columns: str) -> Table:
    shown = [column for column in columns if column != "leaked" or report.leak_share]
    rows = [[variant.name, *(_COLUMNS[column](variant) for column in shown)] for variant in report.variants]
    return Table(title=title, headers=["variant", *shown], rows=rows)


def _reliance(report: Report) -> list[Table]:
    rows = [[variant.name, *layer.cells()] for variant in report.variants for layer in variant.reliance]
    pooled = f" ({pooled_label(report)})" if report.datasets else ""
    title = f"Reliance on attention, in each variant's first run{pooled}"
    return [Table(title=title, headers=["variant", *reliance.HEADERS], rows=rows, text_columns=2)] if rows else []


def _by_class(report: Report) -> Table:
    classes = dict.fromkeys(name for variant in report.variants for name in variant.per_class)
    rows = []
    for name in classes:
        rows.append([name, *(_spread(variant.per_class.get(name)) for variant in report.variants)])
    headers = ["class", *(variant.name for variant in report.variants)]
    return Table(title="mAP50-95 by class", headers=headers, rows=rows)
