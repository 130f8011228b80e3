"""A report's sentences, which the terminal, Markdown, HTML and LaTeX share. AP is in points here."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, median

from detector.ablation.results import Effect, Report, VariantResult
from detector.ablation.tables import Interval, interval_text, points, short_tables
from detector.data.splitting.leaks import describe_leak
from detector.errors import some
from detector.evaluation import reliance
from detector.evaluation.floor import learnt_nothing
from detector.runtime import display, timing

NOTHING_LEARNT = "Train for more --epochs or from pretrained weights, and look at the labels with `detector check`."
# Runs have not settled if their last validation gained a point, and this fraction of their mAP.
_UNSETTLED_GAIN = 0.01
_UNSETTLED_FRACTION = 0.05
_WIDER_WITH_IMAGES = 1.5  # from which the images, and not the seeds, make most of an interval's variance
_POOLING = (
    "A variant's pooled score at one seed is its mean over the data sets, with equal weights. The pooled intervals "
    "come from how that mean varies between seeds, so they are for these sets, and say nothing of other data. Each "
    "set's own intervals are not corrected for the number of sets. Two sets disagree if an effect differs between "
    "them, at 5% for all such tests together, or if their verdicts are opposite."
)


def summary(report: Report) -> display.View:
    """For a terminal or a notebook. The report's files have the rest."""
    tables = [display.Table(table.headers, table.rows) for table in short_tables(report)]
    side_effects = [_change(variant) for variant in report.variants[1:] if variant.refitted]
    return [*tables, *findings(report), *side_effects, f"Report: {report.page}"]


def subject(report: Report) -> str:
    settings = report.settings
    weights = "from scratch" if settings["weights"] in (None, "none") else f"from {settings['weights']}"
    teacher = f", taught by {settings['teacher']}" if settings["teacher"] else ""
    scored = f"by {report.folds}-fold cross-validation" if report.folds > 1 else f"on the {report.split} split"
    plan = f"{settings['imgsz']} px, {settings['epochs']} epochs at batch {settings['batch']}"
    if report.datasets:
        plan = "with a plan for each data set"
    return (
        f"{report.data}, scale {settings['scale']}, {plan}, {weights}{teacher}, on {settings['device']}, "
        f"scored {scored}. "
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
    lines = _on_each_set(report, _leak)
    if _learnt_nothing(report):
        lines.append(f"No verdict: every run scores about 0 mAP, so nothing was learnt. {NOTHING_LEARNT}")
    else:
        lines += [_finding(row, report) for row in report.compared]
        lines += _disagreements(report)
        lines += map(_interaction, report.interactions)
        lines += _advice_on_seeds(report)
        lines += _sets_that_learnt_nothing(report) + _on_each_set(report, _unsettled) + _advice_on_folds(report)
    lines += _on_each_set(report, _uneven_leaks)
    return lines + _latencies(report) + _failures(report) + _history(report) + report.notes


def _on_each_set(report: Report, check: Callable[[Report], list[str]]) -> list[str]:
    """A mean could hide what is wrong on one data set. The sets that have the same line share it."""
    if not report.datasets:
        return check(report)
    sets_by_line = defaultdict(list)
    for name, of_set in report.datasets.items():
        for line in check(of_set):
            sets_by_line[line].append(name)
    return [f"On {', '.join(names)}: {line}" for line, names in sets_by_line.items()]


def _leak(report: Report) -> list[str]:
    return [describe_leak(report.leak_share)] if report.leak_share else []


def _learnt_nothing(report: Report) -> bool:
    sets = report.datasets.values() or [report]
    return learnt_nothing(ap for of_set in sets for variant in of_set.variants for ap in variant.ap)


def _sets_that_learnt_nothing(report: Report) -> list[str]:
    names = [name for name, of_set in report.datasets.items() if _learnt_nothing(of_set)]
    if not names:
        return []
    return [f"Every run on {some(names)} scores about 0 mAP, which pulls the pooled effects to 0. {NOTHING_LEARNT}"]


def _disagreements(report: Report) -> list[str]:
    lines = []
    for number, row in enumerate(report.compared):
        effects = {name: points(own.delta, "+.1f") for name, own in report.compared_by_set(number).items()}
        pairs = [(found.higher_on, found.lower_on) for found in report.disagreements if found.name == row.name]
        clauses = [f"on {high} ({effects[high]}) than on {low} ({effects[low]})" for high, low in pairs]
        if clauses:
            lines.append(f"The sets disagree on {row.name}: its effect is higher {some(clauses)}.")
    if not lines and len(report.datasets) > 1 and any(row.interval for row in report.compared):
        return ["The sets do not clearly disagree, though few seeds show only large differences between them."]
    return lines


def describe_difference(subject: str, delta: float, interval: Interval, with_images: Interval | None) -> str:
    """Such as "Turning mosaic off gains 1.2 mAP (0.3 to 2.1)." """
    low, high = interval
    form = ".1f" if min(abs(low), abs(high)) >= 0.0005 else ".2f"  # or an end that decides the verdict shows as 0.0
    if low <= 0 <= high:
        ends = f"{points(low, '+' + form)} to {points(high, '+' + form)}"
        return f"{subject} makes no clear difference: {points(delta, '+' + form)} mAP ({ends})."
    least, most = sorted(map(abs, interval))
    verb = "gains" if delta > 0 else "loses"
    text = f"{subject} {verb} {points(abs(delta), form)} mAP ({points(least, form)} to {points(most, form)})."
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
    if len(report.datasets) > 1:
        text = f"Mean of the {len(report.datasets)} sets: {text}"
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
        f"Interaction of {interaction.name}: one's effect changes by {interval_text(interaction.interval)} mAP with "
        "the other on. Their main effects are means over both cases, so look at the variants too."
    )


