"""A report's table and sentences, which the terminal, Markdown and HTML share. AP is in points here."""

from statistics import median

from detector.ablation.results import Report, VariantResult

HEADERS = [
    "variant",
    "mAP50-95",
    "difference",
    "95% interval",
    "verdict",
    "small",
    "medium",
    "large",
    "parameters",
    "GFLOPs",
    "ms",
]


def _points(fraction: float | None, form: str = ".1f") -> str:
    return "-" if fraction is None else format(100 * fraction, form)


def table_rows(report: Report) -> list[list[str]]:
    rows = []
    for row in report.variants:
        compared = row.verdict != "baseline"
        interval = " to ".join(_points(end, "+.2f") for end in row.interval) if row.interval and compared else "-"
        rows.append(
            [
                row.name, _points(row.mean_ap, ".2f"), _points(row.delta if compared else None, "+.2f"), interval,
                row.verdict or "-", *map(_points, (row.ap_small, row.ap_medium, row.ap_large)), f"{row.parameters:,}",
                f"{row.gflops:.2f}", "-" if row.latency_ms is None else f"{row.latency_ms:.1f}",
            ]
        )  # fmt: skip
    return rows


def subject(report: Report) -> str:
    settings = report.settings
    start = f"from {settings['weights']}" if settings["weights"] else "with no starting weights"
    return (
        f"{report.data}, scale {settings['scale']}, {settings['imgsz']} px, {settings['epochs']} epochs at batch "
        f"{settings['batch']}, {start}, on {settings['device']}. Seeds for each variant: {report.seeds}."
    )


def findings(report: Report) -> list[str]:
    failed = [
        f"{one.variant}: {'its export' if one.seed is None else f'seed {one.seed}'} failed. {one.message}"
        for one in report.failures
    ]
    return [f"{row.name}: {_finding(row, report.seeds)}" for row in report.variants[1:]] + failed


def _finding(row: VariantResult, seeds: int) -> str:
    if row.interval is None:
        return f"no verdict. An interval needs two paired seeds, and it has {row.pairs}."
    low, high = (100 * end for end in row.interval)
    if row.verdict != "unclear":
        least, most = sorted((abs(low), abs(high)))
        text = f"{row.verdict} than the baseline, by {least:.2f} to {most:.2f} AP."
    elif low == high:
        text = "unclear. It scored exactly as the baseline did at every seed."
    else:
        text = (
            f"unclear. A gain of more than {high:.2f} AP and a loss of more than {abs(low):.2f} AP are ruled out. "
            f"About {row.seeds_needed} seeds would show 0.5 AP."
        )
    if row.pairs < seeds:
        text += f" Only {row.pairs} of {seeds} seeds count, which flatters a variant whose worst runs failed."
    return text


def method(report: Report) -> list[str]:
    notes = [
        f"Each difference is the mean over paired seeds, from the last epoch, against {report.variants[0].name}. The "
        f"intervals are Student's, with Bonferroni's correction for {len(report.variants) - 1} comparisons, so that "
        "all hold together 95% of the time.",
        f"The intervals cover seeds, and not the choice of the {report.validation_images:,} validation images: "
        "other images could give another answer.",
        "Seed counts are for an 80% chance, and are rough when they come from few seeds. Latency is the median in "
        "ONNX Runtime on the CPU at batch 1, with the variants timed in turn after all training.",
    ]
    ratios = [
        (row.interval[1] - row.interval[0]) / 2 / row.unpaired_half_width
        for row in report.variants[1:]
        if row.interval and row.unpaired_half_width
    ]
    if ratios:
        notes.append(
            f"Paired, the intervals are {median(ratios):.2f} times as wide as unpaired ones from the same scores "
            "(the median over variants)."
        )
    return notes
