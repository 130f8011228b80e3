"""ONNX files of format 1 were written before a folder listed our files by their content."""

import json
from collections.abc import Mapping


def predates_manifests(metadata: Mapping[str, str]) -> bool:
    """Whether an ONNX file with this metadata is one of those."""
    try:
        return json.loads(metadata["detector"])["format"] == 1
    except (KeyError, TypeError, ValueError):
        return False
