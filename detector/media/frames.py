"""The records that pass from the sources of `predict` to its writers."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from urllib.parse import urlsplit

from detector.errors import UserError


@dataclass(frozen=True)
class Url:
    """A network stream. As text it has no password or query, so that these reach no message or result."""

    address: str

    def __str__(self) -> str:
        parts = urlsplit(self.address)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


Source = Path | int | Url  # an int is a camera's number


@dataclass(frozen=True)
class Frame:
    """Where one picture comes from. Its pixels travel beside it, so that they can be let go of first."""

    source: Source
    page: int | None = None  # from 0, in an image that has several
    number: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    rate: Fraction = Fraction(30)  # frames a second, nominally
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height, as players show it
    after_gap: bool = False  # the first frame since a stream reconnected

    @property
    def continues(self) -> bool:
        return bool(self.number) and not self.after_gap


class UnreadableVideoError(UserError):
    """A video that cannot be opened, or is not whole. It is raised after the frames that could be read."""


def usable_rate(stated: Fraction | float | None) -> Fraction:
    """Cameras and some containers state 0, or the ticks of their clock."""
    return Fraction(stated).limit_denominator(1001) if stated and 0.001 < stated < 1000 else Frame.rate
