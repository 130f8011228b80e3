"""The results of `predict`, `export` and `info`."""

from collections import Counter
from typing import TYPE_CHECKING

from detector.commands.views.parts import labelled, points, scored_images
from detector.errors import some
from detector.runtime.console import conf_text
from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.deploy.export import Exported
    from detector.deploy.file_summary import FileSummary
    from detector.inference.results import Prediction
    from detector.model.summary import Cost, NodeSummary, Summary


def prediction(result: "Prediction") -> str:
    counts = Counter(detection.name for detection in result.detections)
    objects = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    page = "" if result.page is None else f", page {result.page}"
    return f"{result.file}{page}: {objects or 'nothing'}"


@shows("Exported")
def exported(result: "Exported") -> View:
    height, width = result.imgsz
    cells = {
        "precision": result.precision,
        "input": f"{height}x{width}",
        "MB": f"{result.bytes / 1e6:.1f}",
        "ms an image": f"{result.latency_ms:.1f}",
    }
    shapes = ", ".join(str(list(shape)) for shape in result.checked_shapes)
    worst = max(result.error.box / result.tolerance.box, result.error.logit / result.tolerance.logit)
    lines: View = [
        f"The file passed its check against the PyTorch model, at {shapes}. Its boxes and scores used "
        f"{worst:.0%} of the error that is allowed."
    ]
    if result.ap_before is not None and result.ap_after is not None:
        cells |= {"mAP50-95": f"{100 * result.ap_after:.2f}", "in PyTorch": f"{100 * result.ap_before:.2f}"}
        lines.append("For this mAP each image was padded to the file's input size, as other programs run the file.")
        lines += scored_images(result.images, result.left_out, result.leak_share)
    lines += _thresholds(result)
    if result.faster_imgsz:
        rows, columns = result.faster_imgsz
        fraction = rows * columns / (height * width)
        lines.append(f"These images are far from square. --imgsz {rows} {columns} needs {fraction:.0%} of the pixels.")
    return [*_sizes(result), Table(list(cells), [list(cells.values())]), *lines, f"Wrote {result.file}"]


def _thresholds(result: "Exported") -> View:
    if all(row.reached is None for row in result.per_class):
        by_class = [f"{conf_text(conf)} for {name}" for name, conf in result.class_conf.items()]
        exceptions = f" These classes have their own: {some(by_class, 8)}." if by_class else ""
        return [f"The file stores a threshold of {conf_text(result.conf or 0)}.{exceptions}"]
    goals = {True: "met", False: "not met", None: "-"}
    rows = [
        (row.name, row.boxes, conf_text(row.conf), points(row.precision), points(row.recall), goals[row.reached])
        for row in result.per_class
        if row.boxes
    ]
    return [
        Table(["class", "boxes", "threshold", "precision", "recall", "goal"], rows),
        "The file stores these thresholds. They aim a little above the goal, so that it holds on other images too.",
    ]


def _sizes(result: "Exported") -> View:
    if not result.sizes:
        return []
    rows = []
    for size in result.sizes:
        verdict = "chosen" if size.imgsz == result.imgsz else "fits" if size.fits else "too slow"
        rows.append(("{}x{}".format(*size.imgsz), f"{size.latency_ms:.1f}", points(size.ap), verdict))
    view: View = [
        Table(["input", "ms", "mAP50-95", f"in {result.budget_ms:g} ms"], rows),
        "Each time is the fastest of many rounds on this CPU. A size must fit with 5% to spare.",
    ]
    if result.ap_after is None and len(rows) > 1:
        view.append("A smaller input loses accuracy. With --data, each size is scored.")
    return view


@shows("FileSummary")
def file_summary(result: "FileSummary") -> View:
    def listed(tensors: dict[str, str]) -> str:
        return "; ".join(f"{name}, {form}" for name, form in tensors.items())

    height, width = result.imgsz
    thresholds = [f"{conf_text(conf)} for {name}" for name, conf in result.thresholds.items()]
    scores = result.scores
    parameters = f", {result.parameters:,} parameters" if result.parameters else ""
    return labelled(
        {
            "File": f"{result.file}, {result.bytes / 1e6:.1f} MB in {result.precision}{parameters}",
            "Layout": f"{result.layout}, at opset {result.opset}",
            "Input": listed(result.inputs),
            "Output": listed(result.outputs),
            "Operators": ", ".join(result.operators),
            "Thresholds": some(thresholds, 12),
            "Tiles": result.options["tile"] and f"{result.options['tile']} px, which the client must cut",
            "Score": "ap" in scores and f"{points(scores['ap'])} mAP50-95, when it was exported",
            "Latency": result.latency_ms
            and f"{result.latency_ms:.1f} ms at {height}x{width} px in ONNX Runtime on this CPU, in the fastest round",
        }
    )


@shows("Summary")
def summary(result: "Summary") -> View:
    def cost(part: "Cost | NodeSummary") -> tuple[object, ...]:
        return part.parameters, f"{part.gflops:.3f}", "-" if part.latency_ms is None else f"{part.latency_ms:.2f}"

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
    headers = ["node", "type", "stride", "channels", "attention", "tokens", "pairs", "params", "GFLOPs", "ms"]
    return [
        Table(headers, rows),
        f"{result.parameters:,} parameters in training and {result.deployed_parameters:,} deployed; "
        f"{result.gflops:.2f} GFLOPs at {height}x{width} px{timed}.",
    ]
