"""Each command does its work and prints the result. The work is imported late, so that `--help` is instant."""

import io
import json
import logging
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple, TextIO

from rich.console import Console, RenderableType

from detector.api import use_plugins
from detector.cli import views
from detector.config import settings as s
from detector.config.schema import Schema
from detector.runtime.console import printable

log = logging.getLogger(__name__)


class Output:
    """Standard output, for people or as JSON."""

    def __init__(self, file: TextIO, as_json: bool, silent: bool) -> None:
        self.file, self.as_json, self.silent = file, as_json, silent
        if isinstance(file, io.TextIOWrapper):  # a pipe on Windows, for one, cannot encode every class's name
            file.reconfigure(errors="backslashreplace")
        self.console = Console(file=file, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 200

    def show(self, record: Any, view: Callable[[Any], list[RenderableType]]) -> int:
        if self.silent:
            return 0
        if self.as_json:
            print(json.dumps(asdict(record), default=str), file=self.file)
        else:
            for part in view(record):
                self.console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))
        return 0


def train(settings: s.TrainSettings, output: Output) -> int:
    """Train a detector, score it and export it."""
    from detector.training.train import train

    use_plugins(settings)
    return output.show(train(settings), views.trained)


def val(settings: s.ValSettings, output: Output) -> int:
    """Give the COCO scores of weights, an ONNX file or a results list."""
    from detector.evaluation.validation import validate

    use_plugins(settings)
    return output.show(validate(settings), views.scores)


def predict(settings: s.PredictSettings, output: Output) -> int:
    """Detect objects in images, video or a camera's frames."""
    from detector.inference.predict import json_line, predict
    from detector.inference.predictor import Prediction

    def show(prediction: Prediction) -> None:
        if output.as_json:
            print(json_line(prediction), file=output.file, flush=True)
        elif prediction.frame is None:
            print(printable(views.prediction(prediction)), file=output.file)

    use_plugins(settings)
    result = predict(settings, show)
    failed = f" {len(result.failures):,} could not be read." if result.failures else ""
    passed_over = f" Passed over {result.passed_over:,}." if result.passed_over else ""
    log.info(f"Wrote the results for {result.frames:,} images or frames to {result.out}.{failed}{passed_over}")
    return result.exit_status


def export(settings: s.ExportSettings, output: Output) -> int:
    """Write an ONNX file, and check it against the model."""
    from detector.deploy.export import export

    use_plugins(settings)
    return output.show(export(settings), views.exported)


def ablate(settings: s.AblateSettings, output: Output) -> int:
    """Say whether attention helps on your data, with error bars."""
    from detector.ablation.ablate import ablate

    use_plugins(settings)
    report = ablate(settings)
    output.show(report, views.study)
    return 1 if report.failures else 0


def info(settings: s.InfoSettings, output: Output) -> int:
    """Show a model's nodes, attention and cost."""
    from detector.cli.info import info

    use_plugins(settings)
    return output.show(info(settings), views.summary)


def check(settings: s.CheckSettings, output: Output) -> int:
    """Show what a data set holds, and what is wrong with it."""
    from detector.data.check import check

    return output.show(check(settings), views.checked)


class Command(NamedTuple):
    settings: type[Schema]
    run: Callable[[Any, Output], int]


COMMANDS = {
    "train": Command(s.TrainSettings, train),
    "val": Command(s.ValSettings, val),
    "predict": Command(s.PredictSettings, predict),
    "export": Command(s.ExportSettings, export),
    "ablate": Command(s.AblateSettings, ablate),
    "info": Command(s.InfoSettings, info),
    "check": Command(s.CheckSettings, check),
}
