"""A stream's URL: the address to connect to, and a name for it that holds no password.

Cameras take their passwords before the host, in the path or in the query, and users paste them unescaped.
"""

import hashlib
import re
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from detector.errors import UserError, unknown

_SCHEMES = "http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "udp", "tcp", "srt"
_SCHEME = re.compile(r"\s*([a-z][a-z0-9+_-]+):/", re.IGNORECASE)  # a drive's letter is too short to match
_LOGIN = re.compile(r"[^/?#]*|[^/?#:]*:.*", re.DOTALL)  # only the password may hold a delimiter
_HOST_AND_REST = re.compile(r"((?:[\w.-]+|\[[\w:.%]+\])(?::\d*)?|:\d+)([/?#].*|)", re.DOTALL)
_LIKELY_HOST = re.compile(r"[.\[]|^localhost\b")
# Any part of a path may be a secret, so one is shown only if it has nothing but these words and small numbers.
_PLAIN_WORDS = (
    "axis|amp|avi|bin|cam|camera|cgi|ch|channel|channels|clip|feed|flv|h|hls|index|live|m|main|media|mjpeg|mjpg|mkv|"
    "mov|mp|onvif|playlist|preview|profile|sdp|stream|streaming|sub|ts|u|video|webm"
)
_PATH_TOKEN = re.compile(r"[a-z]+|[0-9]+|.", re.IGNORECASE | re.DOTALL)
_PLAIN_TOKEN = re.compile(rf"{_PLAIN_WORDS}|[0-9]{{1,3}}|[/._-]", re.IGNORECASE)


class _Split(NamedTuple):
    """One way to split what follows the scheme."""

    login: str
    host: str  # with its port
    rest: str  # the path, the query and the fragment


class Url:
    """`str` and `repr` give the name, so that no message or result can hold a password."""

    def __init__(self, text: str, insecure: bool = False) -> None:
        self.insecure = insecure  # whether any certificate is accepted
        scheme, _, self._after_scheme = text.strip().partition("://")
        self.scheme = scheme.lower()
        self._splits = _splits(self._after_scheme)

    @property
    def address(self) -> str:
        """For FFmpeg, which would end the login at the first `/`, `?` or `#` of a password."""
        likely = [split for split in self._splits if _LIKELY_HOST.search(split.host)]
        login, host, rest = likely[0] if likely else self._splits[-1]
        escaped = re.sub(r"[/?#]", lambda delimiter: quote(delimiter[0], safe=""), login)
        return f"{self.scheme}://{escaped}@{host}{rest}" if login else f"{self.scheme}://{self._after_scheme}"

    @cached_property
    def _name(self) -> str:
        if len(self._splits) > 1:  # what looks like the host may be a part of the password
            return f"{self.scheme}://{_tag(self._after_scheme)}"
        _, host, rest = self._splits[0]
        if all(map(_PLAIN_TOKEN.fullmatch, _PATH_TOKEN.findall(rest))):
            return f"{self.scheme}://{host}{rest}"
        return f"{self.scheme}://{host}/{_tag(rest)}"

    def __repr__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url) and self.address == other.address

    def __hash__(self) -> int:
        return hash(self.address)


def as_url(text: str, insecure: bool = False) -> Url | None:
    """None for a path. A faulty URL is refused here, as a message about a missing file would quote it."""
    scheme = _SCHEME.match(text)
    if not scheme:
        return None
    if scheme[1].lower() not in _SCHEMES:
        raise UserError(f"A stream's URL has an {unknown('scheme', scheme[1], _SCHEMES)}")
    return Url(text, insecure)


def _splits(after_scheme: str) -> list[_Split]:
    """Any `@` may be the one that ends the login, and there may be no login."""
    splits = []
    for start in [0, *(sign.end() for sign in re.finditer("@", after_scheme))]:
        login = after_scheme[:start].removesuffix("@")
        host_and_rest = _HOST_AND_REST.fullmatch(after_scheme, start)
        if host_and_rest and _LOGIN.fullmatch(login):
            splits.append(_Split(login=login, host=host_and_rest[1], rest=host_and_rest[2]))
    if not splits:
        raise UserError("A stream's URL names no host. Write it as text, such as rtsp://USER:PASSWORD@HOST:PORT/PATH.")
    return splits


def _tag(hidden: str) -> str:
    """Tells two channels apart. The hash is slow and short, so that it is of little use in guessing a password."""
    digest = hashlib.scrypt(hidden.encode(errors="backslashreplace"), salt=b"detector", n=2**14, r=8, p=1, dklen=3)
    return f"~{digest.hex()}"
