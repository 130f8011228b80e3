"""A report's tables and sentences, which the terminal, Markdown, HTML and LaTeX share. AP is in points here."""

from statistics import median
from typing import NamedTuple

from detector.ablation.results import Effect, Report, Spread, VariantResult

Interval = tuple[float, float] | None
_DIFFERENCES = "mAP50-95", "95% interval", "verdict", "with images", "mAP50", "95% interval", "with images"


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    verdicts: list[str | None] | None = None


def _points(fraction: float | None, form: str = ".1f") -> str:
    return "-" if fraction is None else format(100 * fraction, form)


def _range(interval: Interval) -> str:
    return " to ".join(_points(end, "+.2f") for end in interval) if interval else "-"


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    return _points(spread.mean) + ("" if spread.sd is None else f" ± {_points(spread.sd)}")


def tables(report: Report) -> list[Table]:
    """The verdicts first."""
    compared: list[Effect | VariantResult] = [*(report.effects or report.variants[1:])]
    verdicts = Table(
        "Effects of the factors" if report.effects else f"Differences from {report.variants[0].name}",
        ["factor" if report.effects else "variant", *_DIFFERENCES],
        [
            [
                row.name, _points(row.delta, "+.2f"), _range(row.interval), row.verdict or "-",
                _range(row.interval_with_images), _points(row.ap50_difference.delta, "+.2f"),
                _range(row.ap50_difference.interval), _range(row.ap50_difference.interval_with_images),
            ]
            for row in compared
        ],
        [row.verdict for row in compared],
    )  # fmt: skip
    metrics = {"mAP50-95": "ap", "mAP50": "ap50", "mAP75": "ap75", "precision": "precision", "recall": "recall"}
    scores = Table(
        "Scores: mean ± standard deviation",
        ["variant", *metrics, "small", "medium", "large", "parameters", "GFLOPs", "ms"],
        [
            [
                row.name, *(_spread(row.metrics.get(key)) for key in metrics.values()),
                *map(_points, (row.ap_small, row.ap_medium, row.ap_large)), f"{row.deployed_parameters:,}",
                f"{row.deployed_gflops:.2f}", "-" if row.latency_ms is None else f"{row.latency_ms:.1f}",
            ]
            for row in report.variants
        ],
    )  # fmt: skip
    classes = dict.fromkeys(name for row in report.variants for name in row.per_class)
    by_class = [[name, *(_spread(row.per_class.get(name)) for row in report.variants)] for name in classes]
    return [verdicts, scores, Table("mAP50-95 by class", ["class", *(row.name for row in report.variants)], by_class)]


def subject(report: Report) -> str:
    settings = report.settings
    start = f"from {settings['weights']}" if settings["weights"] else "with no starting weights"
    teacher = f", taught by {settings['teacher']}" if settings.get("teacher") else ""
    scored = f"by {report.folds}-fold cross-validation" if report.folds > 1 else f"on the {report.split} split"
    return (
        f"{report.data}, scale {settings['scale']}, {settings['imgsz']} px, {settings['epochs']} epochs at batch "
        f"{settings['batch']}, {start}{teacher}, on {settings['device']}, scored {scored}. "
        f"Seeds for each variant: {report.seeds}."
    )


def changes(report: Report) -> list[str]:
    lines = []
    for row in report.variants[1:]:
        parts = {"adds": row.added, "removes": row.removed, "changes": row.changed}
        text = "; ".join(f"{verb} {', '.join(own)}" for verb, own in parts.items() if own) or "changes nothing"
        added, removed = ({own.rpartition(" on ")[2] for own in side} for side in (row.added, row.removed))
        swapped = ", ".join(sorted(added & removed))
        lines.append(f"{row.name} {text}." + (f" On {swapped} that is a swap, not an addition." if swapped else ""))
    return lines


def findings(report: Report) -> list[str]:
    runs = report.seeds * report.folds
    if report.effects:
        lines = [f"{row.name}: {_finding(row, 'without it')}" for row in report.effects]
    else:
        lines = [f"{row.name}: {_finding(row, 'the baseline')}{_advice(row, runs)}" for row in report.variants[1:]]
    for row in report.interactions:
        lines.append(
            f"Interaction of {row.name}: one's effect changes by {_range(row.interval)} AP with the other on. "
            "Their main effects are means over both cases, so look at the variants too."
        )
    for one in report.failures:
        lines.append(f"{one.variant}: {'its export' if one.seed is None else f'seed {one.seed}'} failed. {one.message}")
    if report.effects and any(one.seed is not None for one in report.failures):
        lines.append("The effects leave out the runs that failed, which flatters a factor that made them fail.")
    if unknown := [row.name for row in report.variants if not row.code_known]:
        lines.append(
            f"Release 0.1 made runs of {', '.join(unknown)}, and their code is unknown. If any has been edited since, "
            "use another --out."
        )
    if report.earlier_seeds:
        lines.append(
            f"This study was reported with {' and '.join(map(str, report.earlier_seeds))} seeds before. If seeds were "
            "added because of what it showed, a verdict is less sure than 95%: choose the number of seeds first."
        )
    return lines


def _finding(row: Effect | VariantResult, other: str) -> str:
    if row.interval is None:
        return "no verdict. Too few runs have finished for an interval."
    low, high = (100 * end for end in row.interval)
    if row.verdict == "unclear":
        if low == high:
            return f"unclear. It scored exactly as {other} at every seed."
        return f"unclear. A gain of more than {high:.2f} AP and a loss of more than {abs(low):.2f} AP are ruled out."
    least, most = sorted((abs(low), abs(high)))
    doubt = row.interval_with_images and row.interval_with_images[0] <= 0 <= row.interval_with_images[1]
    caveat = " Other validation images could reverse that." if doubt else ""
    return f"{row.verdict} than {other}, by {least:.2f} to {most:.2f} AP.{caveat}"


def _advice(row: VariantResult, runs: int) -> str:
    text = f" About {row.seeds_needed} seeds would show 0.5 AP." if row.seeds_needed else ""
    if row.pairs < runs:
        text += f" Only {row.pairs} of {runs} pairs of runs count, which flatters a variant whose worst runs failed."
    return text


def method(report: Report) -> list[str]:
    if report.effects:
        design = (
            "Each effect is the mean with its factor on, less the mean with it off, from the last epoch. Intervals are "
            f"Student's on the residual variance of all runs, with Bonferroni's correction for {len(report.effects)} "
            "factors."
        )
    else:
        design = (
            "Each difference is the mean over paired runs, from the last epoch. A variant's variance is its own or the "
            "mean over the variants, whichever is larger."
        )
    unit = "videos or sets of copies" if report.validation_groups < report.validation_images else "images"
    notes = [
        f"{design} The intervals of one score all hold together 95% of the time.",
        f"The verdicts cover seeds, and not the choice of the {report.validation_images:,} validation images. The "
        f"intervals 'with images' add that, by resampling {report.validation_groups:,} {unit}.",
        "Precision and recall are at each run's best F1, at IoU 0.5. Parameters and GFLOPs are of the deployed graph. "
        "Latency is the median in ONNX Runtime on the CPU at batch 1, with the variants timed in turn after training.",
    ]
    ratios = [
        (row.interval[1] - row.interval[0]) / 2 / row.unpaired_half_width
        for row in report.variants[1:]
        if row.interval and row.unpaired_half_width
    ]
    if ratios:
        notes.append(
            f"The intervals are {median(ratios):.2f} times as wide as Student's unpaired ones from the same scores "
            "(the median over variants). Seed counts are for an 80% chance, and are rough."
        )
    return notes