def _unsettled(report: Report) -> list[str]:
    rising = {}
    for variant in report.variants:
        least_gain = max(_UNSETTLED_GAIN, _UNSETTLED_FRACTION * (variant.mean_ap or 0))
        if variant.late_gain and variant.late_gain > least_gain:
            rising[variant.name] = variant.late_gain
    if rising:
        gain = points(max(rising.values()))
        reason = f"between the last two validations, mAP rose by up to {gain} in {some(list(rising))}"
    elif report.settings["epochs"] == 1:
        reason = "they had one epoch"
    else:
        return []
    return [f"The runs were too short to settle: {reason}. With more --epochs the order may change."]


def _advice_on_seeds(report: Report) -> list[str]:
    if not report.datasets or report.seeds * report.folds > 2:
        return []
    return ["A pooled interval rests on one value for each seed, so it is very wide with fewer than 3 --seeds."]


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
        where = f" on {failure.dataset}" if failure.dataset else ""
        lines.append(f"{failure.variant}: {what} failed{where}. {failure.message}")
    has_failed_runs = any(failure.seed is not None for failure in report.failures)
    if report.datasets and has_failed_runs:
        whose = "all variants" if report.effects else "that variant"
        lines.append(f"Where a run failed on one set, the pooled result leaves out its seed on every set, for {whose}.")
    if report.effects and has_failed_runs:
        lines.append("The effects leave out the runs that failed, which flatters a factor that made them fail.")
    return lines


def _history(report: Report) -> list[str]:
    lines = []
    if report.earlier_runs:
        means = [f"{name} has a mean of {points(fmean(aps))} mAP" for name, aps in report.earlier_runs.items()]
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
        if report.datasets:
            design += " That is for each set. The pooled intervals come from the effects' own values at each seed."
    else:
        design = (
            "Each difference is the mean over paired runs, from the last epoch. A variant's variance is its own or the "
            "mean over the variants, whichever is larger."
        )
    unit = "videos or sets of copies" if report.validation_groups < report.validation_images else "images"
    pooling = [_POOLING] if report.datasets else []
    return [
        *pooling,
        f"{design} 95% of the time, all the intervals of one score cover the truth. Seed counts use the "
        "intervals' variance, are for an 80% chance, and are rough.",
        f"The verdicts cover seeds, and not the choice of the {report.validation_images:,} validation images. The "
        f"intervals 'with images' add that, by resampling {report.validation_groups:,} {unit}.",
        "Precision and recall are at each run's best F1, at IoU 0.5. Parameters and GFLOPs are of the deployed graph.",
        f"Latency is in ONNX Runtime on the CPU, at batch 1. {timing.METHOD}",
        *([reliance.MEANING] if any(variant.reliance for variant in report.variants) else []),
    ]
