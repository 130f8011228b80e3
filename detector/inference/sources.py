"""Images, videos and cameras as one stream of frames. PyAV is imported only once a video turns up."""

from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

from detector.data.images import SUFFIXES, UnreadableImageError, probe_image, read_image, read_pages
from detector.data.levels import Levels
from detector.inference.camera import read_camera
from detector.inference.frames import Frame, Source, UnreadableVideoError
from detector.inference.pages import list_pages
from detector.runtime.memory import is_out_of_memory

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265"}
    | {".hevc", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
    | {".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)


def is_video(source: Source) -> bool:
    """By the suffix, and by the content where the suffix says nothing."""
    if isinstance(source, int):
        return True
    if source.suffix.lower() in SUFFIXES:
        return False
    if source.suffix.lower() in VIDEO_SUFFIXES:
        return True
    try:
        probe_image(source, decode=False)
    except UnreadableImageError:
        from detector.inference.video_reader import holds_video

        return holds_video(source)
    return False


def count_frames(sources: Sequence[Source]) -> int | None:
    """An estimate, for the progress bar. None with a camera."""
    total = 0
    for source in sources:
        if isinstance(source, int):
            return None
        if is_video(source):
            from detector.inference.video_reader import estimate_frames

            total += estimate_frames(source)
        else:
            total += 1
    return total


def read_frames(
    sources: Sequence[Source], on_failure: Callable[[str], None], levels: Levels = None
) -> Generator[tuple[Frame, np.ndarray], None, None]:
    """Each frame with its RGB pixels. A source that fails is reported, and the rest go on."""
    for source in sources:
        try:
            yield from _frames_of(source, levels)
        except (UnreadableImageError, UnreadableVideoError) as error:
            if is_out_of_memory(error):
                raise
            on_failure(str(error))


def _frames_of(source: Source, levels: Levels) -> Iterator[tuple[Frame, np.ndarray]]:
    if isinstance(source, int):
        return read_camera(source)
    if is_video(source):
        from detector.inference.video_reader import read_video

        return read_video(source)
    return _read_still(source, levels)


def _read_still(path: Path, levels: Levels) -> Iterator[tuple[Frame, np.ndarray]]:
    pages = list_pages(path)
    if len(pages) < 2:
        yield Frame(path), read_image(path, levels=levels)
        return
    for page, image in enumerate(read_pages(path, pages, levels)):
        yield Frame(path, page=page), image
