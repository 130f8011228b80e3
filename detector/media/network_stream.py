"""Read a stream's URL, and reconnect when it drops."""

import errno
import logging
import time
from contextlib import AbstractContextManager, closing
from functools import partial

import av
from av.container import InputContainer

from detector.config.card import PixelRange
from detector.media.frames import Frame, UnreadableVideoError, usable_fps
from detector.media.live import LazyFrames
from detector.media.playlists import UNTRUSTED, FetchError, open_playlist
from detector.media.urls import Url
from detector.media.video_display import Display
from detector.media.video_reader import best_video, open_container
from detector.runtime.background import read_ahead
from detector.runtime.certificates import ca_file

log = logging.getLogger(__name__)

TIMEOUT = 10  # seconds without data
PAUSES = 0.5, 1, 2, 4  # seconds before each attempt to reconnect
# A stream can name further addresses, which must not be local files.
_PROTOCOLS = "http,https,tls,tcp,udp,rtp,rtmp,rtmps,srt,httpproxy"
# FFmpeg would check no certificate of the addresses that these list. `open_playlist` does that for HLS.
_LISTS = {"hls", "dash", "imf", "concat"}
_TLS_SCHEMES = "https", "rtsps", "rtmps"


def read_stream(url: Url, pixel_range: PixelRange = None) -> LazyFrames:
    """A file on a server ends at its stated length. A live stream has no end, so any is a drop."""
    reader = _Reader(url, pixel_range)
    failures = 0  # in a row
    while True:
        frames_before = reader.frames
        reason = "the server closed it"
        try:
            yield from reader.connect()
        except av.FFmpegError as error:
            reason = str(error.strerror)  # the whole message has the address
        except FetchError as error:
            reason = str(error)
        if reader.is_complete:
            return
        if not reader.frames:
            raise UnreadableVideoError(f"{url} cannot be read as video: {reason}.")
        if reader.frames > frames_before:
            failures = 0
        if not reader.is_live or failures == len(PAUSES):
            raise UnreadableVideoError(
                f"{url} dropped after {reader.frames:,} frames, and did not come back: {reason}."
            )
        log.warning(f"{url} dropped after {reader.frames:,} frames: {reason}. Reconnecting.")
        time.sleep(PAUSES[failures])
        reader.elapsed += PAUSES[failures]
        failures += 1


def _ffmpeg_options(url: Url) -> dict[str, str]:
    options = {
        "rtsp_transport": "tcp",
        "protocol_whitelist": _PROTOCOLS,
        "format_whitelist": ",".join(av.formats_available - _LISTS),
        "tls_verify": "0" if url.insecure else "1",
    }
    if not url.insecure and (authorities := ca_file()):
        options["ca_file"] = authorities
    return options


def _open(url: Url) -> InputContainer | None:
    """None for a playlist."""
    try:
        return open_container(url.address, options=_ffmpeg_options(url), timeout=TIMEOUT)
    except av.FFmpegError as error:
        if error.errno == errno.EIO and url.scheme in _TLS_SCHEMES and not url.insecure:  # FFmpeg tells no more
            raise FetchError(f"the secure connection failed, or {UNTRUSTED}") from None
        if error.errno == errno.EINVAL and url.scheme in ("http", "https"):  # its format is one of `_LISTS`
            return None
        raise


class _Reader:
    """Numbers and times the frames across connections."""

    def __init__(self, url: Url, pixel_range: PixelRange) -> None:
        self.url = url
        self.pixel_range = pixel_range
        self.frames = 0
        self.elapsed = 0.0  # seconds
        self.is_live = True
        self.is_complete = False

    def connect(self) -> LazyFrames:
        container = _open(self.url)
        if container is not None:
            yield from self._decode(container)
            return
        # Ctrl-C is raised in the main thread, and PyAV crashes if that happens while it calls back into Python.
        with closing(self._decode(open_playlist(self.url, TIMEOUT))) as frames, read_ahead(frames, 1) as from_thread:
            yield from from_thread

    def _decode(self, opening: AbstractContextManager[InputContainer]) -> LazyFrames:
        with opening as container:
            stream = best_video(container, self.url)
            fps = usable_fps(stream.guessed_rate)
            self.is_live = not container.duration and (container.size or 0) <= 0
            stated_frames = stream.frames
            display = None
            offset = 0.0  # from this connection's timestamps to `elapsed`
            for decoded in container.decode(stream):
                stamp = float(self.frames / fps) if decoded.time is None else decoded.time
                is_first = display is None
                if display is None:
                    display = Display(stream, decoded, self.pixel_range)
                    offset = self.elapsed - stamp
                self.elapsed = max(offset + stamp, self.elapsed)
                frame = Frame(
                    self.url,
                    number=self.frames,
                    time=self.elapsed,
                    fps=fps,
                    after_gap=is_first,
                    dropped=0 if self.is_live else None,
                )
                yield frame, partial(display.pixels, decoded)
                self.frames += 1
        self.is_complete = not self.is_live and self.frames >= max(stated_frames, 1)
