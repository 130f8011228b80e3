"""Read a stream's URL, and reconnect when it drops."""

import logging
import time
from collections.abc import Iterator
from typing import cast

import av
import numpy as np

from detector.media.frames import Frame, UnreadableVideoError, Url, usable_rate
from detector.media.video_reader import open_container

log = logging.getLogger(__name__)

TIMEOUT = 10  # seconds without data
PAUSES = 0.5, 1, 2, 4  # seconds before each attempt to reconnect
# A playlist can name further addresses, which must not be local files.
_OPTIONS = {"rtsp_transport": "tcp", "protocol_whitelist": "http,https,tls,tcp,udp,rtp,rtmp,rtmps,srt,crypto,httpproxy"}


def read_stream(url: Url) -> Iterator[tuple[Frame, np.ndarray]]:
    """A file on a server ends at its stated length. A live stream has no end, so any is a drop."""
    number, failures, offset, elapsed, finite = 0, 0, 0.0, 0.0, False
    while True:
        first, reason = None, "the server closed it"
        try:
            with open_container(url.address, options=_OPTIONS, timeout=TIMEOUT) as container:
                stream = cast(av.VideoStream | None, container.streams.best("video"))
                if stream is None:
                    raise UnreadableVideoError(f"{url} has no video.")
                rate, finite = usable_rate(stream.guessed_rate), bool(container.duration) or (container.size or 0) > 0
                for decoded in container.decode(stream):
                    stamp = float(number / rate) if decoded.time is None else decoded.time
                    after_gap, first = first is None, stamp if first is None else first
                    elapsed = max(offset + stamp - first, elapsed)
                    yield (
                        Frame(url, None, number, elapsed, rate, after_gap=after_gap),
                        decoded.to_ndarray(format="rgb24"),
                    )
                    number, failures = number + 1, 0
                if finite and number >= stream.frames:
                    return
        except av.FFmpegError as error:
            reason = str(error.strerror)
        if not number:
            raise UnreadableVideoError(f"{url} cannot be read as video: {reason}.")
        if finite or failures == len(PAUSES):
            raise UnreadableVideoError(f"{url} dropped after {number:,} frames, and did not come back: {reason}.")
        log.warning(f"{url} dropped after {number:,} frames: {reason}. Reconnecting.")
        time.sleep(PAUSES[failures])
        offset = elapsed = elapsed + PAUSES[failures]
        failures += 1
