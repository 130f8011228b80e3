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
    stream = container.add_stream("libx264", first.fps, {"preset": "veryfast", "crf": "20"})
    encoder = stream.codec_context
    encoder.height = size[0] + size[0] % 2
    encoder.width = size[1] + size[1] % 2
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = _TIME_BASE
    # Players guess the colours of an untagged file from its size.
    encoder.colorspace = Colorspace.ITU709
    encoder.color_range = ColorRange.MPEG
    encoder.color_primaries = ColorPrimaries.BT709
    encoder.color_trc = ColorTrc.BT709
    last_pts = -1

    def encode(yuv: av.VideoFrame | None) -> None:
        for packet in stream.encode(yuv):
            packet.duration = round(1 / first.fps / _TIME_BASE)  # only the last one's is used
            container.mux(packet)

    def add(frame: Frame, picture: np.ndarray) -> None:
        nonlocal last_pts
        rgb = av.VideoFrame.from_ndarray(_with_even_sides(picture), "rgb24")
        yuv = rgb.reformat(
            encoder.width, encoder.height, "yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        last_pts = max(round((frame.time or 0) / _TIME_BASE), last_pts + 1)
        yuv.pts = last_pts
        yuv.time_base = _TIME_BASE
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
    rows = picture.shape[0] % 2
    columns = picture.shape[1] % 2
    return np.pad(picture, ((0, rows), (0, columns), (0, 0)), "edge") if rows or columns else picture
