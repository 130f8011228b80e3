"""Find the sources that `--data` names, and what each of their splits is in the whole."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from detector.config.class_mapping import followed_by
from detector.config.data_source import Data, DataSource
from detector.config.settings import DEMOS
from detector.data.demo import demo_folder
from detector.data.formats.archives import is_zip, unpacked
from detector.data.formats.backgrounds import open_backgrounds
from detector.data.formats.readers import NoLabelsError, find_splits
from detector.data.formats.source_lists import Entry, read_source_list
from detector.data.formats.sources import Layout
from detector.data.formats.split_names import UNSPLIT, folder_split, in_order
from detector.data.records import Problem
from detector.errors import UserError
from detector.runtime.files import existing


@dataclass(frozen=True)
class FoundSource:
    given: Path  # for a zip, not the folder that is read
    path: Path
    layout: Layout
    splits: dict[str, str]  # for each split of the whole, the name in `layout` of this source's part
    rename: dict[str, str]  # from the data YAMLs that describe it or list it
    needs_hold_out: bool = False


@dataclass(frozen=True)
class Found:
    """Finding takes a while in a large set, so this is passed on in place of the data."""

    data: DataSource
    sources: list[FoundSource]
    class_order: list[str] = field(default_factory=list)  # the `names` of a YAML that lists the sources
    problems: list[Problem] = field(default_factory=list)  # of such a YAML

    def __str__(self) -> str:
        return str(self.data)

    @property
    def has_several(self) -> bool:
        return len(self.sources) > 1

    @property
    def split_names(self) -> list[str]:
        return in_order({name for source in self.sources for name in source.splits})

    @property
    def source_names(self) -> list[str]:
        """Their paths, from the folder that has them all."""
        paths = [os.path.abspath(source.given) for source in self.sources]
        try:
            common = os.path.commonpath(map(os.path.dirname, paths))
        except ValueError:  # they lie on several drives
            return paths
        return [Path(path).relative_to(common).as_posix() for path in paths]

    @property
    def unsplit(self) -> list[int]:
        """The positions of the sources that validation images are held out of."""
        return [number for number, source in enumerate(self.sources) if source.needs_hold_out]

    def for_scoring(self) -> Self:
        """With the one split `val`. It has the whole of each source that has no such split of its own."""
        sources = []
        for source in self.sources:
            own_name = source.splits.get("train" if source.needs_hold_out else "val")
            sources.append(replace(source, splits={"val": own_name} if own_name else {}))
        return replace(self, sources=sources)

    def without_unsplit(self) -> Self:
        sources = [replace(source, splits={}) if source.needs_hold_out else source for source in self.sources]
        return replace(self, sources=sources)


def find_sources(data: Data | Found) -> Found:
    if isinstance(data, Found):
        return data
    data = data if isinstance(data, DataSource) else DataSource(data)
    search = _Search(allows_backgrounds=len(data.locations) > 1)
    for location in data.locations:
        path = demo_folder(location) if location in DEMOS else existing(location, "The data set")
        search.add(Entry(path, split=None, layout=None), rename={}, listed_by=())
    sources = list(search.sources.values())
    if len(sources) > 1:
        sources = _as_parts(sources)
    return Found(data=data, sources=sources, class_order=search.class_order, problems=search.problems)


@dataclass
class _Search:
    allows_backgrounds: bool
    sources: dict[Path, FoundSource] = field(default_factory=dict)  # by where each really lies
    class_order: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def add(self, entry: Entry, rename: dict[str, str], listed_by: Sequence[Path]) -> None:
        place = Path(os.path.realpath(entry.path))
        if place in listed_by and not entry.layout:
            raise UserError(f"{entry.path} lists itself as a source. Remove that entry.")
        path = entry.path if entry.layout else existing(entry.path, "The data set")
        path = unpacked(path) if is_zip(path) else path
        listing = None if entry.layout else read_source_list(path)
        if listing:
            self.class_order += listing.names
            self.problems += listing.problems
            for inner in sorted(listing.entries, key=lambda inner: inner.split not in ("train", None)):
                split = inner.split if entry.split in ("train", None) else entry.split
                self.add(inner._replace(split=split), followed_by(listing.rename, rename), [*listed_by, place])
        elif place not in self.sources:
            layout = entry.layout or self._layout_of(path, is_listed=bool(listed_by))
            splits = dict(_splits_under(entry, layout))
            self.sources[place] = FoundSource(entry.path, path, layout, splits, followed_by(layout.rename, rename))

    def _layout_of(self, path: Path, is_listed: bool) -> Layout:
        try:
            return find_splits(path)
        except NoLabelsError:
            if not (self.allows_backgrounds or is_listed):
                raise
        return open_backgrounds(path)


def _splits_under(entry: Entry, layout: Layout) -> Iterator[tuple[str, str]]:
    """A source with one split takes the name that it is listed under. One with several keeps them under `train`."""
    names = list(layout.sources)
    if entry.split and len(names) == 1:
        yield entry.split, names[0]
    elif entry.split in ("train", None):
        yield from zip(names, names, strict=True)
    elif entry.split in names:
        yield entry.split, entry.split
    else:
        raise UserError(f"{entry.path} is listed under '{entry.split}', but its splits are {', '.join(names)}.")


def _as_parts(sources: list[FoundSource]) -> list[FoundSource]:
    """In `--data train.json val.json`, the second is the first one's validation split, so nothing is held out."""
    named = [replace(source, splits=_named_by_folder(source)) for source in sources]
    has_val_source = any("val" in source.splits and "train" not in source.splits for source in named)
    parts = []
    for source in named:
        if UNSPLIT in source.splits:
            parts.append(replace(source, splits={"train": source.splits[UNSPLIT]}, needs_hold_out=True))
        else:
            lacks_val = "train" in source.splits and "val" not in source.splits
            parts.append(replace(source, needs_hold_out=lacks_val and not has_val_source))
    return parts


def _named_by_folder(source: FoundSource) -> dict[str, str]:
    name = folder_split(source.path.absolute().name) if source.path.is_dir() else None
    if UNSPLIT not in source.splits or name is None:
        return source.splits
    return {"train" if name == "trainval" else name: source.splits[UNSPLIT]}
