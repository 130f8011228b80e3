"""Keep which scored images leak from a training split, as decoding that split takes far longer than scoring."""

import hashlib
import json
import os
from contextlib import suppress

import numpy as np
from platformdirs import user_cache_path

from detector import __version__
from detector.data.formats.sources import Source
from detector.data.records import Images
from detector.runtime.files import write_json


class LeakCache:
    """It holds until a scored image or its boxes change, or any file of the training split."""

    def __init__(self, train: Source, scored: Images) -> None:
        self._train = train
        subject = [__version__, os.getcwd(), train, scored.videos.tolist(), scored.digests.tolist()]
        name = hashlib.sha256(repr(subject).encode() + scored.layouts.tobytes()).hexdigest()
        self._file = user_cache_path("detector") / "leaks" / f"{name}.json"

    def read(self) -> np.ndarray | None:
        with suppress(OSError, ValueError):
            leaks, images, stamp = json.loads(self._file.read_bytes())
            if stamp == self._stamp(images):
                return np.array(leaks, bool)
        return None

    def write(self, leaks: np.ndarray, images: list[str]) -> None:
        """`images` are the training split's files."""
        with suppress(OSError):  # scoring needs no cache
            write_json(self._file, [leaks.tolist(), images, self._stamp(images)])

    def _stamp(self, images: list[str]) -> str:
        digest = hashlib.sha256()
        for file in [*self._train.label_files(), *images, *sorted(set(map(os.path.dirname, images)))]:
            with suppress(FileNotFoundError):
                status = os.stat(file)
                digest.update(repr((str(file), status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()
