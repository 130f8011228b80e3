"""A report's tables and sentences, which the terminal, Markdown, HTML and LaTeX share. AP is in points here."""

from collections.abc import Callable
from statistics import fmean, median
from typing import NamedTuple

from detector.ablation.results import Effect, Report, Spread, VariantResult
from detector.data.splitting.leaks import describe_leak
from detector.errors import some
from detector.evaluation.floor import learnt_nothing
from detector.runtime import display, timing

NOTHING_LEARNT = "Train for more --epochs or from pretrained weights, and look at the labels with `detector check`."
# Runs have not settled if their last validation gained a point, and this fraction of their mAP.
_UNSETTLED_GAIN = 0.01
_UNSETTLED_FRACTION = 0.05
_WIDER_WITH_IMAGES = 1.5  # from which the images, and not the seeds, make most of an interval's variance

Interval = tuple[float, float]


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    verdicts: list[str | None] | None = None


def _points(fraction: float | None, form: str = ".1f") -> str:
    return "-" if fraction is None else format(100 * fraction, form)


def _range(interval: Interval | None) -> str:
    return " to ".join(_points(end, "+.2f") for end in interval) if interval else "-"


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    return _points(spread.mean) + ("" if spread.sd is None else f" ± {_points(spread.sd)}")


def summary(report: Report) -> display.View:
    """For a terminal or a notebook. The report's files have the rest."""
    table = _by_variant("", report, "mAP50-95", "leaked", "mAP50", "GFLOPs", "ms")
    side_effects = [_change(variant) for variant in report.variants[1:] if variant.refitted]
    return [display.Table(table.headers, table.rows), *findings(report), *side_effects, f"Report: {report.page}"]


def tables(report: Report) -> list[Table]:
    score_columns = "mAP50-95", "leaked", "mAP50", "mAP75", "precision", "recall", "small", "medium", "large"
    scores = _by_variant("Scores: mean ± standard deviation", report, *score_columns)
    costs = _by_variant("Costs", report, "parameters", "GFLOPs", "ms")
    return [_verdicts(report), scores, costs, _by_class(report)]


def _verdicts(report: Report) -> Table:
    title = "Effects of the factors" if report.effects else f"Differences from {report.variants[0].name}"
    if report.leak_share:
        title += f", with {report.leak_share:.1%} of the scored images leaked"
    headers = ["factor" if report.effects else "variant"]
    headers += ["mAP50-95", "95% interval", "verdict", "with images"]
    headers += ["mAP50", "95% interval", "with images"]
    rows = []
    for row in report.compared:
        ap50 = row.ap50_difference
        cells = [row.name]
        cells += [_points(row.delta, "+.2f"), _range(row.interval), row.verdict or "-"]
        cells += [_range(row.interval_with_images)]
        cells += [_points(ap50.delta, "+.2f"), _range(ap50.interval), _range(ap50.interval_with_images)]
        rows.append(cells)
    return Table(title=title, headers=headers, rows=rows, verdicts=[row.verdict for row in report.compared])


_COLUMNS: dict[str, Callable[[VariantResult], str]] = {
    "mAP50-95": lambda row: _spread(row.metrics.get("ap")),
    "leaked": lambda row: "-" if row.leak_share is None else f"{row.leak_share:.1%}",
    "mAP50": lambda row: _spread(row.metrics.get("ap50")),
    "mAP75": lambda row: _spread(row.metrics.get("ap75")),
    "precision": lambda row: _spread(row.metrics.get("precision")),
    "recall": lambda row: _spread(row.metrics.get("recall")),
    "small": lambda row: _points(row.ap_small),
    "medium": lambda row: _points(row.ap_medium),
    "large": lambda row: _points(row.ap_large),
    "parameters": lambda row: f"{row.deployed_parameters:,}",
    "GFLOPs": lambda row: f"{row.deployed_gflops:.2f}",
    "ms": lambda row: "-" if row.latency_ms is None else str(row.timing or f"{row.latency_ms:.1f}"),
}


def _by_variant(title: str, report: Report, *columns: str) -> Table:
    shown = [column for column in columns if column != "leaked" or report.leak_share]
    rows = [[variant.name, *(_COLUMNS[column](variant) for column in shown)] for variant in report.variants]
    return Table(title=title, headers=["variant", *shown], rows=rows)


