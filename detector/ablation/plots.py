"""A study's plots, as PNG."""

from collections import defaultdict
from statistics import fmean

from detector.ablation.results import Effect, Report, VariantResult
from detector.stored.runs import Metrics
from detector.viz.figures import literal, new_figure, render

_INKS = {"better": "#1a7f37", "worse": "#cf222e", "baseline": "black"}
_UNCLEAR = "#57606a"


def plot_intervals(report: Report) -> bytes:
    baseline = report.variants[0]
    rows: list[Effect | VariantResult] = [*(report.effects or report.variants[1:])]
    figure = new_figure(7.5, 1.5 + 0.45 * len(rows))
    what = (
        "AP with the factor on, less AP with it off" if report.effects else f"AP less that of {literal(baseline.name)}"
    )
    axes = figure.add_subplot(xlabel=f"{what}\n95% intervals over seeds (thick), and over images too (thin)")
    axes.axvline(0, color="black", linewidth=0.8)
    for place, row in enumerate(rows):
        ink = _INKS.get(row.verdict or "", _UNCLEAR)
        if isinstance(row, VariantResult):
            seeds = [100 * (b - a) for a, b in zip(baseline.ap, row.ap, strict=True) if a is not None and b is not None]
            axes.plot(seeds, [place + 0.2] * len(seeds), "|", color=ink, alpha=0.7)
        for interval, width in ((row.interval, 3), (row.interval_with_images, 1)):
            if interval:
                axes.plot([100 * end for end in interval], [place, place], color=ink, linewidth=width)
        if row.delta is not None:
            axes.plot(100 * row.delta, place, "o", color=ink)
    axes.set_yticks(range(len(rows)), [literal(row.name) for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return render(figure)


def plot_learning(histories: dict[str, list[list[Metrics]]]) -> bytes:
    """From each variant's runs, the mean at each epoch and the range."""
    figure = new_figure(13, 3.8)
    panels = {"many_box": ("box loss", 1), "many_class": ("class loss", 1), "ap": ("validation mAP50-95", 100)}
    for axes, (key, (title, factor)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for number, (name, runs) in enumerate(histories.items()):
            values = defaultdict(list)
            for row in (row for run in runs for row in run if key in row):
                values[row["epoch"]].append(factor * row[key])
            style = {"color": f"C{number}", "linestyle": ["-", "--", ":"][number // 10 % 3], "marker": "."}
            axes.plot([*values], [*map(fmean, values.values())], label=literal(name) * (key == "ap"), **style)
            lows, highs = ([*map(end, values.values())] for end in (min, max))
            axes.fill_between([*values], lows, highs, color=f"C{number}", alpha=0.12, linewidth=0)
        axes.set(title=title, xlabel="epoch")
    figure.legend(loc="outside right upper")
    return render(figure)


def plot_latency(report: Report) -> bytes:
    figure = new_figure(7.5, 4)
    axes = figure.add_subplot(xlabel="ONNX Runtime latency, ms", ylabel="AP: mean, and the range of the seeds")
    for number, row in enumerate(report.variants):
        if row.latency_ms is not None and row.mean_ap is not None:
            seeds = [100 * ap for ap in row.ap if ap is not None]
            (point,) = axes.plot(row.latency_ms, 100 * row.mean_ap, "osD^"[number % 4], label=literal(row.name))
            axes.vlines(row.latency_ms, min(seeds), max(seeds), color=point.get_color(), linewidth=1)
    if axes.lines:
        figure.legend(loc="outside right upper")
    return render(figure)
