"""Encode RGB frames as an MP4 that browsers play: H.264 in 4:2:0, with its index first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from detector.errors import RunError
from detector.media.frames import Frame

_TIME_BASE = Fraction(1, 90_000)  # MPEG's clock, on which the usual frame rates fall evenly


@contextmanager
def writing_video(path: Path, first: Frame, size: tuple[int, int]) -> Iterator[Callable[[Frame, np.ndarray], None]]:
    """Yields `add(frame, picture)`. `size` is height and width. A failed write raises `OSError`."""
    container = av.open(str(path.absolute()), "w", "mp4", container_options={"movflags": "+faststart"})
    stream = container.add_stream("libx264", first.rate, {"preset": "veryfast", "crf": "20"})
    encoder = stream.codec_context
    encoder.height, encoder.width = (side + side % 2 for side in size)
    encoder.pix_fmt, encoder.time_base, encoder.sample_aspect_ratio = "yuv420p", _TIME_BASE, first.pixel_aspect
    # Players guess the colours of an untagged file from its size.
    encoder.colorspace, encoder.color_range = Colorspace.ITU709, ColorRange.MPEG
    encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
    last_pts = -1

    def encode(yuv: av.VideoFrame | None) -> None:
        for packet in stream.encode(yuv):
            packet.duration = round(1 / first.rate / _TIME_BASE)  # only the last one's is used
            container.mux(packet)

    def add(frame: Frame, picture: np.ndarray) -> None:
        nonlocal last_pts
        yuv = av.VideoFrame.from_ndarray(_with_even_sides(picture), "rgb24").reformat(
            encoder.width, encoder.height, "yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        last_pts = max(round((frame.time or 0) / _TIME_BASE), last_pts + 1)
        yuv.pts, yuv.time_base = last_pts, _TIME_BASE
        encode(yuv)

    try:
        yield add
        encode(None)
        container.close()
    except (OSError, MemoryError):
        raise
    except av.FFmpegError as error:
        raise RunError(f"The video of {first.source} cannot be encoded: {error}. Use --draw false.") from None
    finally:
        with suppress(av.FFmpegError):  # after a failure, closing would only report it again
            container.close()


def _with_even_sides(picture: np.ndarray) -> np.ndarray:
    """4:2:0 stores colour for blocks of 2x2 pixels. Padding keeps each pixel where the boxes say that it is."""
    rows, columns = picture.shape[0] % 2, picture.shape[1] % 2
    return np.pad(picture, ((0, rows), (0, columns), (0, 0)), "edge") if rows or columns else picture
