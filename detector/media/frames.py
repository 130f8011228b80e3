"""The records that pass from the sources of `predict` to its writers."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import SupportsFloat

from detector.errors import UserError
from detector.media.urls import Url

Source = Path | int | Url  # an int is a camera's number


@dataclass(frozen=True)
class Frame:
    """Where one picture comes from. Its pixels travel beside it, so that they can be let go of first."""

    source: Source
    page: int | None = None  # from 0, in an image that has several
    number: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    fps: Fraction = Fraction(30)  # the nominal frame rate
    after_gap: bool = False  # the first frame since a stream reconnected
    dropped: int | None = None  # of a live source: the frames before this one that were never given

    @property
    def continues(self) -> bool:
        return bool(self.number) and not self.after_gap

    @property
    def is_whole_file(self) -> bool:
        return self.number is None and self.page is None


class UnreadableVideoError(UserError):
    """A video that cannot be opened, or is not whole. It is raised after the frames that could be read."""


def usable_fps(stated: SupportsFloat | None) -> Fraction:
    """Cameras and some containers state 0, or the ticks of their clock."""
    if not stated or not 0.001 < float(stated) < 1000:
        return Frame.fps
    return Fraction(float(stated)).limit_denominator(1001)
