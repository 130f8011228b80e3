"""A search's sentences, figures and page. AP is in points here."""

import json
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from detector.ablation.changes import Changes, Part, describe_parts
from detector.ablation.outputs import figure_files, keep_results, write_results
from detector.ablation.plots import network_boxes
from detector.ablation.search.results import CandidateResult, Searched
from detector.ablation.wording import NOTHING_LEARNT, describe_difference
from detector.data.splitting.leaks import describe_leak
from detector.evaluation.floor import learnt_nothing
from detector.model.detector import Detector
from detector.runtime import timing
from detector.runtime.outputs import OutputFolder
from detector.viz.figures import literal, new_figure
from detector.viz.network import draw_network
from detector.viz.pages import fill_page

_LABELLED = 5  # the best candidates, which the plot names
_SMALLEST_SCALE = 0.01  # of the colours, so that noise of a tenth of a point does not look strong


def findings(result: Searched) -> list[str]:
    lines = [describe_leak(result.leak_share)] if result.leak_share else []
    lines += _verdict(result) + _latency(result)
    dropped = Counter(row.dropped for row in result.candidates if row.dropped)
    lines += [
        f"{count} of {len(result.candidates)} candidates went untrained, for this reason: {why}"
        for why, count in dropped.items()
    ]
    return lines + [f"{failure.variant}: seed {failure.seed} failed. {failure.message}" for failure in result.failures]


def _verdict(result: Searched) -> list[str]:
    if not result.winner:
        return ["Use no attention: no candidate fits the budget."]
    if result.verdict is None and learnt_nothing([result.baseline_ap, result.winner_ap]):
        return [f"No verdict: every confirming run scores about 0 mAP, so nothing was learnt. {NOTHING_LEARNT}"]
    winner = describe_parts([Part(node, kind, is_attention=True) for node, kind in result.winner.items()])
    if result.interval is None or result.delta is None:
        return [f"No verdict: too few runs finished to confirm the best candidate, {winner}."]
    difference = describe_difference("It", result.delta, result.interval, result.interval_with_images)
    advice = f"Use {winner}." if result.attention else f"Use no attention. The best candidate was {winner}."
    ruled_out = " A gain beyond that range is ruled out." if result.verdict == "unclear" else ""
    lines = [f"{advice} {difference}{ruled_out}"]
    if learnt_nothing([result.best_screening_ap]):
        lines.append("Every screening run scored about 0 mAP, so that choice was arbitrary. Raise --screen-epochs.")
    return lines


def _latency(result: Searched) -> list[str]:
    baseline = timing.Timing(result.baseline_latency_ms, result.baseline_latency_high_ms or result.baseline_latency_ms)
    score = "" if result.ap is None else f" scores {100 * result.ap:.1f} mAP, and"
    if not result.attention or result.winner_latency_range is None:
        return [
            f"The returned network has no attention. It{score} takes {baseline} ms.",
            *timing.busy_advice([baseline]),
        ]
    low, high = result.winner_latency_range
    text = (
        f"The returned network{score} takes {result.latency_ratio:.2f} times ({low:.2f} to {high:.2f}) the "
        f"{baseline.ms:.1f} ms with no attention. The budget is {result.budget:.2f} times."
    )
    if high > result.budget:
        text += " That lies within the spread, so the timings do not prove that it fits."
    return [text, *timing.busy_advice([baseline])]


def method(result: Searched) -> list[str]:
    return [
        f"Screening runs of {result.screen_epochs} epochs each carried several candidates, and were scored on a part "
        "of the training images. A regression told the candidates' effects apart. Those effects are noisy, and the "
        "best of many always looks good, so they have no intervals and prove nothing. A winner of several "
        "blocks was pruned, by trying parts of it.",
        f"The best placement was then trained for {result.epochs} epochs on {result.seeds} fresh seeds, paired with "
        "the network with no attention, and scored on the validation images. The 95% interval is Student's, over those "
        "seeds. It is about that placement alone: the screening may have missed a better one.",
        "Latency is in ONNX Runtime on this machine's CPU. Each candidate was timed alone, and the finalists as whole "
        f"files. {timing.METHOD}",
    ]


