"""Count the files among a data set's that no split uses."""

from collections.abc import Callable, Iterable
from pathlib import Path

from detector.data.formats.walk import is_image
from detector.data.records import Findings

# Beside images, these are labels, notes or a tool's cache, and never a picture.
_NOT_PICTURES = frozenset(
    {"", ".cache", ".cfg", ".csv", ".data", ".json", ".jsonl", ".labels", ".md", ".names", ".py", ".txt", ".xml"}
    | {".yaml", ".yml"}
)


def report_unused_images(files: Iterable[Path], findings: Findings) -> None:
    """`files` lie among the images, and are in no split."""
    unknown = [file for file in files if file.suffix.lower() not in _NOT_PICTURES]
    findings.add("unlisted_image", "images that are in no split, left out", [f for f in unknown if is_image(f)])
    findings.add(
        "unknown_file_type",
        "files of a type that is not read, left out",
        [file for file in unknown if not is_image(file)],
        advice="Convert any images among them to PNG, TIFF or JPEG.",
    )


def report_orphans(files: list[Path], count_boxes: Callable[[Path], int], findings: Findings) -> None:
    message = "label files whose image is missing or in no split, left out"
    findings.add("orphan_label", message, files, boxes=sum(map(count_boxes, files)))
