"""The Python calls. Each takes its command's flags as keywords, and imports its work only when called."""

import functools
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from pydantic.fields import FieldInfo

from detector.config.schema import S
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
from detector.runtime.console import showing_messages_by_default
from detector.runtime.memory import reporting_out_of_memory
from detector.runtime.plugins import load_plugins

if TYPE_CHECKING:
    from detector.ablation.results import Report
    from detector.deploy.export import Exported
    from detector.evaluation.scores import Scores
    from detector.inference.predictor import Predictor
    from detector.training.run import Trained

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger(__name__)
_TORCH_STATE = threading.RLock()


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """PyTorch's exporter, random generator and backend flags belong to the whole process, so threads take turns."""
    if not _TORCH_STATE.acquire(blocking=False):
        log.warning("Waiting for another thread's training, study or export. Use processes to run them side by side.")
        _TORCH_STATE.acquire()
    try:
        with showing_messages_by_default():
            yield
    finally:
        _TORCH_STATE.release()


def settle(schema: type[S], given: Mapping[str, Any]) -> S:
    """Validate a call's settings, and run the plugins that they name."""
    settings = resolve(schema, given)
    if isinstance(settings, Settings):
        load_plugins(as_list(settings.plugin))
    return settings


def _keyword(name: str, field: FieldInfo) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.is_required() else field.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _keywords_of(schema: Callable[P, S]) -> Callable[[Callable[[S], R]], Callable[P, R]]:
    """Give a function the fields of its settings as keywords, for type checkers and for `help` too."""

    def decorate(work: Callable[[S], R]) -> Callable[P, R]:
        @functools.wraps(work)
        def call(**keywords: Any) -> R:
            settings = settle(cast(type[S], schema), keywords)
            with reporting_out_of_memory(type(settings).model_fields):
                return work(settings)

        fields = cast(type[S], schema).model_fields
        arguments = "".join(f"\n    {name}: {field.description}" for name, field in fields.items())
        call.__doc__ = f"{work.__doc__}\n\nArgs:{arguments}"
        parameters = [_keyword(name, field) for name, field in fields.items()]
        call.__signature__ = inspect.Signature(parameters, return_annotation=work.__annotations__["return"])  # type: ignore[attr-defined]
        return cast(Callable[P, R], call)

    return decorate


@_keywords_of(TrainSettings)
@_one_at_a_time()
def train(settings: TrainSettings) -> "Trained":
    """Train a detector, score it and export it."""
    from detector.commands import train as work

    return work.train(settings)


@_keywords_of(ValSettings)
def validate(settings: ValSettings) -> "Scores":
    """Give the COCO scores of weights, an ONNX file or a results list."""
    from detector.commands import val

    return val.validate(settings)


@_keywords_of(ExportSettings)
@_one_at_a_time()
def export(settings: ExportSettings) -> "Exported":
    """Write an ONNX file, and check it against the model."""
    from detector.commands import export

    return export.export(settings)


@_keywords_of(AblateSettings)
@_one_at_a_time()
def ablate(settings: AblateSettings) -> "Report":
    """Train every variant of a study on every seed, and compare each with the baseline."""
    from detector.commands import ablate as work

    return work.ablate(settings)


@reporting_out_of_memory()
def load(
    weights: str | Path,
    *,
    imgsz: int | tuple[int, int] | None = None,
    device: str | int = "auto",
    nms: bool | None = None,
    max_det: int | None = None,
    rect: bool | None = None,
    reduce_jpeg: bool | None = None,
    plugin: Sequence[str | Path] | str | Path = (),
) -> "Predictor":
    """Open weights for prediction.

    Args:
        weights: Our `.safetensors` or `.onnx`, or an Ultralytics `.pt`.
        imgsz: One side, or a height and a width. The default is the size stored with the weights.
        device: auto, cpu, mps, cuda, or a GPU's number.
        nms: Whether to use NMS, or the NMS-free head. The default is the choice stored with the weights.
        max_det: The most detections an image. The default is stored with the weights.
        rect: Whether to pad images only to the stride, and not to a square. The default is stored with the weights.
        reduce_jpeg: Whether to decode large JPEGs at a reduced size. The default is stored with the weights.
        plugin: Python files that register the kinds of attention that the weights use.
    """
    from detector.inference.predictor import Predictor, open_pipeline

    given = {"weights": weights, "imgsz": imgsz, "device": device, "nms": nms, "max_det": max_det, "plugin": plugin}
    settings = settle(PredictSettings, given | {"rect": rect, "reduce_jpeg": reduce_jpeg, "source": []})
    return Predictor(open_pipeline(settings.weights, settings))