def _by_class(report: Report) -> Table:
    classes = dict.fromkeys(name for variant in report.variants for name in variant.per_class)
    rows = []
    for name in classes:
        rows.append([name, *(_spread(variant.per_class.get(name)) for variant in report.variants)])
    headers = ["class", *(variant.name for variant in report.variants)]
    return Table(title="mAP50-95 by class", headers=headers, rows=rows)


def subject(report: Report) -> str:
    settings = report.settings
    weights = "from scratch" if settings["weights"] in (None, "none") else f"from {settings['weights']}"
    teacher = f", taught by {settings['teacher']}" if settings["teacher"] else ""
    scored = f"by {report.folds}-fold cross-validation" if report.folds > 1 else f"on the {report.split} split"
    return (
        f"{report.data}, scale {settings['scale']}, {settings['imgsz']} px, {settings['epochs']} epochs at batch "
        f"{settings['batch']}, {weights}{teacher}, on {settings['device']}, scored {scored}. "
        f"Seeds for each variant: {report.seeds}."
    )


def changes(report: Report) -> list[str]:
    return [_change(variant) for variant in report.variants[1:]]


def _change(variant: VariantResult) -> str:
    by_verb = {"adds": variant.added, "removes": variant.removed, "changes": variant.changed}
    clauses = [f"{verb} {', '.join(parts)}" for verb, parts in by_verb.items() if parts]
    text = f"{variant.name} {'; '.join(clauses) or 'changes nothing'}."
    if variant.refitted:
        text += f" That also changes {', '.join(variant.refitted)}."
    return text


def findings(report: Report) -> list[str]:
    lines = [describe_leak(report.leak_share)] if report.leak_share else []
    if learnt_nothing(ap for variant in report.variants for ap in variant.ap):
        lines.append(f"No verdict: every run scores about 0 mAP, so nothing was learnt. {NOTHING_LEARNT}")
    else:
        lines += [_finding(row, report) for row in report.compared]
        lines += map(_interaction, report.interactions)
        lines += _unsettled(report) + _advice_on_folds(report)
    return lines + _uneven_leaks(report) + _latencies(report) + _failures(report) + _history(report) + report.notes


def describe_difference(subject: str, delta: float, interval: Interval, with_images: Interval | None) -> str:
    """Such as "Turning mosaic off gains 1.2 mAP (0.3 to 2.1)." """
    low, high = interval
    form = ".1f" if min(abs(low), abs(high)) >= 0.0005 else ".2f"  # or an end that decides the verdict shows as 0.0
    if low <= 0 <= high:
        ends = f"{_points(low, '+' + form)} to {_points(high, '+' + form)}"
        return f"{subject} makes no clear difference: {_points(delta, '+' + form)} mAP ({ends})."
    least, most = sorted(map(abs, interval))
    verb = "gains" if delta > 0 else "loses"
    text = f"{subject} {verb} {_points(abs(delta), form)} mAP ({_points(least, form)} to {_points(most, form)})."
    may_reverse = with_images and with_images[0] <= 0 <= with_images[1]
    return f"{text} Other validation images could reverse that." if may_reverse else text


def _subject(row: Effect | VariantResult, report: Report) -> str:
    """The change in words, or its name where they would not tell it from the others."""
    if not row.change or sum(other.change == row.change for other in report.compared) > 1:
        return row.name
    return row.change[0].upper() + row.change[1:]


def _finding(row: Effect | VariantResult, report: Report) -> str:
    if row.interval is None or row.delta is None:
        return f"No verdict on {row.name}: too few runs have finished for an interval."
    if row.verdict is None:
        return f"No verdict on {row.name}: it and the baseline both score about 0 mAP."
    if row.interval == (0, 0):
        return f"{_subject(row, report)} scored exactly as the baseline at every seed."
    text = describe_difference(_subject(row, report), row.delta, row.interval, row.interval_with_images)
    if isinstance(row, Effect):
        return text
    if row.seeds_needed:
        text += f" About {row.seeds_needed:,} seeds would show a gain of 0.5."
    runs = report.seeds * report.folds
    if row.pairs < runs:
        text += f" Only {row.pairs} of {runs} pairs of runs count, which flatters a variant whose worst runs failed."
    return text


