"""A run's pictures: its curves, and one batch as the network sees it."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from detector.data.sampling.loader import Batch
from detector.ops.categories import Category
from detector.stored.runs import Metrics
from detector.viz.drawing import draw_boxes, save_image, sheet
from detector.viz.figures import new_figure, save_figure


def draw_batch(batch: Batch, classes: Sequence[Category], path: Path) -> None:
    pictures = []
    for number, image in enumerate(batch.images[:16]):
        own = batch.batch_idx == number
        labels = batch.labels[own].tolist()
        pictures.append(draw_boxes(image.numpy(), batch.boxes[own].numpy(), labels, [classes[i].name for i in labels]))
    save_image(path, sheet(pictures))


def plot_curves(history: list[Metrics], path: Path) -> None:
    panels: dict[str, dict[str, str]] = {}
    for key in takewhile("lr".__ne__, list(history[-1])[1:]):  # a row has its losses between the epoch and the rate
        branch, _, term = key.partition("_")
        title, label = (term, f"one2{branch}") if branch in ("many", "one") else (key, key)
        panels.setdefault(f"{title} loss", {})[label] = key
    if any("ap" in row for row in history):
        panels["validation"] = {"mAP50-95": "ap", "mAP50": "ap50"}
    figure = new_figure(3.2 * len(panels), 3)
    for axes, (title, lines) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for label, key in lines.items():
            rows = [row for row in history if key in row]
            axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], marker=".", label=label)
        axes.set(title=title, xlabel="epoch")
        axes.legend()
    save_figure(figure, path)
