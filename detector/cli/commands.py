"""Each command does its work and prints the result. The work is imported late, so that `--help` is instant."""

import io
import json
import logging
import pkgutil
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple, TextIO

from rich.console import Console

from detector.commands import views
from detector.config import settings as s
from detector.config.export_settings import ExportSettings, InfoSettings
from detector.config.schema import Schema
from detector.runtime.console import printable
from detector.runtime.display import print_view, view_of

log = logging.getLogger(__name__)


class Output:
    """Standard output, for people or as JSON."""

    def __init__(self, file: TextIO, as_json: bool, silent: bool) -> None:
        self.file = file
        self.as_json = as_json
        self.silent = silent
        if isinstance(file, io.TextIOWrapper):  # a pipe on Windows, for one, cannot encode every class's name
            file.reconfigure(errors="backslashreplace")
        self.console = Console(file=file, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 200

    def show(self, record: Any) -> None:
        if self.silent:
            return
        if self.as_json:
            print(json.dumps(asdict(record), default=str), file=self.file)
        else:
            print_view(view_of(record), self.console)


def _showing(work: str) -> Callable[[Any, Output], int]:
    """A command that calls `module:function` and shows the record that it returns, which may list failures."""

    def run(settings: Any, output: Output) -> int:
        record = pkgutil.resolve_name(f"detector.{work}")(settings)
        output.show(record)
        return 1 if getattr(record, "failures", None) else 0

    return run


def predict(settings: s.PredictSettings, output: Output) -> int:
    from detector.commands.predict import predict
    from detector.inference.results import Prediction

    def show(prediction: Prediction) -> None:
        if output.as_json:
            print(prediction.to_json(), file=output.file, flush=True)
        elif prediction.frame is None:
            print(printable(views.deployment.prediction(prediction)), file=output.file)

    result = predict(settings, show)
    failed = f" {len(result.failures):,} could not be read." if result.failures else ""
    passed_over = f" Passed over {result.passed_over:,}." if result.passed_over else ""
    log.info(f"Wrote the results to {result.out}. Images and frames: {result.frames:,}.{failed}{passed_over}")
    return result.exit_status


class Command(NamedTuple):
    settings: type[Schema]
    run: Callable[[Any, Output], int]
    example: str  # its arguments
    main_flags: str  # those that `--help` shows


COMMANDS = {
    "train": Command(
        s.TrainSettings,
        _showing("commands.train:train"),
        example="--data my-data",
        main_flags="--data --minutes --budget --epochs --imgsz --batch --weights --scale "
        "--device --out --resume --dry-run",
    ),
    "val": Command(
        s.ValSettings,
        _showing("commands.val:validate"),
        example="--weights runs/train/best.safetensors --data my-data",
        main_flags="--weights --data --split --predictions --conf --imgsz --device --out --save-predictions",
    ),
    "predict": Command(
        s.PredictSettings,
        predict,
        example="--weights runs/train/best.onnx --source photos",
        main_flags="--weights --source --conf --classes --imgsz --tile --format --draw --device --out",
    ),
    "export": Command(
        ExportSettings,
        _showing("commands.export:export"),
        example="--weights runs/train/best.safetensors --precision fp16",
        main_flags="--weights --out --imgsz --precision --data --layout --dynamic --conf --recall "
        "--min-precision --budget --threads",
    ),
    "ablate": Command(
        s.AblateSettings,
        _showing("commands.ablate:ablate"),
        example="--study placement --data my-data --epochs 20 --out runs/study",
        main_flags="--study --data --out --seeds --epochs --imgsz --model --weights --device",
    ),
    "search": Command(
        s.SearchSettings,
        _showing("commands.search:search"),
        example="--data my-data --budget 1.15 --imgsz 320 --epochs 20",
        main_flags="--data --budget --runs --epochs --imgsz --kinds --nodes --device --out",
    ),
    "compare": Command(
        s.CompareSettings,
        _showing("commands.compare:compare"),
        example="--data my-data --weights old.onnx new.onnx",
        main_flags="--data --weights --predictions --split --imgsz --device --out",
    ),
    "info": Command(
        InfoSettings,
        _showing("commands.info:info"),
        example="--model yolo11n.yaml --attention p3=cbam --imgsz 320",
        main_flags="--model --weights --scale --attention --imgsz --latency --threads",
    ),
    "convert": Command(
        s.ConvertSettings,
        _showing("commands.convert:convert"),
        example="--data week1 week2 --format yolo --out merged",
        main_flags="--data --format --model --out --rename --classes",
    ),
    "check": Command(
        s.CheckSettings,
        _showing("commands.check:check"),
        example="--data my-data",
        main_flags="--data --imgsz --labels-only --missing-labels --rename --classes --out",
    ),
}
