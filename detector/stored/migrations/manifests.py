"""A manifest's lines once stated no kind of output. The files' names tell it.

Manifests are read in the lowest layer, so this imports nothing of the package.
"""

from collections.abc import Container
from fnmatch import fnmatchcase
from typing import Any

_SCORES = "scores*.json precision_recall*.png thresholds*.png confusion*.png errors*.json errors*.html"
# Each kind, a file that is always written with it, and the names of its files. The first row that fits decides.
_USUAL_NAMES = [
    ("EXPORT", None, "*.onnx"),
    ("RUN", "run.json", "run.json config*.yaml metrics*.jsonl *.safetensors batch*.jpg curves*.png"),
    ("RUN", "run.json", _SCORES),
    ("SCORES", "scores.json", _SCORES),
    ("COMPARISON", "compare.json", "compare.json compare.html"),
    ("SEARCH", "search.json", "search*.json report*.html model*.yaml *.safetensors *.png *.pdf"),
    ("STUDY", "report.json", "report* effects*.csv heat-map-*.jpg *.png *.pdf"),
    ("PREDICTIONS", "predictions.jsonl", "predictions.jsonl _annotations.coco.json data.yaml labels/*"),
    ("NETWORK", None, "*.yaml *.yml"),
    ("RESULTS_LIST", None, "*.json"),
    ("PREDICTIONS", "predictions.jsonl", "*"),
    ("SAMPLES", None, "*.jpg"),
]


def with_kinds(lines: list[list[Any]]) -> list[list[Any]]:
    """Each line as a name, a size, a digest and a kind."""
    without_kind = {str(line[0]) for line in lines if len(line) == 3}
    return [[*line, _kind_by_name(str(line[0]), without_kind)] if len(line) == 3 else line for line in lines]


def _kind_by_name(name: str, listed: Container[str]) -> str:
    for kind, companion, patterns in _USUAL_NAMES:
        if companion is not None and companion not in listed:
            continue
        if any(fnmatchcase(name.lower(), pattern) for pattern in patterns.split()):
            return kind
    return "RESULTS_LIST"  # which may have any name
