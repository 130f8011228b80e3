"""A study's two pictures, as PNG."""

from detector.ablation.results import Report
from detector.viz.figures import literal, new_figure, render

_INKS = {"better": "#1a7f37", "worse": "#cf222e", "baseline": "black"}
_UNCLEAR = "#57606a"


def plot_intervals(report: Report) -> bytes:
    baseline, *others = report.variants
    figure = new_figure(7.5, 1.3 + 0.45 * len(others))
    axes = figure.add_subplot(xlabel=f"AP less that of {literal(baseline.name)}: mean, 95% interval and each seed")
    axes.axvline(0, color="black", linewidth=0.8)
    for place, row in enumerate(others):
        ink = _INKS.get(row.verdict or "", _UNCLEAR)
        seeds = [100 * (b - a) for a, b in zip(baseline.ap, row.ap, strict=True) if a is not None and b is not None]
        axes.plot(seeds, [place + 0.2] * len(seeds), "|", color=ink, alpha=0.7)
        if row.interval:
            axes.plot([100 * end for end in row.interval], [place, place], color=ink, linewidth=2)
        if row.delta is not None:
            axes.plot(100 * row.delta, place, "o", color=ink)
    axes.set_yticks(range(len(others)), [literal(row.name) for row in others])
    axes.set_ylim(len(others) - 0.4, -0.6)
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
