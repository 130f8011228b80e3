"""`predictions.jsonl`, which has a line for each image and frame of every run into its folder."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from detector.inference.results import Prediction
from detector.media.frames import Source

PREDICTIONS = "predictions.jsonl"


class JsonLines:
    """A file that is predicted again has its lines replaced where they stand. A live source only ever adds lines."""

    def __init__(self, folder: Path, sources: Sequence[Source], scratch: BinaryIO) -> None:
        self._path = folder / PREDICTIONS
        self._scratch = scratch
        self._spans: dict[Source, range] = {}  # the bytes of each source's lines in `scratch`
        by_path = {os.path.abspath(source): source for source in sources if isinstance(source, Path)}
        # Each `file` of earlier runs, in order, and as this run spells it if it has it too.
        self._earlier = {file: by_path.get(os.path.abspath(file), Path(file)) for file, _ in self._earlier_lines()}

    @property
    def earlier_sources(self) -> list[Path]:
        return list(self._earlier.values())

    def add(self, source: Source, prediction: Prediction) -> None:
        start = self._spans[source].start if source in self._spans else self._scratch.tell()
        self._scratch.write(f"{prediction.to_json()}\n".encode())
        self._spans[source] = range(start, self._scratch.tell())

    def merge(self, merged: BinaryIO, left_out: Collection[Source]) -> int:
        """Write the earlier lines and this run's, but for those of some sources. Returns how many earlier ones stay."""
        new_sources = [source for source in self._spans if source not in left_out]
        replaced = set(new_sources)
        unwritten = dict.fromkeys(new_sources)
        kept = 0
        for file, line in self._earlier_lines():
            source = self._earlier[file]
            if source not in replaced:
                merged.write(line)
                kept += 1
            elif source in unwritten:
                del unwritten[source]
                self._copy(source, merged)
        for new_source in unwritten:
            self._copy(new_source, merged)
        return kept

    def _copy(self, source: Source, merged: BinaryIO) -> None:
        span = self._spans[source]
        self._scratch.seek(span.start)
        while self._scratch.tell() < span.stop:
            merged.write(self._scratch.readline())

    def _earlier_lines(self) -> Iterator[tuple[str, bytes]]:
        if self._path.exists():
            with self._path.open("rb") as lines:
                for line in lines:
                    yield json.loads(line)["file"], line
