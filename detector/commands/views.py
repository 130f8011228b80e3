"""Each command's result, as tables and lines, for a terminal and for a notebook."""

import os
import shlex
import subprocess
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from detector.config.plan import shown
from detector.config.schema import flag_of
from detector.config.settings import TrainSettings
from detector.errors import some
from detector.runtime.console import conf_text
from detector.runtime.display import Table, View, duration_text, shows
from detector.runtime.outputs import OutputFolder, OutputKind

if TYPE_CHECKING:
    from detector.ablation.results import Report
    from detector.ablation.search.results import Searched
    from detector.commands.check import Checked
    from detector.commands.convert import Converted
    from detector.deploy.export import Exported
    from detector.evaluation.comparison import Comparison
    from detector.evaluation.scores import ClassScores, Scores
    from detector.inference.results import Prediction
    from detector.model.summary import Cost, NodeSummary, Summary
    from detector.training.run import Planned, Trained

_ALWAYS_PLANNED = "epochs", "imgsz", "flip"
_SOURCES = "data", "flag", "config", "weights", "default"  # the least expected first
_SHOWN_CANDIDATES = 5
_AP_COLUMNS = {"mAP50-95": "ap", "mAP50": "ap50"}
_THRESHOLD_COLUMNS = {"precision": "precision", "recall": "recall", "F1": "f1"}


def _points(fraction: float | None) -> str:
    return "-" if fraction is None or fraction < 0 else f"{100 * fraction:.1f}"


def _scored_images(images: int | None, left_out: int, leak_share: float | None) -> View:
    """What must stand beside a score for it to mean what it says."""
    from detector.data.splitting.leaks import describe_leak  # `--help` need not import the data's readers

    view: View = []
    if left_out:
        view.append(
            f"Scored on the {images:,} images that the weights have not seen. The other {left_out:,} were trained on, "
            "or are copies of images that were."
        )
    if leak_share:
        view.append(describe_leak(leak_share))
    return view


def _named_points(figures: Mapping[str, float | None]) -> str:
    """Those that could be measured."""
    return ", ".join(f"{name} {_points(value)}" for name, value in figures.items() if _points(value) != "-")


def _class_table(result: "Scores", columns: dict[str, str]) -> Table:
    """`columns` has the field under each header. `Scores` and `ClassScores` both have these fields."""

    def row(name: str, boxes: int, figures: "Scores | ClassScores") -> tuple[object, ...]:
        return name, boxes, *(_points(getattr(figures, field) if boxes else None) for field in columns.values())

    rows = [row(scored.name, scored.boxes, scored) for scored in result.per_class]
    total = row("all classes", sum(scored.boxes for scored in result.per_class), result)
    return Table(["class", "boxes", *columns], [total, *rows])


def _threshold(result: "Scores") -> View:
    if result.conf is None:
        return []
    used = f"Precision and recall are at IoU 0.5 and --conf {conf_text(result.conf)}"
    if result.best_conf is None:
        return [f"{used}."]
    if result.best_conf == result.conf:
        return [f"{used}, which balances them best."]
    return [f"{used}. --conf {conf_text(result.best_conf)} balances them best."]


def _for_recall(result: "Scores") -> View:
    reached = [row for row in result.for_recall or [] if row["conf"]]
    if not reached:
        return []
    headers = ["for a recall of", *(_points(row["recall"]) for row in reached)]
    confs = ["use --conf", *(conf_text(row["conf"] or 0) for row in reached)]
    precisions = ["precision is then", *(_points(row["precision"]) for row in reached)]
    return [Table(headers, [confs, precisions])]


def _has_objects(result: "Scores") -> bool:
    return any(scored.boxes for scored in result.per_class)


def _false_alarms(result: "Scores") -> View:
    """All that can be said of images with no objects."""
    from detector.evaluation.thresholds import describe_conf

    rows = [(scored.name, scored.false_alarms) for scored in result.per_class]
    return [
        Table(["class", "false alarms"], rows),
        f"The {result.images:,} images have no objects, so there is no mAP. False alarms at "
        f"{describe_conf(result.conf)}: {result.false_alarms:,}.",
    ]


@shows("Scores")
def scores(result: "Scores") -> View:
    if not _has_objects(result):
        return _false_alarms(result) + _scored_images(result.images, result.left_out, result.leak_share)
    ap_by_size = {"small": result.ap_small, "medium": result.ap_medium, "large": result.ap_large}
    ar_by_size = {"small": result.ar_small, "medium": result.ar_medium, "large": result.ar_large}
    ar_by_count = {"AR1": result.ar1, "AR10": result.ar10, "AR100": result.ar100}
    view: View = [
        _class_table(result, _AP_COLUMNS | {"mAP75": "ap75", "AR100": "ar100"} | _THRESHOLD_COLUMNS),
        *_threshold(result),
        f"mAP50-95 by object size: {_named_points(ap_by_size)}.",
        f"Average recall: {_named_points(ar_by_count)}; {_named_points(ar_by_size)}.",
    ]
    if result.ar_max_det is not None and result.max_det != 100:
        view.append(
            f"Up to {result.max_det:,} detections count in each image and class, and average recall is then "
            f"{_points(result.ar_max_det)}."
        )
    return [*view, *_scored_images(result.images, result.left_out, result.leak_share), *_for_recall(result)]


