"""Each command's result, as tables and lines, for a terminal and for a notebook."""

from collections import Counter
from typing import TYPE_CHECKING

from detector.runtime.console import conf_text
from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.ablation.results import Report
    from detector.ablation.search.results import Searched
    from detector.commands.check import Checked
    from detector.commands.convert import Converted
    from detector.deploy.export import Exported
    from detector.evaluation.comparison import Comparison
    from detector.evaluation.scores import Scores
    from detector.inference.results import Prediction
    from detector.model.summary import Cost, NodeSummary, Summary
    from detector.training.run import Trained


def _points(fraction: float | None) -> str:
    return "-" if fraction is None or fraction < 0 else f"{100 * fraction:.1f}"


def _scored_images(images: int | None, left_out: int, leak_share: float | None) -> View:
    """What must stand beside a score for it to mean what it says."""
    from detector.data.splitting.leaks import describe_leak  # `--help` need not import the data's readers

    view: View = []
    if left_out:
        view.append(
            f"Scored on the {images:,} images that the weights have not seen. The other {left_out:,} were trained on, "
            "or are near copies of images that were."
        )
    if leak_share:
        view.append(describe_leak(leak_share))
    return view


@shows("Scores")
def scores(result: "Scores") -> View:
    class_rows = []
    for row in result.per_class:
        fractions = row.ap, row.ap50, row.ap75, row.ar100, row.precision, row.recall, row.f1
        class_rows.append((row.name, row.boxes, *map(_points, fractions)))
    figures = [_points(value) for value in result.figures().values()]
    view: View = [
        Table(["class", "boxes", "mAP50-95", "mAP50", "mAP75", "AR100", "precision", "recall", "F1"], class_rows),
        Table(["mAP50-95", "mAP50", "mAP75", "small", "medium", "large"], [figures[:6]]),
        Table(["AR1", "AR10", "AR100", "AR small", "AR medium", "AR large"], [figures[6:]]),
        *_scored_images(result.images, result.left_out, result.leak_share),
    ]
    if result.ar_max_det is not None and result.max_det != 100:
        view.append(
            f"Up to {result.max_det:,} detections count in each image and class, and AR is then "
            f"{_points(result.ar_max_det)}."
        )
    return view + _thresholds(result)


def _thresholds(result: "Scores") -> View:
    view: View = []
    if result.conf is not None and result.for_recall:
        rows = []
        for row in result.for_recall:
            conf = conf_text(row["conf"]) if row["conf"] else "out of reach"
            rows.append((_points(row["recall"]), conf, _points(row["precision"])))
        view.append(Table(["for recall", "--conf", "precision"], rows))
        view.append(
            f"At --conf {conf_text(result.conf)} and IoU 0.5: precision {_points(result.precision)}, "
            f"recall {_points(result.recall)}, F1 {_points(result.f1)}."
        )
    if result.best_conf is not None:
        view.append(f"The best F1 is {result.best_f1:.3f}, at --conf {conf_text(result.best_conf)}.")
    return view


@shows("Trained")
def trained(result: "Trained") -> View:
    view = scores(result.scores) if result.scores else []
    view.append(f"Weights: {result.best} (epoch {result.best_epoch} of {result.epochs})")
    if result.onnx:
        view.append(f"ONNX:    {result.onnx}")
    return view


def prediction(result: "Prediction") -> str:
    counts = Counter(detection.name for detection in result.detections)
    objects = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    page = "" if result.page is None else f", page {result.page}"
    return f"{result.file}{page}: {objects or 'nothing'}"


@shows("Exported")
def exported(result: "Exported") -> View:
    shapes = ", ".join(str(list(shape)) for shape in result.checked_shapes)
    view: View = [
        f"Wrote {result.file}: {result.precision}, {result.bytes / 1e6:.1f} MB, {result.latency_ms:.1f} ms an image.",
        f"Checked against the model at {shapes}: boxes differ by {result.error.box:.2g} strides (limit "
        f"{result.tolerance.box:g}) and logits by {result.error.logit:.2g} (limit {result.tolerance.logit:g}).",
    ]
    if result.ap_before is not None and result.ap_after is not None:
        view.append(
            f"mAP50-95 is {100 * result.ap_before:.2f} in PyTorch and {100 * result.ap_after:.2f} in this file, for a "
            f"client that pads to the whole input. The file stores its best threshold, {conf_text(result.conf or 0)}."
        )
        view += _scored_images(result.images, result.left_out, result.leak_share)
    if result.faster_imgsz:
        height, width = result.faster_imgsz
        share = height * width / (result.imgsz[0] * result.imgsz[1])
        view.append(
            f"These images are far from square. --imgsz {height} {width} holds them in {share:.0%} of the pixels."
        )
    return view


