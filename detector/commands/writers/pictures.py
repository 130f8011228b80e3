"""Write annotated images and video, never over a source, a user's own file or each other."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from detector.errors import UserError
from detector.media.frames import Frame, Source
from detector.media.ledger import Ledger
from detector.media.sources import is_video
from detector.runtime.files import replacing
from detector.viz.drawing import encode_image


class OutputFolder:
    """Gives each source its own name, with a number added where two would meet."""

    def __init__(self, path: Path, sources: Sequence[Source]) -> None:
        self.path, self.ledger = path, Ledger(path)
        self._inputs = {source.resolve() for source in sources if isinstance(source, Path)}
        self._taken: set[str] = set()
        self._names: dict[tuple[Source, int], Path] = {}
        for source in sources:
            live = f"camera{source}" if isinstance(source, int) else "stream"
            stem, suffix = (source.stem, source.suffix) if isinstance(source, Path) else (live, "")
            if is_video(source):
                suffix = ".mp4"
            elif suffix.lower() not in (".jpg", ".jpeg", ".png"):
                suffix = ".png"
            self._names[source, 0] = self._unused(stem, suffix)

    def _unused(self, stem: str, suffix: str) -> Path:
        name, number = stem, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem}-{number}"
        self._taken.add(name.casefold())
        return Path(f"{name}{suffix}")

    def name_of(self, frame: Frame) -> str:
        key = frame.source, frame.page or 0
        if key not in self._names:
            first = self._names[frame.source, 0]
            self._names[key] = self._unused(f"{first.stem}.page{frame.page}", first.suffix)
        return self._names[key].name

    def name_of_frame(self, frame: Frame) -> str:
        """For a frame of a video that is saved as a picture."""
        return self._unused(f"{self._names[frame.source, 0].stem}_{frame.number:06}", ".jpg").name

    def check_names(self) -> None:
        """Refuse before any work is done."""
        for name in self._names.values():
            self.check(name.name)

    def check(self, name: str) -> None:
        path = self.path / name
        if path.resolve() in self._inputs:
            raise UserError(f"--out {self.path} would overwrite the source {path}. Choose another folder.")
        if os.path.lexists(path) and not self.ledger.holds(name):
            raise UserError(
                f"--out {self.path} would overwrite {path}, which predict did not write. Choose another folder, or "
                "move that file."
            )

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        self.check(name)
        with replacing(self.path / name) as partial:
            yield partial
            self.ledger.record(name, partial.stat().st_size)

    def write(self, name: str, content: bytes) -> None:
        with self.replacing(name) as partial:
            partial.write_bytes(content)


class Pictures(ExitStack):
    """Holds at most one video open. It is kept when this closes normally, and dropped after an error."""

    def __init__(self, folder: OutputFolder) -> None:
        super().__init__()
        self.folder = folder
        self._add_to_video: Callable[[Frame, np.ndarray], None]

    def add(self, frame: Frame, picture: np.ndarray) -> None:
        name = self.folder.name_of(frame)
        if not frame.number:
            self.close()
        if frame.number is None:
            self.folder.write(name, encode_image(picture, Path(name).suffix))
            return
        if frame.number == 0:
            from detector.media.video_writer import writing_video

            partial = self.enter_context(self.folder.replacing(name))
            self._add_to_video = self.enter_context(writing_video(partial, frame, picture.shape[:2]))
        self._add_to_video(frame, picture)
