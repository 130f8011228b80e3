"""The pictures of a validation."""

from pathlib import Path

import numpy as np

from detector.evaluation.scores import Scores
from detector.evaluation.thresholds import Curve
from detector.runtime.console import conf_text
from detector.viz.figures import literal, new_figure, save_figure


def plot_precision_recall(precision: np.ndarray, curve: Curve, scores: Scores, names: list[str], path: Path) -> None:
    """`precision` is [classes, 101 recalls], at IoU 0.5."""
    figure = new_figure(10, 4.2)
    left, right = figure.subplots(1, 2)
    recall = np.linspace(0, 1, precision.shape[1])
    scored = [i for i, row in enumerate(scores.per_class) if row.boxes]
    for i in scored:
        row = scores.per_class[i]
        style = {"label": f"{literal(names[i])} {row.ap50:.3f}"} if len(scored) <= 10 else {"color": "0.8"}
        left.plot(recall, precision[i], linewidth=1, **style)
    if scored:
        left.plot(recall, precision[scored].mean(0), "k", linewidth=2, label=f"mean {scores.ap50:.3f}")
        left.legend(fontsize="small")
    left.set(title="Precision and recall at IoU 0.5", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    step = len(curve.conf) // 20_000 + 1  # far finer than the pixels, while millions of points would fill memory
    for name, values in {"precision": curve.precision, "recall": curve.recall, "F1": curve.f1}.items():
        right.plot(curve.conf[::step], values[::step], label=name)
    right.set(title="Over all objects, at IoU 0.5", xlabel="--conf", xlim=(0, 1), ylim=(0, 1.02))
    if scores.best_conf is not None:
        right.axvline(
            scores.best_conf, color="k", linestyle=":", label=f"{scores.best_f1:.3f} at {conf_text(scores.best_conf)}"
        )
    right.legend()
    save_figure(figure, path)


def plot_thresholds(by_class: list[Curve], scores: Scores, names: list[str], path: Path) -> None:
    figure = new_figure(13, 4)
    scored = [i for i, row in enumerate(scores.per_class) if row.boxes]
    for axes, key in zip(figure.subplots(1, 3), ("precision", "recall", "f1"), strict=True):
        for i in scored:
            step, style = (
                len(by_class[i].conf) // 500 + 1,
                {"label": literal(names[i])} if len(scored) <= 10 else {"color": "0.7"},
            )
            axes.plot(by_class[i].conf[::step], getattr(by_class[i], key)[::step], linewidth=1, **style)
        axes.axvline(scores.conf, color="k", linestyle=":")
        axes.set(title=f"{key.title()} at IoU 0.5", xlabel="--conf", xlim=(0, 1), ylim=(0, 1.02))
    if 0 < len(scored) <= 10:
        axes.legend(fontsize="small")
    save_figure(figure, path)


def plot_confusion(matrix: np.ndarray, names: list[str], conf: float, path: Path) -> None:
    side = min(4 + 0.3 * len(matrix), 18)
    figure = new_figure(side + 1, side)
    title = f"Confusion at --conf {conf_text(conf)} and IoU 0.5"
    axes = figure.add_subplot(title=title, xlabel="predicted", ylabel="true")
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    cells = axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation_stage="data")  # as RGBA it takes 4x the memory
    figure.colorbar(cells, label="share of the row", shrink=0.7)
    if len(matrix) <= 101:
        labels = [*map(literal, names), "background"]
        axes.set_xticks(range(len(matrix)), labels, rotation=90)
        axes.set_yticks(range(len(matrix)), labels)
    if len(matrix) <= 31:
        for row, column in np.argwhere(matrix):
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=ink, fontsize="small")
    save_figure(figure, path)
