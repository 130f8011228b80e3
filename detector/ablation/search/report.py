"""A search's sentences, figures and page. AP is in points here."""

import json
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from detector.ablation.changes import Changes
from detector.ablation.plots import network_boxes
from detector.ablation.search.results import CandidateResult, Searched
from detector.data.splitting.leaks import describe_leak
from detector.model.detector import Detector
from detector.runtime.outputs import OutputFolder, write_together
from detector.viz.figures import literal, new_figure, render
from detector.viz.network import draw_network
from detector.viz.pages import fill_page

_LABELLED = 5  # the best candidates, which the plot names
_SMALLEST_SCALE = 0.01  # of the colours, so that noise of a tenth of a point does not look strong


def _words(attention: dict[str, str]) -> str:
    *first, last = (f"{kind} on {node}" for node, kind in attention.items())
    return f"{', '.join(first)} and {last}" if first else last


def findings(result: Searched) -> list[str]:
    lines = [describe_leak(result.leak_share)] if result.leak_share else []
    lines.append(_verdict(result))
    if result.ap is not None:
        milliseconds = result.latency_ratio * result.baseline_latency_ms
        lines.append(
            f"The returned network has {100 * result.ap:.1f} AP, and takes {milliseconds:.1f} ms: "
            f"{result.latency_ratio:.2f} times that with no attention, of a budget of {result.budget:.2f}."
        )
    dropped = Counter(row.dropped for row in result.candidates if row.dropped)
    lines += [
        f"{count} of {len(result.candidates)} candidates went untrained, for this reason: {why}"
        for why, count in dropped.items()
    ]
    return lines + [f"{failure.variant}: seed {failure.seed} failed. {failure.message}" for failure in result.failures]


def _verdict(result: Searched) -> str:
    if not result.winner:
        return "Use no attention: no candidate fits the budget."
    if result.interval is None:
        return f"Use no attention: too few runs finished to confirm the best candidate, {_words(result.winner)}."
    low, high = (100 * end for end in result.interval)
    if result.verdict == "better":
        text = f"Use {_words(result.winner)}. It is better than no attention, by {low:.2f} to {high:.2f} AP."
        may_reverse = result.interval_with_images and result.interval_with_images[0] <= 0
        return f"{text} Other validation images could reverse that." if may_reverse else text
    ruled_out = f"a gain of more than {high:.2f} AP from it" if high > 0 else "any gain from it"
    return (
        f"Use no attention. The best candidate was {_words(result.winner)}, which changes AP by {low:+.2f} to "
        f"{high:+.2f}, so {ruled_out} is ruled out."
    )


def method(result: Searched) -> list[str]:
    return [
        f"Screening runs of {result.screen_epochs} epochs each carried several candidates, and were scored on a part "
        "of the training images. A regression told the candidates' effects apart. Those effects are noisy, and the "
        "best of many always looks good, so they have no intervals and prove nothing.",
        f"The best placement was then trained for {result.epochs} epochs on {result.seeds} fresh seeds, paired with "
        "the network with no attention, and scored on the validation images. The 95% interval is Student's, over those "
        "seeds. It is about that placement alone: the screening may have missed a better one.",
        "Latency is the median in ONNX Runtime on this machine's CPU, in turn with the network with no attention. Each "
        "candidate was timed alone, and the finalists as whole files.",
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
    for box in network_boxes(model, Changes(added=[], removed=[], edited=[], model=[], settings=[], refitted=[])):
        if box.name in best:
            kind, effect = best[box.name]
            box = replace(box, detail=f"{kind}: {effect:+.1f} AP", fill=fill(effect))
        boxes.append(box)
    legend = {f"{effect:+.1f} AP": fill(effect) for effect in (-scale, 0, scale)}
    return draw_network(boxes, "The best kind at each tried place", legend, ["As screened, and not confirmed"])


def plot_budget(result: Searched) -> Figure:
    figure = new_figure(8, 4.8)
    axes = figure.add_subplot(xlabel="ONNX Runtime latency, ms", ylabel="AP less that with no attention")
    baseline_ms = result.baseline_latency_ms
    screened = _screened(result)
    points = [((row.latency_ratio or 1) * baseline_ms, effect) for row, effect in screened]
    axes.axhline(0, color="black", linewidth=0.8)
    axes.axvline(result.budget * baseline_ms, color="#cf222e", linestyle="--", label="the budget")
    axes.plot(baseline_ms, 0, "s", color="black", label="no attention")
    axes.plot([ms for ms, _ in points], [effect for _, effect in points], ".", color="#57606a", label="as screened")
    for rank, ((row, _), point) in enumerate(zip(screened[:_LABELLED], points, strict=False)):
        in_margin = (1.02, 0.97 - 0.07 * rank)  # the best points lie too close together to be named where they are
        line = {"arrowstyle": "-", "color": "#d0d7de", "linewidth": 0.6, "relpos": (0, 0.5)}
        name = literal(f"{row.kind} on {row.node}")
        axes.annotate(name, point, in_margin, textcoords="axes fraction", va="center", fontsize=8, arrowprops=line)
    if result.interval and result.winner_latency_ratio and result.delta is not None:
        milliseconds = result.winner_latency_ratio * baseline_ms
        half_width = 100 * (result.interval[1] - result.delta)
        axes.errorbar(
            milliseconds, 100 * result.delta, half_width, fmt="o", color="#0969da", label="the best, confirmed"
        )
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def write_report(result: Searched, model: Detector, folder: OutputFolder) -> None:
    """A user's file keeps its name, and ours takes another. A refusal here would come after hours of training."""
    figures = {"places": plot_places(result, model), "budget": plot_budget(result)}
    pngs = {stem: render(figure) for stem, figure in figures.items()}
    rows = [row for row, _ in _screened(result)] + [row for row in result.candidates if row.effect is None]
    template = Path(__file__).with_name("report.html")
    files: dict[str, str | bytes] = {
        "report.html": fill_page(
            template, result=result, findings=findings(result), method=method(result), rows=rows, pngs=pngs
        ),
        "search.json": json.dumps(asdict(result), indent=1, default=str) + "\n",
    }
    for stem, figure in figures.items():
        files[f"{stem}.png"] = pngs[stem]
        files[f"{stem}.pdf"] = render(figure, format="pdf")
    write_together(folder, {folder.free_name(name): content for name, content in files.items()})