@shows("Summary")
def summary(result: "Summary") -> View:
    def cost(part: "Cost | NodeSummary") -> tuple[object, ...]:
        return part.parameters, f"{part.gflops:.3f}", _milliseconds(part.latency_ms, ".2f")

    rows: list[tuple[object, ...]] = []
    for node in result.nodes:
        attention = node.attention or ""
        if "inner" in (node.at or ""):
            attention += f" ({node.at})"
        described = node.name, node.type, node.stride, node.channels, attention, node.tokens, node.pairs or ""
        rows.append((*described, *cost(node)))
        rows += [("  of which", "", "", "", layer.name, "", "", *cost(layer)) for layer in node.attention_layers]
    rows.append(("head", *[""] * 6, *cost(result.head)))
    height, width = result.imgsz
    timed = "" if result.latency_ms is None else f", and {result.latency_ms:.1f} ms in ONNX Runtime on this CPU"
    headers = ["node", "type", "stride", "channels", "attention", "tokens", "pairs", "parameters", "GFLOPs", "ms"]
    return [
        Table(headers, rows),
        f"{result.parameters:,} parameters in training and {result.deployed_parameters:,} deployed; "
        f"{result.gflops:.2f} GFLOPs at {height}x{width} px{timed}.",
    ]


def _milliseconds(latency: float | None, form: str) -> str:
    return "-" if latency is None else format(latency, form)


@shows("Checked")
def checked(result: "Checked") -> View:
    from detector.preprocess.pixel_range import describe

    view: View = []
    for split in result.splits:
        samples = f" Samples: {split.samples}" if split.samples else ""
        view.append(
            f"{split.name}: {split.images:,} images ({split.backgrounds:,} with no boxes), {split.boxes:,} boxes to "
            f"train on, {split.crowds:,} crowd regions.{samples}"
        )
        if split.leak_share:
            view.append(f"{split.leak_share:.1%} of them have a near copy in 'train'.")
        rows = [(row.name, row.boxes, row.small, row.medium, row.large, row.too_small) for row in split.per_class]
        view.append(Table(["class", "boxes", "small", "medium", "large", f"too small at {result.imgsz}"], rows))
    if result.pixel_range is not None:
        view.append(describe(result.pixel_range))
    view += [str(problem) for problem in result.problems] or ["No problems found."]
    return view


@shows("Report")
def study(result: "Report") -> View:
    from detector.ablation.wording import changes, findings, method, tables

    verdicts, figures, _ = tables(result)
    # A terminal has room for only some of the report's columns.
    headers, *rows = ([*row[:3], *row[-3:]] for row in (figures.headers, *figures.rows))
    view: View = [Table(headers, rows), Table(verdicts.headers[:5], [row[:5] for row in verdicts.rows])]
    if not result.effects:
        view += changes(result)
    return [*view, *findings(result), *method(result), f"Report: {result.page}"]


@shows("Searched")
def searched(result: "Searched") -> View:
    from detector.ablation.search.report import findings

    return [*findings(result), f"Model:   {result.model}", f"Weights: {result.weights}", f"Report:  {result.page}"]


@shows("Comparison")
def compared(result: "Comparison") -> View:
    from detector.evaluation.comparison_page import HEADERS, method, table_rows

    return [
        Table(HEADERS, table_rows(result)),
        *_scored_images(result.images, result.left_out, None),
        *method(result),
        f"Report: {result.page}",
    ]


@shows("Converted")
def converted(result: "Converted") -> View:
    return [f"Wrote {result.file}: {len(result.nodes)} nodes, at scale {result.scale}. Use it with --model."]
