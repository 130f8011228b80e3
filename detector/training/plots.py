"""A run's pictures: its curves, and one batch as the network sees it."""

from collections import defaultdict
from collections.abc import Sequence

from detector.data.sampling.loader import Batch
from detector.ops.categories import Category
from detector.stored.runs import Metrics
from detector.viz.drawing import draw_boxes, encode_image, sheet
from detector.viz.figures import new_figure, render

_SHOWN_IMAGES = 16
_BRANCHES = {"many": "one2many", "one": "one2one"}  # by the prefix of their losses


def draw_batch(batch: Batch, classes: Sequence[Category]) -> bytes:
    """As a JPEG file."""
    pictures = []
    for number, image in enumerate(batch.images[:_SHOWN_IMAGES]):
        in_image = batch.batch_idx == number
        labels = batch.labels[in_image].tolist()
        captions = [classes[label].name for label in labels]
        pictures.append(draw_boxes(image.numpy(), batch.boxes[in_image].numpy(), labels, captions))
    return encode_image(sheet(pictures), ".jpg")


def plot_curves(history: list[Metrics]) -> bytes:
    """As a PNG file."""
    panels = _panels(history)
    figure = new_figure(3.2 * len(panels), 3)
    for axes, (title, lines) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for label, key in lines.items():
            rows = [row for row in history if key in row]
            axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], marker=".", label=label)
        axes.set(title=title, xlabel="epoch")
        axes.legend()
    return render(figure)


def _panels(history: list[Metrics]) -> dict[str, dict[str, str]]:
    """By title, each line's label and its key in a row."""
    keys = list(history[-1])
    loss_keys = keys[keys.index("epoch") + 1 : keys.index("lr")]
    panels: dict[str, dict[str, str]] = defaultdict(dict)
    for key in loss_keys:
        prefix, _, term = key.partition("_")
        if prefix in _BRANCHES:
            panels[f"{term} loss"][_BRANCHES[prefix]] = key
        else:
            panels[f"{key} loss"][key] = key
    if any("ap" in row for row in history):
        panels["validation"] = {"mAP50-95": "ap", "mAP50": "ap50"}
    return panels
