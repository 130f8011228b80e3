"""Images, videos and cameras as one stream of frames. PyAV is imported only once a video turns up."""

from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

from detector.config.card import PixelRange
from detector.errors import UserError
from detector.media.frames import Frame, Source, UnreadableVideoError
from detector.media.images import (
    SUFFIXES,
    Picture,
    UnreadableImageError,
    list_pages,
    probe_image,
    read_pages,
    read_picture,
)
from detector.media.live import keeping_up, read_camera
from detector.media.urls import Url
from detector.runtime.memory import is_out_of_memory

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265"}
    | {".hevc", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
    | {".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)


def is_video(source: Source) -> bool:
    """By the suffix, and by the content where the suffix says nothing."""
    if not isinstance(source, Path):
        return True
    if source.suffix.lower() in SUFFIXES:
        return False
    if source.suffix.lower() in VIDEO_SUFFIXES:
        return True
    try:
        probe_image(source, decode=False)
    except UnreadableImageError:
        from detector.media.video_reader import holds_video

        return holds_video(source)
    return False


def count_frames(sources: Sequence[Source]) -> int | None:
    """An estimate, for the progress bar. None with a camera or a stream."""
    total = 0
    for source in sources:
        if not isinstance(source, Path):
            return None
        if is_video(source):
            from detector.media.video_reader import estimate_frames

            total += estimate_frames(source)
        else:
            total += 1
    return total


def read_frames(
    sources: Sequence[Source],
    pixel_range: PixelRange = None,
    min_side: int = 0,
    on_failure: Callable[[Source, UserError], None] | None = None,
) -> Generator[tuple[Frame, Picture], None, None]:
    """With `on_failure`, a source that fails is reported, and the rest go on. `min_side` is as in `read_picture`."""
    for source in sources:
        try:
            if isinstance(source, Path) and not is_video(source) and len(list_pages(source)) < 2:
                yield Frame(source), read_picture(source, pixel_range=pixel_range, min_side=min_side)
            else:
                for frame, pixels in _frames_of(source, pixel_range):
                    yield frame, Picture.of(pixels)
        except (UnreadableImageError, UnreadableVideoError) as error:
            if on_failure is None or is_out_of_memory(error):
                raise
            on_failure(source, error)


def _frames_of(source: Source, pixel_range: PixelRange) -> Iterator[tuple[Frame, np.ndarray]]:
    if isinstance(source, int):
        return keeping_up(read_camera(source))
    if isinstance(source, Url):
        from detector.media.network_stream import read_stream

        return keeping_up(read_stream(source, pixel_range))
    if is_video(source):
        from detector.media.video_reader import read_video

        return read_video(source, pixel_range)
    pages = read_pages(source, pixel_range)
    return ((Frame(source, page=page), pixels) for page, pixels in enumerate(pages))
