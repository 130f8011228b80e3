"""Fetch Ultralytics' released detection weights by name, as its own client does."""

import logging
import os
import re
import urllib.request
import zipfile
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

from platformdirs import user_cache_path

from detector.errors import UserError
from detector.runtime.console import progress_bar
from detector.runtime.files import replacing

log = logging.getLogger(__name__)

RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_NAMES = re.compile(r"yolo(26|11|v8)[nsmlx]\.pt")


def locate_weights(given: str | Path) -> Path:
    """The file as given if it exists. Otherwise, for a released name, the cached download."""
    path = Path(given).expanduser()
    if os.path.lexists(path) or not _NAMES.fullmatch(str(given)):
        return path
    cached = user_cache_path("detector") / "ultralytics" / path.name
    if not cached.exists():
        _download(f"{os.environ.get('DETECTOR_WEIGHTS_URL', RELEASE).rstrip('/')}/{path.name}", cached)
    return cached


def _download(url: str, target: Path) -> None:
    log.info(f"Downloading {url} to {target}. Its licence is AGPL-3.0, which Ultralytics applies to fine-tunes too.")
    with replacing(target) as partial, partial.open("wb") as file:
        for chunk in _chunks(url):
            file.write(chunk)
        file.flush()
        if not zipfile.is_zipfile(partial):  # cut off, or a proxy's own page
            raise _failed(url, "what arrived is not a whole checkpoint")


def _chunks(url: str) -> Iterator[bytes]:
    try:
        with (
            urllib.request.urlopen(url, timeout=30) as response,
            progress_bar("Downloading", response.length) as advance,
        ):
            while chunk := response.read(2**18):
                advance(len(chunk))
                yield chunk
    except (OSError, HTTPException) as error:
        raise _failed(url, str(getattr(error, "reason", error))) from None


def _failed(url: str, reason: str) -> UserError:
    return UserError(f"The download failed: {reason}. Get {url} another way, and pass that file as --weights.")
