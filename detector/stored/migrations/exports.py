"""ONNX files of format 1 were written before a folder's manifest listed our files by their content."""

import json
import logging
from pathlib import Path

import onnx

from detector.runtime.files import write
from detector.runtime.outputs import OutputFolder, OutputKind

log = logging.getLogger(__name__)


def is_export(file: Path) -> bool:
    """Whether we wrote the file, so that another export may replace it."""
    return OutputFolder(file.parent, OutputKind.EXPORT).holds(file.name) or _has_format_1(file)


def folder_to_replace(file: Path) -> OutputFolder:
    """The file's folder, whose manifest lists the file if it is an export."""
    folder = OutputFolder(file.parent, OutputKind.EXPORT)
    if not folder.holds(file.name) and _has_format_1(file):
        # Nothing shows whether it has been edited since we wrote it.
        copy = file.with_name(folder.free_name(f"{file.name}.old"))
        write(copy, file.read_bytes())
        folder.record(file.name, file)
        log.info(f"The earlier {file.name} is kept as {copy.name}.")
    return folder


def _has_format_1(file: Path) -> bool:
    if not file.is_file():
        return False
    try:
        metadata = {entry.key: entry.value for entry in onnx.load_from_string(file.read_bytes()).metadata_props}
        return json.loads(metadata["detector"])["format"] == 1
    except Exception:  # protobuf's, or any that another tool's metadata causes
        return False
