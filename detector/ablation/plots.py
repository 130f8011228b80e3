"""A study's figures. AP is in points here."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from detector.ablation.changes import Changes
from detector.ablation.jobs import stored_scores
from detector.ablation.plan import Planned
from detector.ablation.results import Report, VariantResult
from detector.ablation.tables import pooled_label
from detector.model.detector import Detector
from detector.viz.figures import literal, new_figure
from detector.viz.network import PLAIN, Box, draw_network

_INKS = {"better": "#1a7f37", "worse": "#cf222e", "baseline": "black"}
_UNCLEAR = "#57606a"
_HEADING = "#eaeef2"
_ADDED = "#aceebb"
_CHANGED = "#fae17d"
_REMOVED = "#ffcecb"
_MARKS = {"added": _ADDED, "changed": _CHANGED, "attention removed": _REMOVED}


def _line_style(number: int) -> dict[str, Any]:
    """The same for a variant in every figure. Matplotlib has ten colours."""
    return {"color": f"C{number}", "linestyle": ["-", "--", ":"][number // 10 % 3]}


def plot_intervals(report: Report) -> Figure:
    """A forest plot. Each data set has a line of its own, above a diamond for their mean."""
    lines: list[tuple[str, Report | None, int]] = []  # a label, and the report and its row to draw
    for number, row in enumerate(report.compared):
        if report.datasets:
            lines.append((row.name, None, number))
            lines += [(name, of_set, number) for name, of_set in report.datasets.items()]
        lines.append((pooled_label(report) if report.datasets else row.name, report, number))

    figure = new_figure(7.5, 1.5 + (0.28 if report.datasets else 0.45) * len(lines))
    if report.effects:
        difference = "mAP with the factor on, minus mAP with it off"
    else:
        difference = f"mAP minus that of {literal(report.variants[0].name)}"
    axes = figure.add_subplot(xlabel=f"{difference}\n95% intervals over seeds (thick), and over images too (thin)")
    axes.axvline(0, color="black", linewidth=0.8)
    ticks = axes.set_yticks(range(len(lines)), [literal(label) for label, _, _ in lines])
    for place, (_, source, number) in enumerate(lines):
        if source:
            _draw_difference(axes, place, source, number)
        else:
            axes.axhspan(place - 0.4, place + 0.4, color=_HEADING, linewidth=0)
            ticks[place].label1.set_fontweight("bold")
    axes.set_ylim(len(lines) - 0.4, -0.6)
    return figure


def _draw_difference(axes: Axes, place: int, report: Report, number: int) -> None:
    row = report.compared[number]
    ink = _INKS.get(row.verdict or "", _UNCLEAR)
    if isinstance(row, VariantResult):
        by_seed = 100 * (np.array(row.ap, float) - np.array(report.variants[0].ap, float))  # NaN is not drawn
        axes.plot(by_seed, np.full(len(by_seed), place + 0.2), "|", color=ink, alpha=0.7)
    for interval, width in ((row.interval, 3), (row.interval_with_images, 1)):
        if interval:
            axes.plot([100 * end for end in interval], [place, place], color=ink, linewidth=width)
    if row.delta is not None:
        marker, size = ("D", 9) if report.datasets else ("o", 6)
        axes.plot(100 * row.delta, place, marker, color=ink, markersize=size)


def plot_learning(planned: dict[str, Planned]) -> Figure:
    """From each variant's runs, the mean at each epoch and the range."""
    figure = new_figure(13, 3.8)
    panels = {"many_box": ("box loss", 1), "many_class": ("class loss", 1), "ap": ("validation mAP50-95", 100)}
    for axes, (key, (title, factor)) in zip(figure.subplots(1, 3, sharex=True), panels.items(), strict=True):
        for number, (name, variant) in enumerate(planned.items()):
            by_epoch = _values_by_epoch(variant, key)
            epochs = sorted(by_epoch)
            means = [factor * fmean(by_epoch[epoch]) for epoch in epochs]
            lows = [factor * min(by_epoch[epoch]) for epoch in epochs]
            highs = [factor * max(by_epoch[epoch]) for epoch in epochs]
            axes.plot(epochs, means, marker=".", label=literal(name) if key == "ap" else None, **_line_style(number))
            axes.fill_between(epochs, lows, highs, color=f"C{number}", alpha=0.12, linewidth=0)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside right upper")
    return figure


