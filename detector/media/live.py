"""Cameras, and keeping up with any source that does not wait for its reader."""

import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from detector.media.frames import Frame, UnreadableVideoError, usable_fps

log = logging.getLogger(__name__)

# Networks deliver frames in bursts. A reader that is no further behind than this gets every one.
MAX_LAG_SECONDS = 0.2
_MAX_WAITING = 8
_SECONDS_TO_STOP = 2  # a source that has gone silent blocks its thread for longer, and is not waited for

# Each frame with a call that gives its RGB pixels, so that a dropped frame is never converted.
LazyFrames = Generator[tuple[Frame, Callable[[], np.ndarray]], None, None]


def read_camera(camera: int) -> LazyFrames:
    """OpenCV reads it, since it numbers cameras in one way on every system and PyAV does not."""
    capture = cv2.VideoCapture(camera)
    number = 0
    started = 0.0
    try:
        fps = usable_fps(capture.get(cv2.CAP_PROP_FPS))
        while (bgr := capture.read()[1]) is not None:
            now = time.perf_counter()
            if not number:
                started = now
            frame = Frame(camera, number=number, time=now - started, fps=fps, dropped=0)
            yield frame, partial(cv2.cvtColor, bgr, cv2.COLOR_BGR2RGB)
            number += 1
    finally:
        capture.release()
    if not number:
        raise UnreadableVideoError(f"Camera {camera} cannot be read as video.")
    log.warning(f"Camera {camera} stopped after {number:,} frames.")


def keeping_up(frames: LazyFrames) -> Iterator[tuple[Frame, np.ndarray]]:
    """A live source is read as fast as it comes, and a reader that falls behind gets its newest frame.

    The first frame says whether the source is live. A file on a server is not, and gives every frame.
    """
    for frame, pixels in frames:
        if frame.dropped is not None:
            yield from _newest(frames, frame, pixels())
            return
        yield frame, pixels()


class _Arrival(NamedTuple):
    frame: Frame
    pixels: Callable[[], np.ndarray]
    time: float  # by the monotonic clock
    gaps: int  # how often the source has reconnected


class _Receiver:
    """Takes frames in a thread of its own, and keeps the last few."""

    def __init__(self, frames: LazyFrames) -> None:
        self._waiting: deque[_Arrival] = deque(maxlen=_MAX_WAITING)
        self._changed = threading.Condition()
        self._ended = False
        self._error: BaseException | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._receive, args=[frames], name="receiver", daemon=True)
        self._thread.start()
        atexit.register(self.close)  # a thread that is still inside a decoder can abort the interpreter's exit

    def _receive(self, frames: LazyFrames) -> None:
        gaps = 0
        try:
            with closing(frames):
                for frame, pixels in frames:
                    if self._stopping:
                        break
                    gaps += frame.after_gap
                    with self._changed:
                        self._waiting.append(_Arrival(frame=frame, pixels=pixels, time=time.monotonic(), gaps=gaps))
                        self._changed.notify()
        except BaseException as error:  # `take` raises it in the reader's thread
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify()

    def take(self) -> _Arrival | None:
        """None at the end."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            if not self._waiting:
                if self._error:
                    raise self._error
                return None
            is_full = len(self._waiting) == _MAX_WAITING
            if is_full or time.monotonic() - self._waiting[0].time > MAX_LAG_SECONDS:
                newest = self._waiting.pop()
                self._waiting.clear()
                return newest
            return self._waiting.popleft()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stopping = True
        self._thread.join(_SECONDS_TO_STOP)


def _newest(frames: LazyFrames, first: Frame, first_pixels: np.ndarray) -> Iterator[tuple[Frame, np.ndarray]]:
    receiver = _Receiver(frames)
    given = 1
    dropped = 0
    gaps = 0
    try:
        yield first, first_pixels
        while arrival := receiver.take():
            dropped = (arrival.frame.number or 0) - given
            frame = replace(arrival.frame, dropped=dropped, after_gap=arrival.gaps > gaps)
            gaps = arrival.gaps
            given += 1
            yield frame, arrival.pixels()
    finally:
        receiver.close()
        if dropped:
            name = f"camera {first.source}" if isinstance(first.source, int) else first.source
            log.warning(f"To keep up with {name}, {dropped:,} of its {given + dropped:,} frames were dropped.")
