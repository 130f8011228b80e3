"""Draw a network as papers do: a row for each stride, and a column for each pass down or up the pyramid."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from detector.viz.figures import literal, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

PLAIN = "#f6f8fa"
_INK = "#24292f"
# In inches, which are also the axes' units.
_BOX = np.array([1.9, 0.38])
_PITCH = np.array([2.6, 0.56])
_LABELS = 0.8  # the margin that holds the strides


@dataclass(frozen=True)
class Box:
    name: str
    detail: str
    stride: int
    inputs: Sequence[str] = ()
    fill: str = PLAIN
    is_output: bool = False  # outputs share the last column, each level with its input


def draw_network(boxes: Sequence[Box], title: str, legend: Mapping[str, str], caption: Sequence[str] = ()) -> "Figure":
    """`boxes` are in the order in which they run. `legend` has the fills by what they mean."""
    from matplotlib.patches import Patch

    centres, rows = lay_out(boxes)
    right, bottom = np.max(list(centres.values()), axis=0) + _PITCH / 2
    left = -_PITCH[0] / 2 - _LABELS
    top = -_PITCH[1] / 2
    figure = new_figure(right - left, bottom - top + 0.9 + 0.2 * len(caption))
    axes = figure.add_subplot(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[], frame_on=False)
    axes.set_title(literal(title))
    axes.set_xlabel("\n".join(map(literal, caption)), fontsize=9)
    for number, (stride, (start, end)) in enumerate(rows.items()):
        axes.axhspan(start, end, color="black", alpha=0.04 * (number % 2), linewidth=0)
        axes.text(left + 0.08, (start + end) / 2, f"stride {stride}", va="center", fontsize=8, color=_INK)
    outlines = {box.name: _draw_box(axes, box, centres[box.name]) for box in boxes}
    for box in boxes:
        for source in box.inputs:
            _draw_arrow(axes, source, box.name, centres, outlines)
    if legend:
        handles = [Patch(facecolor=fill, edgecolor=_INK, label=meaning) for meaning, fill in legend.items()]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    return figure


def lay_out(boxes: Sequence[Box]) -> tuple[dict[str, np.ndarray], dict[int, tuple[float, float]]]:
    """Each box's centre, with y downwards, and where each stride's row starts and ends."""
    columns = _columns(boxes)
    stacked = Counter((columns[box.name], box.stride) for box in boxes)
    first_slots = {}
    rows = {}
    slots = 0
    for stride in sorted({box.stride for box in boxes}):
        first_slots[stride] = slots
        slots += max(count for (_, other), count in stacked.items() if other == stride)
        rows[stride] = (first_slots[stride] - 0.5) * _PITCH[1], (slots - 0.5) * _PITCH[1]

    centres = {}
    placed = Counter[tuple[int, int]]()
    for box in boxes:
        column = columns[box.name]
        cell = column, box.stride
        upwards = column % 2 == 1
        place = stacked[cell] - 1 - placed[cell] if upwards else placed[cell]
        centres[box.name] = _PITCH * (column, first_slots[box.stride] + place)
        placed[cell] += 1
        if box.is_output and stacked[cell] == 1:
            centres[box.name][1] = centres[box.inputs[0]][1]
    return centres, rows


def _columns(boxes: Sequence[Box]) -> dict[str, int]:
    """Even columns run down the pyramid, and odd ones up. A new one starts where the stride turns round."""
    columns = {}
    column = stride = 0
    for box in boxes:
        if not box.is_output:
            column += box.stride > stride if column % 2 else box.stride < stride
            columns[box.name] = column
            stride = box.stride
    return columns | {box.name: column + 1 for box in boxes if box.is_output}


def _draw_box(axes: "Axes", box: Box, centre: np.ndarray) -> "Patch":
    from matplotlib.patches import FancyBboxPatch

    x, y = centre
    width, height = _BOX
    outline = FancyBboxPatch(
        (x - width / 2, y - height / 2),
        width,
        height,
        boxstyle="round,pad=0,rounding_size=0.05",
        facecolor=box.fill,
        edgecolor=_INK,
    )
    axes.add_patch(outline).set(linewidth=0.8, zorder=2)
    for text, shift, weight in ((literal(box.name), -0.085, "bold"), (literal(box.detail), 0.095, "normal")):
        size = min(8, 190 / max(len(text), 1))  # so that a long line stays in its box
        axes.text(x, y + shift, text, ha="center", va="center", fontsize=size, weight=weight, color=_INK)
    return outline


def _draw_arrow(
    axes: "Axes", source: str, target: str, centres: Mapping[str, np.ndarray], outlines: Mapping[str, "Patch"]
) -> None:
    from matplotlib.patches import FancyArrowPatch

    others = np.array([centre for name, centre in centres.items() if name not in (source, target)]).reshape(-1, 2)
    arrow = FancyArrowPatch(
        tuple(centres[source]),
        tuple(centres[target]),
        patchA=outlines[source],
        patchB=outlines[target],
        connectionstyle=f"arc3,rad={_bend(centres[source], centres[target], others)}",
        arrowstyle="-|>",
        mutation_scale=8,
        shrinkA=0,
        shrinkB=0,
    )
    axes.add_patch(arrow).set(color=_INK, linewidth=0.8, zorder=1)


def _bend(start: np.ndarray, end: np.ndarray, others: np.ndarray) -> float:
    """The least bend with which an arrow passes behind the fewest boxes."""
    along = np.linspace(0, 1, 80)[:, None]
    across, down = end - start

    def hidden(bend: float) -> int:
        control = (start + end) / 2 + bend * np.array([-down, across])  # Matplotlib's, with y turned over
        curve = (1 - along) ** 2 * start + 2 * along * (1 - along) * control + along**2 * end
        inside = (np.abs(curve[:, None] - others) < _BOX / 2 + 0.03).all(2)  # [points, boxes]
        return int(inside.any(0).sum())

    return min(sorted(np.linspace(-0.8, 0.8, 33).round(2).tolist(), key=abs), key=hidden)