def _values_by_epoch(variant: Planned, key: str) -> dict[int, list[float]]:
    by_epoch = defaultdict(list)
    for job in variant.jobs:
        for row in job.folder.read_history():
            if key in row:
                by_epoch[row["epoch"]].append(row[key])
    return by_epoch


def plot_precision_recall(planned: dict[str, Planned]) -> Figure:
    """Means over the classes and the runs, so that the area under a curve is the variant's mAP50."""
    figure = new_figure(7.5, 4.5)
    axes = figure.add_subplot(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
    for number, (name, variant) in enumerate(planned.items()):
        curves = [result["precision_curve"] for result in map(stored_scores, variant.jobs) if result]
        if curves:
            precision = np.mean(curves, axis=0)
            label = f"{literal(name)} ({100 * precision.mean():.1f})"
            axes.plot(np.linspace(0, 1, len(precision)), precision, label=label, **_line_style(number))
    if axes.lines:
        figure.legend(loc="outside right upper", title="variant (mAP50)")
    return figure


def plot_latency(report: Report) -> Figure:
    figure = new_figure(7.5, 4)
    axes = figure.add_subplot(xlabel="ONNX Runtime latency and its spread, ms", ylabel="mAP: mean, and range of seeds")
    for number, row in enumerate(report.variants):
        if row.timing is None or row.mean_ap is None:
            continue
        colour = f"C{number}"
        axes.plot(row.timing.ms, 100 * row.mean_ap, "osD^"[number % 4], color=colour, label=literal(row.name))
        axes.hlines(100 * row.mean_ap, *row.timing, color=colour, linewidth=1)
        if by_seed := [100 * ap for ap in row.ap if ap is not None]:
            axes.vlines(row.timing.ms, min(by_seed), max(by_seed), color=colour, linewidth=1)
    if axes.lines:
        figure.legend(loc="outside right upper")
    return figure


def plot_network(name: str, model: Detector, changes: Changes) -> Figure:
    """What has no box to mark is said under the drawing."""
    boxes = network_boxes(model, changes)
    fills = {box.fill for box in boxes}
    legend = {meaning: fill for meaning, fill in _MARKS.items() if fill in fills}
    caption = [*(f"without {part}" for part in changes.removed), *map(str, changes.settings)]
    return draw_network(boxes, name, legend, caption)


def network_boxes(model: Detector, changes: Changes) -> list[Box]:
    boxes = []
    for name, node in model.named_nodes.items():
        attention = {slot.attachment.key: slot.kind for slot in node.slots}
        sources = [slot.attachment.source for slot in node.slots if slot.attachment.source not in (None, name)]
        box = Box(
            name=name,
            detail=" + ".join([f"{node.wiring.type} {node.block.channels}", *attention.values()]),
            stride=node.wiring.stride,
            inputs=list(dict.fromkeys([*node.wiring.inputs, *filter(None, sources)])),
            fill=_fill(name, changes),
        )
        boxes.append(box)
    head_fill = _CHANGED if {"head", "head_options"} & set(changes.model) else PLAIN
    for source, stride in zip(model.architecture.spec.head, model.levels, strict=True):
        name = f"head on {source}"
        boxes.append(
            Box(name=name, detail="boxes, classes", stride=stride, inputs=[source], fill=head_fill, is_output=True)
        )
    return boxes


def _fill(node: str, changes: Changes) -> str:
    gained = any(part.node == node for part in changes.added)
    lost = any(part.node == node for part in changes.removed)
    if gained != lost:
        return _ADDED if gained else _REMOVED
    return _CHANGED if node in changes.nodes else PLAIN
