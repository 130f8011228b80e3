"""The pictures of a validation."""

from typing import TYPE_CHECKING, Any

import numpy as np

from detector.evaluation.scores import Scores
from detector.evaluation.thresholds import Curve, describe_conf
from detector.runtime.console import conf_text
from detector.viz.figures import literal, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LEGEND = 10  # classes. More are drawn in grey, with no names.
MAX_NAMED_ROWS = 101  # of the confusion matrix
MAX_NUMBERED_ROWS = 31
_UNIT_SQUARE = {"xlim": (0, 1), "ylim": (0, 1.02)}


def plot_precision_recall(precision: np.ndarray, curve: Curve, scores: Scores, names: list[str]) -> "Figure":
    """`precision` is [classes, 101 recalls], at IoU 0.5."""
    figure = new_figure(10, 4.2)
    left, right = figure.subplots(1, 2)
    recall = np.linspace(0, 1, precision.shape[1])
    labels = _scored_labels(scores)
    for label in labels:
        caption = f"{literal(names[label])} {scores.per_class[label].ap50:.3f}"
        left.plot(recall, precision[label], **_line_style(caption, len(labels)))
    if labels:
        left.plot(recall, precision[labels].mean(axis=0), "k", linewidth=2, label=f"mean {scores.ap50:.3f}")
        left.legend(fontsize="small")
    left.set(title="Precision and recall at IoU 0.5", xlabel="recall", ylabel="precision", **_UNIT_SQUARE)

    step = len(curve.conf) // 20_000 + 1  # far finer than the pixels, while millions of points would fill memory
    for name, values in {"precision": curve.precision, "recall": curve.recall, "F1": curve.f1}.items():
        right.plot(curve.conf[::step], values[::step], label=name)
    right.set(title="Over all objects, at IoU 0.5", xlabel="--conf", **_UNIT_SQUARE)
    if scores.best_conf is not None:
        caption = f"{scores.best_f1:.3f} at {conf_text(scores.best_conf)}"
        right.axvline(scores.best_conf, color="k", linestyle=":", label=caption)
    right.legend()
    return figure


def plot_thresholds(by_class: list[Curve], scores: Scores, names: list[str]) -> "Figure":
    figure = new_figure(13, 4)
    figure.supxlabel(f"The dots are at {describe_conf(scores.conf)}.", fontsize="small")
    labels = _scored_labels(scores)
    for axes, measure in zip(figure.subplots(1, 3), ("precision", "recall", "f1"), strict=True):
        for label in labels:
            curve = by_class[label]
            step = len(curve.conf) // 500 + 1
            values = getattr(curve, measure)
            (line,) = axes.plot(curve.conf[::step], values[::step], **_line_style(literal(names[label]), len(labels)))
            row = scores.per_class[label]
            axes.plot(row.conf, getattr(row, measure), "o", color=line.get_color())
        axes.set(title=f"{measure.title()} at IoU 0.5", xlabel="--conf", **_UNIT_SQUARE)
    if 0 < len(labels) <= MAX_LEGEND:
        axes.legend(fontsize="small")
    return figure


def plot_confusion(matrix: np.ndarray, names: list[str], conf: float | None) -> "Figure":
    side = min(4 + 0.3 * len(matrix), 18)
    figure = new_figure(side + 1, side + 0.6)
    figure.supxlabel(_explain_confusion(matrix), fontsize="small")
    title = f"Confusion at {describe_conf(conf)} and IoU 0.5"
    axes = figure.add_subplot(title=title, xlabel="predicted", ylabel="true")
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    # Interpolated as RGBA, it would take 4x the memory.
    cells = axes.imshow(fractions, "Blues", vmin=0, vmax=1, aspect="auto", interpolation_stage="data")
    figure.colorbar(cells, label="fraction of the row", shrink=0.7)
    if len(matrix) <= MAX_NAMED_ROWS:
        captions = [*map(literal, names), "background"]
        axes.set_xticks(range(len(matrix)), captions, rotation=90)
        axes.set_yticks(range(len(matrix)), captions)
    if len(matrix) <= MAX_NUMBERED_ROWS:
        for row, column in np.argwhere(matrix):
            ink = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=ink, fontsize="small")
    return figure


def _explain_confusion(matrix: np.ndarray) -> str:
    """How the cells add up to the totals of errors.html."""
    hits = matrix.trace()
    confused = matrix[:-1, :-1].sum() - hits
    last_column = matrix[:, -1].sum()
    last_row = matrix[-1].sum()
    missed = last_column + confused
    false_alarms = last_row + confused
    return (
        f"As in errors.html, there are {hits:,} hits (the diagonal),\n"
        f"{missed:,} missed objects ({last_column:,} in the last column + {confused:,} between classes) and\n"
        f"{false_alarms:,} false alarms ({last_row:,} in the last row + the same {confused:,})."
    )


def _scored_labels(scores: Scores) -> list[int]:
    return [label for label, row in enumerate(scores.per_class) if row.boxes]


def _line_style(caption: str, lines: int) -> dict[str, Any]:
    return {"linewidth": 1, "label": caption} if lines <= MAX_LEGEND else {"linewidth": 1, "color": "0.75"}
