"""Read a stream's URL, and reconnect when it drops."""

import logging
import time
from functools import partial

import av

from detector.config.card import PixelRange
from detector.media.frames import Frame, UnreadableVideoError, usable_rate
from detector.media.live import LazyFrames
from detector.media.urls import Url
from detector.media.video_display import Display
from detector.media.video_reader import best_video, open_container

log = logging.getLogger(__name__)

TIMEOUT = 10  # seconds without data
PAUSES = 0.5, 1, 2, 4  # seconds before each attempt to reconnect
# A playlist can name further addresses, which must not be local files.
_OPTIONS = {"rtsp_transport": "tcp", "protocol_whitelist": "http,https,tls,tcp,udp,rtp,rtmp,rtmps,srt,crypto,httpproxy"}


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
        with open_container(self.url.address, options=_OPTIONS, timeout=TIMEOUT) as container:
            stream = best_video(container, self.url)
            rate = usable_rate(stream.guessed_rate)
            self.is_live = not container.duration and (container.size or 0) <= 0
            display = None
            offset = 0.0  # from this connection's timestamps to `elapsed`
            for decoded in container.decode(stream):
                stamp = float(self.frames / rate) if decoded.time is None else decoded.time
                is_first = display is None
                if display is None:
                    display = Display(stream, decoded, self.pixel_range)
                    offset = self.elapsed - stamp
                self.elapsed = max(offset + stamp, self.elapsed)
                frame = Frame(
                    self.url,
                    number=self.frames,
                    time=self.elapsed,
                    rate=rate,
                    after_gap=is_first,
                    dropped=0 if self.is_live else None,
                )
                yield frame, partial(display.pixels, decoded)
                self.frames += 1
            self.is_complete = not self.is_live and self.frames >= max(stream.frames, 1)
