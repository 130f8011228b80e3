"""Read a camera. OpenCV does it, since it numbers cameras in one way on every system and PyAV does not."""

import logging
import time
from collections.abc import Iterator

import cv2
import numpy as np

from detector.media.frames import Frame, UnreadableVideoError, usable_rate

log = logging.getLogger(__name__)


def read_camera(camera: int) -> Iterator[tuple[Frame, np.ndarray]]:
    """Frames carry the time at which they were taken, as a slow model sees only some of them."""
    capture, number, started = cv2.VideoCapture(camera), 0, 0.0
    try:
        rate = usable_rate(capture.get(cv2.CAP_PROP_FPS))
        while (bgr := capture.read()[1]) is not None:
            now = time.perf_counter()
            if not number:
                started = now
            yield Frame(camera, number=number, time=now - started, rate=rate), cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
            number += 1
    finally:
        capture.release()
    if not number:
        raise UnreadableVideoError(f"Camera {camera} cannot be read as video.")
    log.warning(f"Camera {camera} stopped after {number:,} frames.")
