"""What `--source` can name, as one stream of frames."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from detector.data.images import SUFFIXES, UnreadableImageError, read_image
from detector.errors import UserError
from detector.runtime.files import existing

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"})

Source = Path | int  # a file, or a camera's number


@dataclass(frozen=True)
class Frame:
    source: Source
    image: np.ndarray  # RGB
    number: int | None = None  # None for a still image
    rate: float = 0  # frames a second


@dataclass(frozen=True)
class Failure:
    source: Source
    message: str


def is_video(source: Source) -> bool:
    return isinstance(source, int) or source.suffix.lower() in VIDEO_SUFFIXES


def find_sources(names: Sequence[str], skip: Path | None = None) -> list[Source]:
    """Expand folders and patterns, leaving out what lies under `skip`, the folder of results."""
    sources: list[Source] = []
    for name in map(os.path.expanduser, names):
        if os.path.isfile(name):
            sources.append(Path(name))
        elif name.isdecimal() and not os.path.exists(name):
            sources.append(int(name))
        elif os.path.isdir(name) or any(sign in name for sign in "*?["):
            pattern = os.path.join(glob.escape(name), "**") if os.path.isdir(name) else name
            files = [Path(file) for file in sorted(glob.glob(pattern, recursive=True)) if not os.path.isdir(file)]
            files = [file for file in files if file.suffix.lower() in SUFFIXES | VIDEO_SUFFIXES]
            files = [file for file in files if not skip or not file.resolve().is_relative_to(skip.resolve())]
            if not files:
                raise UserError(f"--source {name} has no images or videos outside --out. Check both paths.")
            sources += files
        else:
            existing(name, "The source")
            raise UserError(f"--source {name} is not a file or a folder. For a camera, give its number.")
    return list(dict.fromkeys(sources))


def count_frames(sources: Sequence[Source]) -> int | None:
    """For the progress bar. None with a camera."""
    total = 0
    for source in sources:
        if isinstance(source, int):
            return None
        total += max(int(_capture(source).get(cv2.CAP_PROP_FRAME_COUNT)), 1) if is_video(source) else 1
    return total


def read_frames(sources: Sequence[Source]) -> Iterator[Frame | Failure]:
    for source in sources:
        if isinstance(source, int) or is_video(source):
            yield from _video_frames(source)
            continue
        try:
            yield Frame(source, read_image(source))
        except UnreadableImageError as error:
            yield Failure(source, str(error))


def _capture(source: Source) -> cv2.VideoCapture:
    return cv2.VideoCapture(source if isinstance(source, int) else str(source.absolute()))


def _video_frames(source: Source) -> Iterator[Frame | Failure]:
    capture, number = _capture(source), 0
    try:
        rate, stated = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        while (image := capture.read()[1]) is not None:
            yield Frame(source, cv2.cvtColor(image, cv2.COLOR_BGR2RGB), number, rate if 0 < rate < 1000 else 30)
            number += 1
    finally:
        capture.release()
    if not number:
        yield Failure(source, f"{'Camera ' if isinstance(source, int) else ''}{source} cannot be read as video.")
    elif number < 0.9 * stated - 2:  # some containers only estimate their count
        yield Failure(source, f"{source} is cut off: it ends after {number:,} of its {stated:,} frames.")