def _command(*arguments: object) -> str:
    """Quoted for this system's shell."""
    words = ["detector", *map(str, arguments)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _labelled(lines: Mapping[str, object]) -> View:
    """Lines whose values start in one column. Those with no value are left out."""
    width = max(map(len, lines)) + 1
    return [f"{label + ':':<{width}} {value}" for label, value in lines.items() if value]


def _weakest(result: "Scores") -> str | None:
    present = [scored for scored in result.per_class if scored.boxes]
    if len(present) < 2:
        return None
    weakest = min(present, key=lambda scored: scored.ap)
    return f"{weakest.name}, with {_points(weakest.ap)} mAP50-95 on {weakest.boxes:,} boxes"


def _next_command(result: "Trained") -> str:
    if result.onnx and result.example:
        return _command("predict", "--weights", result.onnx, "--source", result.example)
    plugins = result.plan["plugin"].value if "plugin" in result.plan else ()
    model = ["--weights", result.best, *(f"--plugin={plugin}" for plugin in plugins)]
    return _command("predict", *model, "--source", result.example) if result.example else _command("val", *model)


@shows("Trained")
def trained(result: "Trained") -> View:
    view: View = []
    lines: dict[str, object] = {}
    scored = result.scores
    if scored and not _has_objects(scored):
        view += _false_alarms(scored)
    elif scored:
        view.append(_class_table(scored, _AP_COLUMNS | _THRESHOLD_COLUMNS))
        view += _scored_images(scored.images, scored.left_out, scored.leak_share)
        lines["Score"] = f"{_points(scored.ap)} mAP50-95 on {scored.images:,} validation images"
        lines["Weakest class"] = _weakest(scored)
    lines["Started from"] = result.started_from
    lines["Weights"] = f"{result.best} (epoch {result.best_epoch} of {result.epochs})"
    lines["ONNX"] = "none, as the export failed" if result.failures else result.onnx
    if scored:
        lines["Its mistakes"] = result.out / OutputFolder(result.out, OutputKind.RUN).free_name("errors.html")
    lines["Next"] = _next_command(result)
    return view + _labelled(lines)


@shows("Planned")
def planned(result: "Planned") -> View:
    from detector.training.planning.default_rules import PLAIN

    def rank(name: str) -> tuple[bool, int]:
        return name not in _ALWAYS_PLANNED, _SOURCES.index(result.plan[name].source)

    rows = []
    for name in sorted(result.plan, key=rank):
        choice = result.plan[name]
        has_reason = choice.reason != PLAIN or name in _ALWAYS_PLANNED
        is_shown = name in TrainSettings.model_fields and name != "data"  # its path would squeeze the reasons
        if has_reason and is_shown:
            rows.append((flag_of(name), shown(choice.value), choice.source, choice.reason))
    lines = {
        "Starts from": result.started_from,
        "Trains on": f"{result.images:,} images",
        "Expected time": f"about {duration_text(60 * result.minutes)}, without the export",
    }
    return [
        Table(["setting", "value", "source", "reason"], rows, is_text=True),
        *_labelled(lines),
        "The other settings have their defaults, which --json lists. To train, leave out --dry-run.",
    ]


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
        by_class = [f"{conf_text(conf)} for {name}" for name, conf in result.class_conf.items()]
        exceptions = f" These classes have their own: {some(by_class, 8)}." if by_class else ""
        lines.append("For this mAP each image was padded to the file's input size, as other programs run the file.")
        lines.append(f"The file stores a threshold of {conf_text(result.conf or 0)}.{exceptions}")
        lines += _scored_images(result.images, result.left_out, result.leak_share)
    if result.faster_imgsz:
        rows, columns = result.faster_imgsz
        fraction = rows * columns / (height * width)
        lines.append(f"These images are far from square. --imgsz {rows} {columns} needs {fraction:.0%} of the pixels.")
    return [Table(list(cells), [list(cells.values())]), *lines, f"Wrote {result.file}"]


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


@shows("Checked")
def checked(result: "Checked") -> View:
    from detector.preprocess.pixel_range import describe

    view: View = []
    for split in result.splits:
        samples = f" Samples: {split.samples}" if split.samples else ""
        view.append(
            f"{split.name}: {split.images:,} images ({split.backgrounds:,} with no boxes), {split.boxes:,} usable "
            f"boxes, {split.crowds:,} crowd regions.{samples}"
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
    from detector.ablation.wording import summary

    return summary(result)


@shows("Searched")
def searched(result: "Searched") -> View:
    from detector.ablation.search.report import findings

    trained_candidates = [row for row in result.candidates if row.effect is not None]
    best = sorted(trained_candidates, key=lambda row: -(row.effect or 0))[:_SHOWN_CANDIDATES]
    rows = [(f"{row.kind} on {row.node}", f"{100 * (row.effect or 0):+.1f}", row.runs) for row in best]
    view: View = [Table(["best in screening", "rough mAP gain", "runs"], rows)] if rows else []
    files = _labelled({"Model": result.model, "Weights": result.weights, "Report": result.page})
    return [*view, *findings(result), *files]


@shows("Comparison")
def compared(result: "Comparison") -> View:
    from detector.evaluation.comparison_page import HEADERS, method, table_rows

    runtimes = {model.runtime for model in result.models} - {None}
    shown_columns = len(HEADERS) if len(runtimes) > 1 else HEADERS.index("runtime")  # a terminal has little room
    return [
        Table(HEADERS[:shown_columns], [row[:shown_columns] for row in table_rows(result)]),
        *_scored_images(result.images, result.left_out, None),
        *method(result),
        f"Report: {result.page}",
    ]


@shows("Converted")
def converted(result: "Converted") -> View:
    return [f"Wrote {result.file}: {len(result.nodes)} nodes, at scale {result.scale}. Use it with --model."]
