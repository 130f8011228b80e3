"""Fetch an HLS playlist and its segments for FFmpeg.

FFmpeg applies its TLS options to the first address only. It would fetch the rest, and send them the password, with no
check of their certificates.
"""

import io
import logging
import re
import string
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from ssl import SSLCertVerificationError
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin, urlsplit

import av
from av.container import InputContainer

from detector.media.frames import UnreadableVideoError
from detector.media.urls import Url
from detector.media.video_reader import open_container
from detector.runtime import limits
from detector.runtime.certificates import tls_context

log = logging.getLogger(__name__)

_PORTS = {"http": 80, "https": 443}
_LOGIN = re.compile(r"(https?)://(?:([^/?#]*)@)?(.*)")  # `urlsplit` refuses a password with a bracket
_ENCRYPTED = "crypto+"  # FFmpeg puts this before the address of a segment that has a key
_ADDRESS = re.compile(r'^[^#\s][^\r\n]*|(?<=URI=")[^"]+', re.MULTILINE)
UNTRUSTED = "its certificate is not trusted. For a camera with a self-signed certificate, add --insecure"


class FetchError(Exception):
    """Why a stream could not be fetched, in words that hold no address."""


@contextmanager
def open_playlist(url: Url, timeout: float) -> Iterator[InputContainer]:
    """A part that could not be fetched is an error once the rest has been read."""
    fetcher = _Fetcher(url, timeout)
    options = {"http_persistent": "0", "http_multiple": "0"}  # these need FFmpeg's own connections
    wait = 6 * timeout  # FFmpeg's limit takes in the wait for a new segment, and all of its download
    try:
        with open_container(url.address, format="hls", options=options, io_open=fetcher.open, timeout=wait) as hls:
            fetcher.is_playing = True
            yield hls
    except (av.FFmpegError, UnreadableVideoError):
        if fetcher.failure is None:
            raise
    if fetcher.failure:
        raise FetchError(fetcher.failure)


class _Fetcher:
    """`open` is PyAV's `io_open`. PyAV would print an error that is raised there, so it is kept in `failure`."""

    def __init__(self, url: Url, timeout: float) -> None:
        self.is_playing = False
        self._url = url
        self.failure: str | None = None
        self._timeout = timeout
        self._passwords = request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = request.build_opener(
            request.HTTPSHandler(context=tls_context(verify=not url.insecure)),
            request.HTTPBasicAuthHandler(self._passwords),
            request.HTTPDigestAuthHandler(self._passwords),
            request.HTTPCookieProcessor(),
        )

    def open(self, address: str, _flags: int, options: Mapping[str, str]) -> io.BytesIO:
        try:
            content = self._fetch(address.removeprefix(_ENCRYPTED), options)
            if address.startswith(_ENCRYPTED):
                content = _decrypt(content, options["key"], options["iv"])
        except (FetchError, OSError, HTTPException, ValueError, av.FFmpegError) as error:
            self.failure = _explain(error)
            if self.is_playing:  # FFmpeg goes on with the next segment, as players do
                log.warning(f"A part of {self._url} is left out: {self.failure}.")
            return io.BytesIO()
        return io.BytesIO(content)

    def _fetch(self, address: str, options: Mapping[str, str]) -> bytes:
        headers = {}
        if "end_offset" in options:
            headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
        asked = request.Request(self._without_login(address), headers=headers)
        with self._opener.open(asked, timeout=self._timeout) as response:
            content = response.read(limits.SEGMENT_BYTES)
            if response.length or response.read(1):
                raise FetchError("a segment is cut off, or too large")
        if not content.startswith(b"#EXTM3U"):
            return content
        # FFmpeg does not learn of a redirect, so it could not resolve a relative address itself.
        return _ADDRESS.sub(lambda match: urljoin(response.url, match[0]), content.decode()).encode()

    def _without_login(self, address: str) -> str:
        """The login is kept for that host and port alone."""
        address_parts = _LOGIN.fullmatch(address)
        if not address_parts:
            raise FetchError("its playlist names an address that is not http or https")
        scheme, login, rest = address_parts.groups()
        plain = quote(f"{scheme}://{rest}", safe=string.punctuation)
        if login:
            parts = urlsplit(plain)
            user, _, password = login.partition(":")
            host_and_port = parts.netloc if parts.port else f"{parts.netloc}:{_PORTS[scheme]}"
            self._passwords.add_password(None, host_and_port, unquote(user), unquote(password))
        return plain


def _explain(error: Exception) -> str:
    """Other messages may quote an address."""
    if isinstance(error, HTTPError):
        return f"the server answered {error.code} for its playlist or a segment"
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, SSLCertVerificationError):
        return UNTRUSTED
    if isinstance(cause, FetchError):
        return str(cause)
    return getattr(cause, "strerror", None) or f"its playlist or a segment was not fetched ({type(cause).__name__})"


def _decrypt(content: bytes, key: str, iv: str) -> bytes:
    """With FFmpeg's AES-128, which reads only from an address."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "segment")
        file.write_bytes(content)
        with open_container(f"crypto+file:{file}", format="data", options={"key": key, "iv": iv}) as container:
            return b"".join(bytes(packet) for packet in container.demux())
