"""A report's tables and sentences, which the terminal, Markdown, HTML and LaTeX share. AP is in points here."""

import math
from statistics import fmean, median
from typing import NamedTuple

from detector.ablation.results import Effect, Report, Spread, VariantResult
from detector.data.splitting.leaks import describe_leak
from detector.errors import some

FOLDS = 5  # that the advice speaks of
WORTHWHILE_WIDTH = 0.75  # of an interval with folds, as a share of its width with more seeds


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    verdicts: list[str | None] | None = None


def _points(fraction: float | None, form: str = ".1f") -> str:
    return "-" if fraction is None else format(100 * fraction, form)


def _range(interval: tuple[float, float] | None) -> str:
    return " to ".join(_points(end, "+.2f") for end in interval) if interval else "-"


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    return _points(spread.mean) + ("" if spread.sd is None else f" ± {_points(spread.sd)}")


def tables(report: Report) -> list[Table]:
    return [_verdicts(report), _scores(report), _by_class(report)]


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


def _scores(report: Report) -> Table:
    rows = []
    for variant in report.variants:
        cells = {"variant": variant.name, "mAP50-95": _spread(variant.metrics.get("ap"))}
        if report.leak_share:
            cells["leaked"] = "-" if variant.leak_share is None else f"{variant.leak_share:.1%}"
        cells |= {
            "mAP50": _spread(variant.metrics.get("ap50")),
            "mAP75": _spread(variant.metrics.get("ap75")),
            "precision": _spread(variant.metrics.get("precision")),
            "recall": _spread(variant.metrics.get("recall")),
            "small": _points(variant.ap_small),
            "medium": _points(variant.ap_medium),
            "large": _points(variant.ap_large),
            "parameters": f"{variant.deployed_parameters:,}" if variant.deployed_parameters else "-",
            "GFLOPs": f"{variant.deployed_gflops:.2f}",
            "ms": "-" if variant.latency_ms is None else f"{variant.latency_ms:.1f}",
        }
        rows.append(list(cells.values()))
    return Table(title="Scores: mean ± standard deviation", headers=list(cells), rows=rows)


def _by_class(report: Report) -> Table:
    classes = dict.fromkeys(name for variant in report.variants for name in variant.per_class)
    rows = []
    for name in classes:
        rows.append([name, *(_spread(variant.per_class.get(name)) for variant in report.variants)])
    headers = ["class", *(variant.name for variant in report.variants)]
    return Table(title="mAP50-95 by class", headers=headers, rows=rows)


def subject(report: Report) -> str:
    settings = report.settings
    start = "with no starting weights" if settings["weights"] in (None, "none") else f"from {settings['weights']}"
    teacher = f", taught by {settings['teacher']}" if settings["teacher"] else ""
    scored = f"by {report.folds}-fold cross-validation" if report.folds > 1 else f"on the {report.split} split"
    return (
        f"{report.data}, scale {settings['scale']}, {settings['imgsz']} px, {settings['epochs']} epochs at batch "
        f"{settings['batch']}, {start}{teacher}, on {settings['device']}, scored {scored}. "
        f"Seeds for each variant: {report.seeds}."
    )


def changes(report: Report) -> list[str]:
    """A report whose code is unknown may not have recorded them."""
    described = [row for row in report.variants[1:] if row.code_known or row.added or row.removed or row.changed]
    return [_change(variant) for variant in described]


def _change(variant: VariantResult) -> str:
    by_verb = {"adds": variant.added, "removes": variant.removed, "changes": variant.changed}
    clauses = [f"{verb} {', '.join(parts)}" for verb, parts in by_verb.items() if parts]
    text = f"{variant.name} {'; '.join(clauses) or 'changes nothing'}."
    if swapped := sorted(_nodes_with_attention(variant.added) & _nodes_with_attention(variant.removed)):
        text += f" On {', '.join(swapped)} that is a swap, not an addition."
    if variant.refitted:
        text += f" That also changes {', '.join(variant.refitted)}."
    return text


def _nodes_with_attention(parts: list[str]) -> set[str]:
    return {part.rpartition(" on ")[2] for part in parts if " on " in part}


