"""Write annotated images and video, each source under a name of its own."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np

from detector.commands.writers.staging import Staging
from detector.errors import UserError
from detector.media.frames import Frame, Source
from detector.media.sources import is_video
from detector.runtime.outputs import OutputFolder
from detector.viz.drawing import encode_image


def stem_of(source: Source) -> str:
    if isinstance(source, Path):
        return source.stem
    return f"camera{source}" if isinstance(source, int) else "stream"


def numbered(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}-{number}"


def image_suffix(source: Source) -> str:
    """Every tool shows a JPEG or a PNG, so anything else becomes a PNG."""
    if isinstance(source, Path) and source.suffix.lower() in (".jpg", ".jpeg", ".png"):
        return source.suffix
    return ".png"


class Names:
    """Gives each source its own name, with a number added where two would meet."""

    def __init__(self, folder: OutputFolder, sources: Sequence[Source], earlier_sources: Sequence[Path]) -> None:
        """Earlier sources are named first and in their order, which gives them the names that they had."""
        self._folder = folder
        self._sources = sources
        self._taken: set[str] = set()
        self._stems: dict[tuple[Source, int], str] = {}  # by source and page
        for source in dict.fromkeys([*earlier_sources, *sources]):
            self._stems[source, 0] = self._take(stem_of(source), is_live=not isinstance(source, Path))

    def _take(self, stem: str, is_live: bool = False) -> str:
        candidates: Iterator[str] = (numbered(stem, number) for number in count(1))
        if is_live:  # a recording cannot be made again, so it is never replaced
            candidates = (name for name in candidates if not os.path.lexists(self._folder.path / f"{name}.mp4"))
        free = next(name for name in candidates if name.casefold() not in self._taken)
        self._taken.add(free.casefold())
        return free

    def stem(self, frame: Frame) -> str:
        key = frame.source, frame.page or 0
        if key not in self._stems:
            self._stems[key] = self._take(f"{self._stems[frame.source, 0]}.page{frame.page}")
        return self._stems[key]

    def of(self, frame: Frame) -> str:
        suffix = ".mp4" if is_video(frame.source) else image_suffix(frame.source)
        return self.stem(frame) + suffix

    def check(self) -> None:
        """Refuse to replace a source or a user's file, before any work is done."""
        inputs = {source.resolve() for source in self._sources if isinstance(source, Path)}
        for source in self._sources:
            name = self.of(Frame(source))
            path = self._folder.path / name
            if path.resolve() in inputs:
                raise UserError(f"--out {self._folder.path} would overwrite the source {path}. Choose another folder.")
            self._folder.check(name)


class Pictures(ExitStack):
    """Holds at most one video open."""

    def __init__(self, staging: Staging, names: Names) -> None:
        super().__init__()
        names.check()
        self._staging = staging
        self._names = names
        self._source: Source | None = None
        self._add_to_video: Callable[[Frame, np.ndarray], None]

    def add(self, frame: Frame, picture: np.ndarray) -> None:
        """This uses the picture up."""
        is_new_source = frame.source != self._source
        self._source = frame.source
        if is_new_source:
            self.close()
        if frame.number is None:
            name = self._names.of(frame)
            self._staging.write(name, encode_image(picture, Path(name).suffix, in_place=True), frame.source)
            return
        if is_new_source:
            from detector.media.video_writer import writing_video

            partial = self.enter_context(self._staging.writing(self._names.of(frame), frame.source))
            self._add_to_video = self.enter_context(writing_video(partial, frame, picture.shape[:2]))
        self._add_to_video(frame, picture)
