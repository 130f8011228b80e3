"""Decode a video file to frames with their times, and tell whether the file is whole."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer

from detector.config.card import PixelRange
from detector.media.frames import Frame, Source, UnreadableVideoError, usable_fps
from detector.media.video_display import Display

log = logging.getLogger(__name__)

_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")  # FFmpeg plays any .txt or .bin as a terminal would show it
_TS_PACKET_BYTES = (188, 192, 204)  # broadcast, camcorders, and with error correction
_ROUNDING_SECONDS = 0.1  # headers round the length, and audio codecs pad it
# Cameras write titles in any encoding. PyAV accepts them since version 19, and before that only when told to.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_container(address: str, **options: Any) -> InputContainer:
    return av.open(address, "r", **_ANY_METADATA, **options)


def best_video(container: InputContainer, source: Source) -> av.VideoStream:
    stream = cast(av.VideoStream | None, container.streams.best("video"))
    if stream is None or stream.codec_context is None:
        raise UnreadableVideoError(f"{source} cannot be read as video: it has no picture in a known codec.")
    return stream


def holds_video(path: Path) -> bool:
    try:
        with _opened(path) as (container, stream):
            still = container.format.name.startswith("image2") or container.format.name.endswith("_pipe")
            return not still and stream.codec_context.name not in _TEXT_CODECS
    except UnreadableVideoError:
        return False


def estimate_frames(path: Path) -> int:
    try:
        with _opened(path) as (container, stream):
            return stream.frames or round(_stated_seconds(container) * usable_fps(stream.guessed_rate))
    except UnreadableVideoError:
        return 0


def read_video(path: Path, pixel_range: PixelRange = None) -> Iterator[tuple[Frame, np.ndarray]]:
    with _opened(path) as (container, stream):
        fps = usable_fps(stream.guessed_rate)
        clock = _Clock(nominal_step=float(1 / fps))
        seen = _Seen()
        display = None
        for number, decoded in enumerate(_decode(container, stream, seen)):
            display = display or Display(stream, decoded, pixel_range)
            yield Frame(path, number=number, time=clock.tick(decoded.time), fps=fps), display.pixels(decoded)

        if not seen.frames:
            raise UnreadableVideoError(f"{path} cannot be read as video: none of its frames decodes.")
        if seen.before_keyframe:
            log.warning(f"{path} has {seen.before_keyframe:,} frames before its first keyframe, which are left out.")
        if _is_cut_off(container, stream, seen, clock.longest_step):
            raise UnreadableVideoError(f"{path} is cut off: it ends early, after {seen.frames:,} frames.")
        if seen.damaged:
            raise UnreadableVideoError(f"{path} is damaged: {seen.damaged:,} of its frames are missing or incomplete.")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # FFmpeg would take the start of a relative name such as 12:30.mp4 for a protocol.
        with open_container(str(path.absolute())) as container:
            yield container, best_video(container, path)
    except MemoryError:
        raise
    except av.FFmpegError as error:
        raise UnreadableVideoError(
            f"{path} cannot be read as video, so it is cut off, damaged or something else: {error.strerror}."
        ) from None


@dataclass
class _Seen:
    """What decoding met, to be compared with what the file says of itself."""

    frames: int = 0
    damaged: int = 0
    before_keyframe: int = 0  # a recording of a broadcast starts anywhere, and is whole all the same
    ends_damaged: bool = False
    video_end: float = 0  # in seconds
    end: float = 0  # of any stream: sound may go on after the picture


def _decode(container: InputContainer, stream: av.VideoStream, seen: _Seen) -> Iterator[av.VideoFrame]:
    """Go on past damaged packets, as players do."""
    for packet in container.demux():
        end = _end_of(packet)
        seen.end = max(seen.end, end)
        if packet.stream.index != stream.index:
            continue
        seen.video_end = max(seen.video_end, end)
        if packet.size:  # the last packet is empty, and only drains the decoder
            seen.ends_damaged = packet.is_corrupt
        try:
            frames = stream.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            if seen.frames:
                seen.damaged += 1
                seen.ends_damaged = True
            else:
                seen.before_keyframe += 1
            continue
        for frame in frames:
            seen.frames += 1
            seen.damaged += frame.is_corrupt
            seen.ends_damaged |= frame.is_corrupt
            yield frame


def _end_of(packet: av.Packet) -> float:
    start = packet.dts if packet.pts is None else packet.pts
    if start is None or not packet.time_base:
        return 0
    return (start + (packet.duration or 0)) * float(packet.time_base)


def _stated_seconds(container: InputContainer) -> float:
    return (container.duration or 0) / av.time_base


def _is_cut_off(container: InputContainer, stream: av.VideoStream, seen: _Seen, longest_step: float) -> bool:
    """Each container is judged by what it really stores. Duration times frame rate is only a guess at the frames."""
    size = container.size or 0
    if seen.ends_damaged or any(entry.pos + entry.size > size for entry in stream.index_entries):  # as in MP4
        return True
    slack = longest_step + _ROUNDING_SECONDS  # the last frame may not say how long it lasts
    match container.format.name:
        case "matroska,webm" | "flv":
            return seen.end + slack < _stated_seconds(container)
        case "avi":  # its count is of clock ticks, with or without a frame
            return seen.video_end + slack < stream.frames * float(stream.time_base or 0)
        case "mpegts":  # it stores no length
            return all(size % packet_bytes for packet_bytes in _TS_PACKET_BYTES)
    return False


class _Clock:
    """Seconds since the first frame, always rising: raw streams have no timestamps, and joined ones start again."""

    def __init__(self, nominal_step: float) -> None:
        self.nominal_step = nominal_step
        self.longest_step = nominal_step
        self.time: float | None = None
        self.stamp: float | None = None

    def tick(self, stamp: float | None) -> float:
        step = self.nominal_step
        if stamp is not None and self.stamp is not None and stamp > self.stamp:
            step = stamp - self.stamp
        self.longest_step = max(self.longest_step, step)
        self.time = 0.0 if self.time is None else self.time + step
        self.stamp = stamp
        return self.time
