"""The result of `train`, and its plan."""

import os
import shlex
import subprocess
from typing import TYPE_CHECKING

from detector.commands.views.parts import labelled, points, scored_images
from detector.commands.views.scores import (
    AP_COLUMNS,
    THRESHOLD_COLUMNS,
    class_table,
    false_alarms,
    has_objects,
    source_table,
)
from detector.config.plan import shown
from detector.config.schema import flag_of
from detector.config.settings import TrainSettings
from detector.runtime.display import Table, View, duration_text, shows
from detector.runtime.outputs import OutputFolder, OutputKind

if TYPE_CHECKING:
    from detector.evaluation.scores import Scores
    from detector.training.run import Planned, Trained


_ALWAYS_PLANNED = "epochs", "imgsz", "flip"
_SOURCES = "data", "flag", "config", "weights", "default"  # the least expected first


def _command(*arguments: object) -> str:
    """Quoted for this system's shell."""
    words = ["detector", *map(str, arguments)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _weakest(result: "Scores") -> str | None:
    present = [scored for scored in result.per_class if scored.boxes]
    if len(present) < 2:
        return None
    weakest = min(present, key=lambda scored: scored.ap)
    return f"{weakest.name}, with {points(weakest.ap)} mAP50-95 on {weakest.boxes:,} boxes"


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
    if scored and not has_objects(scored):
        view += false_alarms(scored)
    elif scored:
        view.append(class_table(scored, AP_COLUMNS | THRESHOLD_COLUMNS))
        view += source_table(scored)
        view += scored_images(scored.images, scored.left_out, scored.leak_share)
        lines["Score"] = f"{points(scored.ap)} mAP50-95 on {scored.images:,} validation images"
        lines["Weakest class"] = _weakest(scored)
    lines["Started from"] = result.started_from
    lines["Weights"] = f"{result.best} (epoch {result.best_epoch} of {result.epochs})"
    lines["ONNX"] = "none, as the export failed" if result.failures else result.onnx
    if scored:
        lines["Its mistakes"] = result.out / OutputFolder(result.out, OutputKind.RUN).free_name("errors.html")
    lines["Next"] = _next_command(result)
    return view + labelled(lines)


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
    if result.decoded is not None:
        lines["Checked"] = f"every label, and a sample of {result.decoded:,} images. The run checks them all."
    return [
        Table(["setting", "value", "source", "reason"], rows, is_text=True),
        *labelled(lines),
        "The other settings have their defaults, which --json lists. To train, leave out --dry-run.",
    ]
