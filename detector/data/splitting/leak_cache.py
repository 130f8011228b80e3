"""Keep which scored images leak from a training split, as decoding that split takes far longer than scoring."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from detector import __version__
from detector.data.formats.sources import Source
from detector.data.records import Images
from detector.runtime.files import write_json


def cache_file(train: list[Source], scored: Images) -> Path:
    subject = [__version__, os.getcwd(), train, scored.videos.tolist(), scored.digests.tolist()]
    name = hashlib.sha256(repr(subject).encode() + scored.layouts.tobytes()).hexdigest()
    return user_cache_path("detector") / "leaks" / f"{name}.json"


def read_leaks(file: Path) -> np.ndarray | None:
    with suppress(OSError, ValueError):
        leaks, paths, stamp = json.loads(file.read_bytes())
        if stamp == _stamp(paths):
            return np.array(leaks, bool)
    return None


def write_leaks(file: Path, leaks: np.ndarray, paths: list[str]) -> None:
    """They hold until one of the files and folders that they were found from changes."""
    with suppress(OSError):  # scoring needs no cache
        write_json(file, [leaks.tolist(), paths, _stamp(paths)])


def _stamp(paths: list[str]) -> str:
    states = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)]
    return hashlib.sha256(repr(states).encode()).hexdigest()
