"""The Python calls. Each takes its command's flags as keywords, and imports its work only when called."""

import functools
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from pydantic.fields import FieldInfo

from detector.commands import views  # noqa: F401 - it gives the results their tables in a notebook
from detector.config.export_settings import ExportSettings, InfoSettings
from detector.config.schema import S, Schema
from detector.config.settings import (
    AblateSettings,
    CheckSettings,
    CompareSettings,
    LoadSettings,
    SearchSettings,
    Settings,
    TrainSettings,
    ValSettings,
    as_list,
    description_of,
    resolve,
)
from detector.runtime import offline
from detector.runtime.console import showing_messages_by_default
from detector.runtime.install import reporting_light_install
from detector.runtime.memory import reporting_out_of_memory
from detector.runtime.plugins import load_plugins

if TYPE_CHECKING:
    from detector.ablation.results import Report
    from detector.ablation.search.results import Searched
    from detector.commands.check import Checked
    from detector.deploy.export import Exported
    from detector.deploy.file_summary import FileSummary
    from detector.evaluation.comparison import Comparison
    from detector.evaluation.scores import Scores
    from detector.inference.predictor import Predictor
    from detector.model.summary import Summary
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
    offline.tell_libraries()
    if isinstance(settings, Settings):
        load_plugins(as_list(settings.plugin))
    return settings


def _keyword(name: str, field: FieldInfo) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.is_required() else field.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _describe(call: Any, schema: type[Schema], *first: inspect.Parameter) -> None:
    """Show a function's settings as its keywords in `help`."""
    fields = schema.model_fields
    arguments = "".join(f"\n    {name}: {description_of(field)}" for name, field in fields.items())
    call.__doc__ = f"{call.__doc__}\n\nArgs:{arguments}"
    keywords = [_keyword(name, field) for name, field in fields.items()]
    call.__signature__ = inspect.Signature([*first, *keywords], return_annotation=call.__annotations__["return"])


def _keywords_of(schema: Callable[P, S]) -> Callable[[Callable[[S], R]], Callable[P, R]]:
    """Give a function the fields of its settings as keywords, for type checkers and for `help` too."""

    def decorate(work: Callable[[S], R]) -> Callable[P, R]:
        @functools.wraps(work)
        def call(**keywords: Any) -> R:
            with reporting_light_install():
                settings = settle(cast(type[S], schema), keywords)
                with reporting_out_of_memory(type(settings).model_fields):
                    return work(settings)

        _describe(call, cast(type[S], schema))
        return cast(Callable[P, R], call)

    return decorate


@_keywords_of(TrainSettings)
@_one_at_a_time()
def train(settings: TrainSettings) -> "Trained":
    """Train a detector, score it and export it. With `dry_run=True` it trains nothing, and returns a `Planned`."""
    from detector.commands import train as work

    return cast("Trained", work.train(settings))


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


@_keywords_of(SearchSettings)
@_one_at_a_time()
def search(settings: SearchSettings) -> "Searched":
    """Find where attention should go, within a latency budget, and confirm it on fresh seeds."""
    from detector.commands import search as work

    return work.search(settings)


@_keywords_of(CompareSettings)
def compare(settings: CompareSettings) -> "Comparison":
    """Score models on the same images, and give each one's difference from the first with an interval."""
    from detector.commands import compare as work

    return work.compare(settings)


@_keywords_of(CheckSettings)
def check(settings: CheckSettings) -> "Checked":
    """Count a data set's images and boxes, and list its problems."""
    from detector.commands import check as work

    return work.check(settings)


@_keywords_of(InfoSettings)
@_one_at_a_time()
def info(settings: InfoSettings) -> "Summary | FileSummary":
    """Give a model's nodes, attention, parameters, GFLOPs and latency."""
    from detector.commands import info as work

    return work.info(settings)


@reporting_light_install()
@reporting_out_of_memory()
def load(weights: str | Path, **keywords: Any) -> "Predictor":
    """Open our `.safetensors` or `.onnx`, or another project's weights, for prediction."""
    from detector.inference.predictor import Predictor, open_pipeline

    settings = settle(LoadSettings, keywords)
    return Predictor(open_pipeline(weights, settings))


_describe(load, LoadSettings, inspect.Parameter("weights", inspect.Parameter.POSITIONAL_OR_KEYWORD))
