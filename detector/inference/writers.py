"""Write annotated images and video, never over a source or over each other."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from detector.errors import RunError, UserError
from detector.inference.sources import Frame, Source, is_video
from detector.runtime.files import replacing
from detector.viz.drawing import save_image


def output_paths(sources: Sequence[Source], folder: Path) -> dict[Source, Path]:
    """Each source's own name, with a number added where two would meet."""
    paths: dict[Source, Path] = {}
    taken = set()
    inputs = {source.resolve() for source in sources if isinstance(source, Path)}
    for source in sources:
        stem, suffix = (f"camera{source}", "") if isinstance(source, int) else (source.stem, source.suffix)
        suffix = ".mp4" if is_video(source) else suffix if suffix.lower() in (".jpg", ".jpeg", ".png") else ".png"
        name, number = stem, 1
        while name.casefold() in taken:
            number += 1
            name = f"{stem}-{number}"
        taken.add(name.casefold())
        paths[source] = folder / f"{name}{suffix}"
        if paths[source].resolve() in inputs:
            raise UserError(f"--out {folder} would overwrite the source {source}. Choose another folder.")
    return paths


class Pictures(ExitStack):
    """Holds at most one video open. One that is interrupted is closed, and kept as far as it got."""

    def __init__(self, paths: dict[Source, Path]) -> None:
        super().__init__()
        self.paths = paths
        self.video: cv2.VideoWriter | None = None

    def add(self, frame: Frame, picture: np.ndarray) -> None:
        if not frame.number:
            self.close()
        if frame.number is None:
            save_image(self.paths[frame.source], picture)
            return
        if frame.number == 0 or self.video is None:
            partial = self.enter_context(replacing(self.paths[frame.source]))
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self.video = cv2.VideoWriter(str(partial.absolute()), codec, frame.rate, picture.shape[1::-1])
            self.callback(self.video.release)
            if not self.video.isOpened():
                raise RunError(f"OpenCV cannot write the video {self.paths[frame.source]}. Use --draw false.")
        self.video.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
