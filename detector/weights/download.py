"""Fetch a family's released weights by name, once, into the user's cache folder."""

import logging
import os
import time
import urllib.request
import zipfile
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from ssl import SSLEOFError, SSLError
from typing import BinaryIO
from urllib.error import HTTPError, URLError

from platformdirs import user_cache_path

from detector.errors import UserError
from detector.runtime.certificates import tls_context
from detector.runtime.console import progress_bar
from detector.runtime.files import file_digest, remove_abandoned, replacing
from detector.runtime.offline import is_offline
from detector.weights.families import family_releasing
from detector.weights.families.family import Family

log = logging.getLogger(__name__)

TIMEOUT = 10  # seconds of silence, so that a firewall that drops packets holds no run up for long
PAUSES = 0.5, 1, 2  # seconds before each further attempt


class DownloadError(UserError):
    """A released file is not in the cache, and cannot be put there."""

    def __init__(self, reason: str, url: str, target: Path) -> None:
        self.problem = f"{target.name} was not downloaded: {reason}."
        self.advice = f"Get {url} another way, and save it as {target}."
        super().__init__(f"{self.problem} {self.advice}")

    def __reduce__(self) -> tuple[type[UserError], tuple[str]]:
        """It reaches other processes as its message."""
        return UserError, (str(self),)


class _Unusable(Exception):
    """Why a download came to nothing."""


class _Interrupted(_Unusable):
    """Another attempt may succeed."""


def locate_weights(given: str | Path) -> Path:
    """The file as given if it exists. Otherwise, for a released name, the one in the cache, which is never checked."""
    path = Path(given).expanduser()
    family = family_releasing(given)
    if os.path.lexists(path) or family is None:
        return path
    cached = user_cache_path("detector") / family.cache_folder / path.name
    if not os.path.exists(cached):
        _download(family, cached)
    return cached


def _download(family: Family, target: Path) -> None:
    folder_url = os.environ.get("DETECTOR_WEIGHTS_URL") or family.url
    url = f"{folder_url.rstrip('/')}/{target.name}"
    if is_offline():
        raise DownloadError("DETECTOR_OFFLINE is set", url, target)
    try:
        with replacing(target) as partial:
            remove_abandoned(target.parent)
            with partial.open("wb") as file:
                log.info(f"Downloading {url} to {target}. Its licence is {family.licence}.")
                _fetch(url, file)
            _check(partial, family.files[target.name].sha256)
    except _Unusable as error:
        raise DownloadError(str(error), url, target) from None
    except OSError as error:
        raise DownloadError(f"the cache folder cannot be written ({error.strerror})", url, target) from None


def _fetch(url: str, file: BinaryIO) -> None:
    for pause in PAUSES:
        try:
            return _fetch_once(url, file)
        except _Interrupted as error:
            log.info(f"The download failed: {error}. Trying again.")
            time.sleep(pause)
    return _fetch_once(url, file)


def _fetch_once(url: str, file: BinaryIO) -> None:
    file.seek(0)
    file.truncate()
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT, context=tls_context()) as response:
            size = int(response.headers.get("Content-Length", 0))
            with progress_bar("Downloading", size or None) as advance:
                while chunk := response.read(2**18):
                    advance(file.write(chunk))
    except (OSError, HTTPException, ValueError) as error:
        failure = _Interrupted if _is_temporary(error) else _Unusable
        raise failure(error.reason if isinstance(error, URLError) else error) from None
    if file.tell() < size:
        raise _Interrupted(f"it was cut off after {file.tell():,} of {size:,} bytes")


def _is_temporary(error: Exception) -> bool:
    """Whether to try again. A machine with no network, or behind a firewall, should not wait for that."""
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    if isinstance(error, URLError):  # while connecting
        return isinstance(error.reason, ConnectionResetError | ConnectionAbortedError | BrokenPipeError | SSLEOFError)
    return isinstance(error, ConnectionError | TimeoutError | SSLError | HTTPException)


def _check(file: Path, sha256: str | None) -> None:
    if sha256 and file_digest(file) != sha256:
        raise _Unusable("what arrived does not have the release's SHA-256 hash")
    if not sha256 and not zipfile.is_zipfile(file):  # such as a proxy's own page
        raise _Unusable("what arrived is not a whole checkpoint")
