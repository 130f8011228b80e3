"""The kinds of output. A file is replaced only by another of its kind."""

from collections.abc import Container
from enum import Enum
from fnmatch import fnmatchcase


class OutputKind(Enum):
    """A manifest stores the name. The value is for messages."""

    RUN = "a training run"
    STUDY = "a study"
    SEARCH = "a search"
    SCORES = "the scores of `val`"
    RESULTS_LIST = "a results list of `val`"
    COMPARISON = "a comparison"
    PREDICTIONS = "the results of `predict`"
    SAMPLES = "the samples of `check`"
    EXPORT = "an export"
    NETWORK = "a network from `convert`"


_SCORES = "scores*.json precision_recall*.png thresholds*.png confusion*.png errors*.json errors*.html"
# Each kind, a file that is always written with it, and the names of its files. The first row that fits decides.
_USUAL_NAMES = [
    (OutputKind.EXPORT, None, "*.onnx"),
    (OutputKind.RUN, "run.json", "run.json config*.yaml metrics*.jsonl *.safetensors batch*.jpg curves*.png"),
    (OutputKind.RUN, "run.json", _SCORES),
    (OutputKind.SCORES, "scores.json", _SCORES),
    (OutputKind.COMPARISON, "compare.json", "compare.json compare.html"),
    (OutputKind.SEARCH, "search.json", "search*.json report*.html model*.yaml *.safetensors *.png *.pdf"),
    (OutputKind.STUDY, "report.json", "report* effects*.csv heat-map-*.jpg *.png *.pdf"),
    (OutputKind.PREDICTIONS, "predictions.jsonl", "predictions.jsonl _annotations.coco.json data.yaml labels/*"),
    (OutputKind.NETWORK, None, "*.yaml *.yml"),
    (OutputKind.RESULTS_LIST, None, "*.json"),
    (OutputKind.PREDICTIONS, "predictions.jsonl", "*"),
    (OutputKind.SAMPLES, None, "*.jpg"),
]


def kind_by_name(name: str, listed: Container[str]) -> OutputKind:
    """The default for a manifest's line that states no kind. `listed` are the names of all such lines."""
    for kind, companion, patterns in _USUAL_NAMES:
        if companion is not None and companion not in listed:
            continue
        if any(fnmatchcase(name.lower(), pattern) for pattern in patterns.split()):
            return kind
    return OutputKind.RESULTS_LIST  # which may have any name