def _interaction(interaction: Effect) -> str:
    return (
        f"Interaction of {interaction.name}: one's effect changes by {_range(interaction.interval)} mAP with the "
        "other on. Their main effects are means over both cases, so look at the variants too."
    )


def _unsettled(report: Report) -> list[str]:
    rising = {}
    for variant in report.variants:
        least_gain = max(_UNSETTLED_GAIN, _UNSETTLED_FRACTION * (variant.mean_ap or 0))
        if variant.late_gain and variant.late_gain > least_gain:
            rising[variant.name] = variant.late_gain
    if rising:
        gain = _points(max(rising.values()))
        reason = f"between the last two validations, mAP rose by up to {gain} in {some(list(rising))}"
    elif report.settings["epochs"] == 1:
        reason = "they had one epoch"
    else:
        return []
    return [f"The runs were too short to settle: {reason}. With more --epochs the order may change."]


def _advice_on_folds(report: Report) -> list[str]:
    """Seeds narrow only the seeds' part of an interval. Folds score every image, and so narrow the other part too."""
    intervals = [(row.interval, row.interval_with_images) for row in report.compared]
    widths = [(seeds[1] - seeds[0], both[1] - both[0]) for seeds, both in intervals if seeds and both]
    if report.folds > 1 or report.split != "val" or not widths:
        return []
    if median(both - _WIDER_WITH_IMAGES * seeds for seeds, both in widths) <= 0:
        return []
    return ["Most of the noise comes from the choice of validation images, so --folds 5 helps more than more seeds do."]


def _latencies(report: Report) -> list[str]:
    """A variant that differs only in how it is trained shares the baseline's file, and is left out."""
    baseline, *others = report.variants
    if baseline.timing is None:
        return []
    timings = [(row.name, row.timing) for row in others if row.timing and row.timing != baseline.timing]
    return timing.describe_latencies([(baseline.name, baseline.timing), *timings])


def _uneven_leaks(report: Report) -> list[str]:
    leaks = {row.name: row.leak_share for row in report.variants if row.leak_share is not None}
    flattered = [name for name, fraction in leaks.items() if fraction > min(leaks.values()) + 1e-9]
    if not flattered:
        return []
    return [f"More of the scored images leaked to {some(flattered)} than to the rest, so the comparison is not fair."]


def _failures(report: Report) -> list[str]:
    lines = []
    for failure in report.failures:
        what = "its export" if failure.seed is None else f"seed {failure.seed}"
        lines.append(f"{failure.variant}: {what} failed. {failure.message}")
    if report.effects and any(failure.seed is not None for failure in report.failures):
        lines.append("The effects leave out the runs that failed, which flatters a factor that made them fail.")
    return lines


def _history(report: Report) -> list[str]:
    lines = []
    if report.earlier_runs:
        means = [f"{name} has a mean of {_points(fmean(aps))} mAP" for name, aps in report.earlier_runs.items()]
        lines.append(f"The other runs in this folder are not compared with these: {some(means)}.")
    if report.earlier_seeds:
        lines.append(
            f"This study was reported with {' and '.join(map(str, report.earlier_seeds))} seeds before. If seeds were "
            "added because of what it showed, a verdict is less sure than 95%: choose the number of seeds first."
        )
    return lines


def method(report: Report) -> list[str]:
    if report.effects:
        design = (
            "Each effect is the mean with its factor on, minus the mean with it off, from the last epoch. Intervals "
            "are Student's on the residual variance of all runs, with Bonferroni's correction for "
            f"{len(report.effects)} factors."
        )
    else:
        design = (
            "Each difference is the mean over paired runs, from the last epoch. A variant's variance is its own or the "
            "mean over the variants, whichever is larger."
        )
    unit = "videos or sets of copies" if report.validation_groups < report.validation_images else "images"
    return [
        f"{design} The intervals of one score all hold together 95% of the time. Seed counts use the intervals' "
        "variance, are for an 80% chance, and are rough.",
        f"The verdicts cover seeds, and not the choice of the {report.validation_images:,} validation images. The "
        f"intervals 'with images' add that, by resampling {report.validation_groups:,} {unit}.",
        "Precision and recall are at each run's best F1, at IoU 0.5. Parameters and GFLOPs are of the deployed graph.",
        f"Latency is in ONNX Runtime on the CPU, at batch 1. {timing.METHOD}",
    ]