def _screened(result: Searched) -> list[tuple[CandidateResult, float]]:
    """With their effects in points, best first."""
    rows = [(row, 100 * row.effect) for row in result.candidates if row.effect is not None]
    return sorted(rows, key=lambda pair: -pair[1])


def plot_places(result: Searched, model: Detector) -> Figure:
    best: dict[str, tuple[str, float]] = {}  # by node
    for row, effect in _screened(result):
        best.setdefault(row.node, (row.kind, effect))
    scale = max([100 * _SMALLEST_SCALE, *(abs(effect) for _, effect in best.values())])

    def fill(effect: float) -> str:
        return to_hex(colormaps["PiYG"](0.5 + 0.3 * effect / scale))

    boxes = []
    for box in network_boxes(model, Changes()):
        if box.name in best:
            kind, effect = best[box.name]
            box = replace(box, detail=f"{kind}: {effect:+.1f} mAP", fill=fill(effect))
        boxes.append(box)
    legend = {f"{effect:+.1f} mAP": fill(effect) for effect in (-scale, 0, scale)}
    return draw_network(boxes, "The best kind at each tried place", legend, ["As screened, and not confirmed"])


def plot_budget(result: Searched) -> Figure:
    figure = new_figure(8, 4.8)
    axes = figure.add_subplot(
        xlabel="ONNX Runtime latency and its spread, ms", ylabel="mAP minus that with no attention"
    )
    baseline_ms = result.baseline_latency_ms
    screened = _screened(result)
    points = [((row.latency_ratio or 1) * baseline_ms, effect) for row, effect in screened]
    axes.axhline(0, color="black", linewidth=0.8)
    axes.axvline(result.budget * baseline_ms, color="#cf222e", linestyle="--", label="the budget")
    axes.plot(baseline_ms, 0, "s", color="black", label="no attention")
    axes.plot([ms for ms, _ in points], [effect for _, effect in points], ".", color="#57606a", label="as screened")
    for row, effect in screened:
        if row.latency_range:
            low, high = row.latency_range
            axes.hlines(effect, low * baseline_ms, high * baseline_ms, color="#d0d7de", zorder=0)
    for rank, ((row, _), point) in enumerate(zip(screened[:_LABELLED], points, strict=False)):
        in_margin = (1.02, 0.97 - 0.07 * rank)  # the best points lie too close together to be named where they are
        line = {"arrowstyle": "-", "color": "#d0d7de", "linewidth": 0.6, "relpos": (0, 0.5)}
        name = literal(f"{row.kind} on {row.node}")
        axes.annotate(name, point, in_margin, textcoords="axes fraction", va="center", fontsize=8, arrowprops=line)
    if result.interval and result.winner_latency_ratio and result.delta is not None:
        milliseconds = result.winner_latency_ratio * baseline_ms
        half_width = 100 * (result.interval[1] - result.delta)
        axes.errorbar(
            milliseconds, 100 * result.delta, half_width, fmt="o", color="#0969da", label="the best, on fresh seeds"
        )
        if result.winner_latency_range:
            low, high = result.winner_latency_range
            axes.hlines(100 * result.delta, low * baseline_ms, high * baseline_ms, color="#0969da")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def write_report(result: Searched, model: Detector, folder: OutputFolder, network_files: dict[str, bytes]) -> None:
    """`network_files` are the returned model and its weights."""
    results = network_files | {"search.json": (json.dumps(asdict(result), indent=1, default=str) + "\n").encode()}
    files = figure_files({"places": plot_places(result, model), "budget": plot_budget(result)})
    rows = [row for row, _ in _screened(result)] + [row for row in result.candidates if row.effect is None]
    template = Path(__file__).with_name("report.html")
    page = fill_page(template, result=result, findings=findings(result), method=method(result), rows=rows, files=files)
    stored = {name: folder.path / folder.free_name(name) for name in results}
    if any(file.exists() and file.read_bytes() != results[name] for name, file in stored.items()):
        keep_results(folder)
    write_results(folder, files | results | {"report.html": page})
