"""The Python calls. Each takes its command's flags as keywords, and imports its work only when called."""

import functools
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from detector.config.schema import parse
from detector.config.settings import (
    AblateSettings,
    ExportSettings,
    PredictSettings,
    Settings,
    TrainSettings,
    ValSettings,
    as_list,
    resolve,
)
from detector.runtime.memory import reporting_out_of_memory

if TYPE_CHECKING:
    from detector.ablation.results import Report
    from detector.deploy.export import Exported
    from detector.evaluation.scores import Scores
    from detector.inference.predictor import Predictor
    from detector.training.train import Trained

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=Settings)

log = logging.getLogger(__name__)
_TORCH_STATE = threading.RLock()


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """PyTorch's exporter, random generator and backend flags belong to the whole process, so threads take turns."""
    if not _TORCH_STATE.acquire(blocking=False):
        log.warning("Waiting for another thread's training, study or export. Use processes to run them side by side.")
        _TORCH_STATE.acquire()
    try:
        yield
    finally:
        _TORCH_STATE.release()


def use_plugins(settings: Settings) -> None:
    if settings.plugin:  # the table of kinds imports torch
        from detector.model.attention import load_plugins

        load_plugins(as_list(settings.plugin))


def _keywords_of(schema: Callable[P, S]) -> Callable[[Callable[[S], R]], Callable[P, R]]:
    """Give a function the fields of its settings as keywords, for type checkers too."""

    def decorate(work: Callable[[S], R]) -> Callable[P, R]:
        @functools.wraps(work)
        def call(**keywords: Any) -> R:
            settings = resolve(cast(type[S], schema), keywords)
            use_plugins(settings)
            with reporting_out_of_memory(type(settings).model_fields):
                return work(settings)

        call.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=field.annotation).replace(
                    default=inspect.Parameter.empty if field.is_required() else field.default
                )
                for name, field in cast(type[S], schema).model_fields.items()
            ]
        )
        return cast(Callable[P, R], call)

    return decorate


@_keywords_of(TrainSettings)
@_one_at_a_time()
def train(settings: TrainSettings) -> "Trained":
    """Train a detector, score it and export it."""
    from detector.training import train as work

    return work.train(settings)


@_keywords_of(ValSettings)
def validate(settings: ValSettings) -> "Scores":
    """Give the COCO scores of weights, an ONNX file or a results list."""
    from detector.evaluation import validation

    return validation.validate(settings)


@_keywords_of(ExportSettings)
@_one_at_a_time()
def export(settings: ExportSettings) -> "Exported":
    """Write an ONNX file, and check it against the model."""
    from detector.deploy import export

    return export.export(settings)


@_keywords_of(AblateSettings)
@_one_at_a_time()
def ablate(settings: AblateSettings) -> "Report":
    """Train every variant of a study on every seed, and compare each with the baseline."""
    from detector.ablation import ablate as work

    return work.ablate(settings)


@reporting_out_of_memory()
def load(
    weights: str | Path,
    *,
    imgsz: int | tuple[int, int] | None = None,
    device: str | int = "auto",
    max_det: int | None = None,
    plugin: Sequence[str | Path] | str | Path = (),
) -> "Predictor":
    """Open our `.safetensors` or `.onnx`, or a YOLO26 `.pt`, for prediction."""
    from detector.inference.predictor import open_predictor

    given = {"weights": weights, "imgsz": imgsz, "device": device, "max_det": max_det, "plugin": plugin, "source": []}
    settings = parse(PredictSettings, given, "Settings")
    use_plugins(settings)
    return open_predictor(settings.weights, settings.imgsz, settings.device, settings.max_det)
