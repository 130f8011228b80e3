"""Expand `--source` into files, cameras and streams, and count each file that is passed over, with the reason."""

import functools
import glob
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from detector.errors import UserError, some
from detector.media.frames import Source
from detector.media.images import SUFFIXES
from detector.media.sources import VIDEO_SUFFIXES
from detector.media.urls import as_url
from detector.runtime.files import LOCK, existing
from detector.runtime.outputs import MANIFEST, Manifest

log = logging.getLogger(__name__)

_MEDIA_SUFFIXES = SUFFIXES | VIDEO_SUFFIXES
_EARLIER_OUTPUT = "earlier output of detector"


def find_sources(names: Sequence[str], out: Path | None = None, insecure: bool = False) -> tuple[list[Source], int]:
    """The sources, and how many files were passed over. A file that is named by itself is always read."""
    sources: list[Source] = []
    passed_over: dict[Path, str] = {}
    for name in map(os.path.expanduser, names):
        if os.path.isfile(name):
            sources.append(Path(name))
        elif not os.path.isdir(name) and (url := as_url(name, insecure)):
            sources.append(url)
        elif name.isdecimal() and not os.path.exists(name):
            sources.append(int(name))
        elif os.path.isdir(name) or _is_pattern(name):
            search = _Search(name, out)
            if not search.files:
                reasons = " ".join(_describe(search.passed_over)) or "Check the path."
                raise UserError(f"--source {name} has no images or videos to read. {reasons}")
            sources += search.files
            passed_over |= search.passed_over
        else:
            existing(name, "The source")
            raise UserError(f"--source {name} is not a file or a folder. For a camera, give its number.")
    distinct = dict.fromkeys(sources)
    passed_over = {path: reason for path, reason in passed_over.items() if path not in distinct}
    for line in _describe(passed_over):
        log.warning(line)
    return list(distinct), len(passed_over)


def _is_pattern(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def _describe(passed_over: dict[Path, str]) -> list[str]:
    by_reason = defaultdict(list)
    for path, reason in passed_over.items():
        by_reason[reason].append(path)
    return [f"Passed over {len(paths):,} ({reason}): {some(paths)}." for reason, paths in by_reason.items()]


class _Search:
    """The files under one folder, or that match one pattern."""

    def __init__(self, name: str, out: Path | None) -> None:
        self.files: list[Path] = []
        self.passed_over: dict[Path, str] = {}
        self._manifest = functools.cache(Manifest)
        if os.path.isdir(name):
            root = Path(name)
            candidates = list(self._walk(name))
        else:
            root = Path(*takewhile(lambda part: not _is_pattern(part), Path(name).parts))
            candidates = glob.glob(name, recursive=True)
            if "**" in name:  # it matches the folders on its way too
                candidates = [candidate for candidate in candidates if not os.path.isdir(candidate)]
        # Where the whole source lies in --out, it is the sources that the user means, not the results.
        self._out = out.resolve() if out and not root.resolve().is_relative_to(out.resolve()) else None

        for path in map(Path, sorted(candidates)):
            if path.name in (LOCK, MANIFEST):
                continue
            if reason := self._reason_to_pass(path):
                self.passed_over[path] = reason
            else:
                self.files.append(path)
        if not self.files:  # a folder of nothing but results was named on purpose
            outputs = [path for path, reason in self.passed_over.items() if reason == _EARLIER_OUTPUT]
            self.files = [path for path in outputs if path.parent == root and path.suffix.lower() in _MEDIA_SUFFIXES]

    def _walk(self, top: str) -> Iterator[str]:
        def unreadable(error: OSError) -> None:
            self.passed_over[Path(error.filename)] = "folders that cannot be opened"

        for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
            above = {path.resolve() for path in (Path(folder), *Path(folder).parents)}
            for name in list(subfolders):
                path = Path(folder, name)
                if name.startswith(".") or path.resolve() in above:
                    self.passed_over[path] = "hidden" if name.startswith(".") else "links back to a folder above"
                    subfolders.remove(name)
            yield from (os.path.join(folder, name) for name in names)

    def _reason_to_pass(self, path: Path) -> str | None:
        if path.is_dir():
            return "folders that a pattern matches; name one to read it"
        if path.name.startswith("."):
            return "hidden"
        if self._is_output(path):
            return _EARLIER_OUTPUT
        if self._out and path.resolve().is_relative_to(self._out):
            return "inside --out"
        if path.suffix.lower() not in _MEDIA_SUFFIXES:
            return "not named as an image or a video"
        if path.exists() and not path.is_file():  # reading a pipe would wait for ever
            return "pipes or devices"
        return None

    def _is_output(self, path: Path) -> bool:
        """A YOLO data set has its files one folder below its manifest."""
        folder = path.parent
        in_subfolder = self._manifest(folder.parent).kinds_of(f"{folder.name}/{path.name}")
        return bool(in_subfolder or self._manifest(folder).kinds_of(path.name))