def findings(report: Report) -> list[str]:
    lines = [describe_leak(report.leak_share)] if report.leak_share else []
    if report.effects:
        lines += [f"{effect.name}: {_finding(effect, 'without it')}" for effect in report.effects]
    else:
        lines += [f"{row.name}: {_finding(row, 'the baseline')}{_advice(row, report)}" for row in report.variants[1:]]
    for interaction in report.interactions:
        lines.append(
            f"Interaction of {interaction.name}: one's effect changes by {_range(interaction.interval)} AP with the "
            "other on. Their main effects are means over both cases, so look at the variants too."
        )
    return [*lines, *_advice_on_folds(report), *_uneven_leaks(report), *_failures(report), *_history(report)]


def _finding(row: Effect | VariantResult, other: str) -> str:
    if row.interval is None:
        return "no verdict. Too few runs have finished for an interval."
    low, high = (100 * end for end in row.interval)
    if row.verdict == "unclear":
        if low == high:
            return f"unclear. It scored exactly as {other} at every seed."
        return f"unclear. A gain of more than {high:.2f} AP and a loss of more than {abs(low):.2f} AP are ruled out."
    least, most = sorted((abs(low), abs(high)))
    text = f"{row.verdict} than {other}, by {least:.2f} to {most:.2f} AP."
    if row.interval_with_images and row.interval_with_images[0] <= 0 <= row.interval_with_images[1]:
        text += " Other validation images could reverse that."
    return text


def _advice(variant: VariantResult, report: Report) -> str:
    text = f" About {variant.seeds_needed:,} seeds would show 0.5 AP." if variant.seeds_needed else ""
    runs = report.seeds * report.folds
    if variant.pairs < runs:
        text += (
            f" Only {variant.pairs} of {runs} pairs of runs count, which flatters a variant whose worst runs failed."
        )
    return text


def _advice_on_folds(report: Report) -> list[str]:
    """Seeds narrow only the seeds' part of an interval. Folds score every image, and so narrow the other part too."""
    intervals = [(row.interval, row.interval_with_images) for row in report.compared]
    widths = [(seeds[1] - seeds[0], both[1] - both[0]) for seeds, both in intervals if seeds and both]
    if report.folds > 1 or report.split != "val" or not report.training_images or not widths:
        return []
    seeds_variance = median(from_seeds**2 for from_seeds, _ in widths)
    images_variance = median(both**2 - from_seeds**2 for from_seeds, both in widths)
    scored_share = report.validation_images / (report.validation_images + report.training_images)
    # Half-widths, from as many runs again as `FOLDS` folds would take.
    with_seeds = math.sqrt(seeds_variance / FOLDS + images_variance) / 2
    with_folds = math.sqrt(seeds_variance / FOLDS + images_variance * scored_share) / 2
    if with_folds >= WORTHWHILE_WIDTH * with_seeds:
        return []
    return [
        f"Folds would narrow this study more than seeds would. --folds {FOLDS} would bring the intervals with images "
        f"to about ±{_points(with_folds)} AP, and {FOLDS} times the seeds only to ±{_points(with_seeds)}."
    ]


def _uneven_leaks(report: Report) -> list[str]:
    shares = {row.name: row.leak_share for row in report.variants if row.leak_share is not None}
    flattered = [name for name, share in shares.items() if share > min(shares.values()) + 1e-9]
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
    if not report.variants[0].code_known:
        lines.append(
            "These results were stored by an earlier release, for the code and data of that time, and nothing has been "
            "trained now. To train the study anew, choose another --out."
        )
    if report.earlier_runs:
        means = [f"{name} has a mean of {_points(fmean(aps))} AP" for name, aps in report.earlier_runs.items()]
        lines.append(f"An earlier release's runs in this folder are not compared with these: {'; '.join(means)}.")
    if report.earlier_seeds:
        lines.append(
            f"This study was reported with {' and '.join(map(str, report.earlier_seeds))} seeds before. If seeds were "
            "added because of what it showed, a verdict is less sure than 95%: choose the number of seeds first."
        )
    return lines


def method(report: Report) -> list[str]:
    if not report.variants[0].code_known:
        return ["The stored report says how its intervals were made."]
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
        (variant.interval[1] - variant.interval[0]) / 2 / variant.unpaired_half_width
        for variant in report.variants[1:]
        if variant.interval and variant.unpaired_half_width
    ]
    if ratios:
        notes.append(
            f"The intervals are {median(ratios):.2f} times as wide as Student's unpaired ones from the same scores "
            "(the median over variants). Seed counts use the intervals' variance, are for an 80% chance, and are rough."
        )
    return notes
