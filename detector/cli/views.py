"""Each command's result, laid out for a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from detector.runtime.console import conf_text, printable

if TYPE_CHECKING:
    from detector.ablation.results import Report
    from detector.commands.check import Checked
    from detector.deploy.export import Exported
    from detector.evaluation.scores import Scores
    from detector.inference.results import Prediction
    from detector.model.summary import Summary
    from detector.training.run import Trained

View = list[RenderableType]


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, header in enumerate(headers):
        table.add_column(Text(header), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell))) for cell in row))
    return table


def _points(fraction: float | None) -> str:
    return "-" if fraction is None or fraction < 0 else f"{100 * fraction:.1f}"


def scores(result: "Scores") -> View:
    figures = [_points(value) for value in result.figures().values()]
    per_class = [
        (row.name, row.boxes, *map(_points, (row.ap, row.ap50, row.ap75, row.ar100, row.precision, row.recall, row.f1)))
        for row in result.per_class
    ]
    view: View = [
        _table(["class", "boxes", "mAP50-95", "mAP50", "mAP75", "AR100", "precision", "recall", "F1"], per_class),
        _table(["mAP50-95", "mAP50", "mAP75", "small", "medium", "large"], [figures[:6]]),
        _table(["AR1", "AR10", "AR100", "AR small", "AR medium", "AR large"], [figures[6:]]),
    ]
    if result.ar_max_det is not None and result.max_det != 100:
        view.append(f"With --max-det {result.max_det}, AR is {_points(result.ar_max_det)}.")
    if result.conf is not None and result.for_recall:
        rows = [
            (
                _points(row["recall"]),
                conf_text(row["conf"]) if row["conf"] else "out of reach",
                _points(row["precision"]),
            )
            for row in result.for_recall
        ]
        view.append(_table(["for recall", "--conf", "precision"], rows))
        view.append(
            f"At --conf {conf_text(result.conf)} and IoU 0.5: precision {_points(result.precision)}, "
            f"recall {_points(result.recall)}, F1 {_points(result.f1)}."
        )
    if result.best_conf is not None:
        view.append(f"The best F1 is {result.best_f1:.3f}, at --conf {conf_text(result.best_conf)}.")
    return view


def trained(result: "Trained") -> View:
    view = scores(result.scores) if result.scores else []
    view.append(f"Weights: {result.best} (epoch {result.best_epoch} of {result.epochs})")
    return [*view, f"ONNX:    {result.onnx}"] if result.onnx else view


def prediction(result: "Prediction") -> str:
    counts = Counter(detection.name for detection in result.detections)
    page = "" if result.page is None else f", page {result.page}"
    return f"{result.file}{page}: {', '.join(f'{count} {name}' for name, count in counts.most_common()) or 'nothing'}"


def exported(result: "Exported") -> View:
    shapes = ", ".join(str(list(shape)) for shape in result.checked_shapes)
    view: View = [
        f"Wrote {result.file}: {result.precision}, {result.bytes / 1e6:.1f} MB, {result.latency_ms:.1f} ms an image.",
        f"Checked against the model at {shapes}: boxes differ by {result.error.box:.2g} strides (limit "
        f"{result.tolerance.box:g}) and logits by {result.error.logit:.2g} (limit {result.tolerance.logit:g}).",
    ]
    if result.ap_before is not None and result.ap_after is not None:
        view.append(
            f"mAP50-95 is {100 * result.ap_before:.2f} in PyTorch and {100 * result.ap_after:.2f} in this file."
        )
    return view


def summary(result: "Summary") -> View:
    rows = []
    for node in result.nodes:
        attention = f"{node.attention} ({node.at})" if "inner" in (node.at or "") else node.attention or ""
        rows.append((node.name, node.type, node.stride, node.channels, attention, node.tokens, node.pairs or ""))
    return [
        _table(["node", "type", "stride", "channels", "attention", "tokens", "pairs"], rows),
        f"{result.parameters:,} parameters in training and {result.deployed_parameters:,} deployed; "
        f"{result.gflops:.2f} GFLOPs at {result.imgsz[0]}x{result.imgsz[1]} px.",
    ]


def checked(result: "Checked") -> View:
    from detector.preprocess.pixel_range import describe

    view: View = []
    for split in result.splits:
        view.append(
            f"{split.name}: {split.images:,} images ({split.backgrounds:,} with no boxes), {split.boxes:,} boxes to "
            f"train on, {split.crowds:,} crowd regions." + (f" Samples: {split.samples}" if split.samples else "")
        )
        rows = [(row.name, row.boxes, row.small, row.medium, row.large, row.too_small) for row in split.per_class]
        view.append(_table(["class", "boxes", "small", "medium", "large", f"too small at {result.imgsz}"], rows))
    if result.pixel_range is not None:
        view.append(describe(result.pixel_range))
    return view + ([str(problem) for problem in result.problems] or ["No problems found."])


def study(result: "Report") -> View:
    from detector.ablation.wording import changes, findings, method, tables

    verdicts, figures, _ = tables(result)
    brief = [[*row[:3], *row[-3:]] for row in (figures.headers, *figures.rows)]
    view: View = [_table(brief[0], brief[1:]), _table(verdicts.headers[:5], [row[:5] for row in verdicts.rows])]
    view += [] if result.effects else changes(result)
    return [*view, *findings(result), *method(result), f"Report: {result.out}/report.html"]
