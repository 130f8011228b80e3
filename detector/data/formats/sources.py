"""What a format's reader provides: a `Layout` of splits, each with a `Source` that gives its `Labels`."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.records import Findings, Images, Problem, Split
from detector.errors import UserError, some
from detector.ops.categories import Category

WHOLE = "data set"  # stands for the split in problems that belong to none


class AbsentSplitError(UserError):
    """A split whose images or labels are not there. It stops only the commands that need that split."""


@dataclass(frozen=True)
class Labels:
    """A split as its files state it, before it is checked against its images."""

    split: Split  # its boxes are the files' own four numbers, and its labels are positions in its `categories`
    box_format: str | None  # None: COCO's, unless the numbers say otherwise
    has_images: bool  # whether its images are to be opened
    viewer_frame: bool = False  # whether the boxes are known to lie on the image as a viewer shows it
    has_areas: bool = False
    degrees: np.ndarray | None = None  # by which each box is turned about its centre
    listed: Sequence[str] = ()  # image files whose neighbours are reported, if no split lists those


class Source(ABC):
    """One split, found but not yet read."""

    @abstractmethod
    def read(self, findings: Findings, labels_only: bool) -> Labels: ...

    @abstractmethod
    def label_files(self) -> list[Path]: ...

    @abstractmethod
    def is_absent(self) -> bool:
        """Whether none of its images, or none of their labels, is to be found. This must be quick."""

    def locate(self, images: Images) -> Images:
        """With their full paths, for images that were read with `labels_only`."""
        return images


@dataclass(frozen=True)
class AbsentSource(Source):
    reason: str

    def read(self, findings: Findings, labels_only: bool) -> Labels:
        raise AbsentSplitError(self.reason)

    def label_files(self) -> list[Path]:
        return []

    def is_absent(self) -> bool:
        return True


class Item(NamedTuple):
    image: Path
    labels: Path | None


@dataclass(frozen=True)
class ItemSource(Source):
    """A split whose images have already been matched to their label files."""

    origin: Path
    items: list[Item]
    categories: list[Category]

    def label_files(self) -> list[Path]:
        return list(dict.fromkeys(item.labels for item in self.items if item.labels))

    def is_absent(self) -> bool:
        return not any(item.labels for item in self.items) or not self._finds_images()

    def has_images(self, labels_only: bool) -> bool:
        """These formats need not state a size, so even the labels alone use the images' headers, if there are any."""
        return not labels_only or self._finds_images()

    def _finds_images(self) -> bool:
        return any(os.path.exists(item.image) for item in self.items)


@dataclass
class Layout:
    """A data set's splits, and the problems that finding them showed."""

    sources: dict[str, Source] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    described_by: list[Path] = field(default_factory=list)  # a data YAML, say, whether it is followed or is stale
    other_formats: list[Path] = field(default_factory=list)  # label files in a format other than the sources'
    rename: dict[str, str] = field(default_factory=dict)  # of its classes, as its data YAML says
    # By split, the absent images that have labels but are in no source.
    lost_images: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def findings(self, split: str = WHOLE) -> Findings:
        return Findings(split, self.problems)

    def is_absent(self) -> bool:
        return all(source.is_absent() for source in self.sources.values())

    def label_files(self) -> list[Path]:
        return [file for source in self.sources.values() for file in source.label_files()]

    def report_stale(self, files: Sequence[Path]) -> None:
        message = "files that lead to no labelled image, passed over for the labels that are there"
        self.findings().add("stale_file", message, files)
        self.described_by += files


class Folder(NamedTuple):
    """A folder that has been searched for one label file an image."""

    root: Path
    files: list[Path]  # all that lie under it
    label_files: list[Path]  # those in the format that is read


@dataclass(frozen=True)
class SetReader:
    """A format in which a few files describe the whole data set."""

    recognises: Callable[[Path], bool]
    open: Callable[[Path, list[Path]], Layout]  # takes the folder or file that the user gave, and the format's files
    suffixes: tuple[str, ...] = ()  # a file that the user names is taken to be in this format, whatever is in it
    usual_names: tuple[tuple[str, ...], ...] = ()  # the patterns that each tool's files match, in a folder
    other_names: tuple[tuple[str, ...], ...] = ()  # tried after every reader's usual names


@dataclass(frozen=True)
class ImageReader:
    """A format with one label file an image."""

    name: str
    recognises: Callable[[Path], bool]
    open: Callable[[Folder], Layout]
    # For images with labels in this format that lie in a split of any format. It takes them, and that split.
    open_items: Callable[[list[Item], ItemSource], ItemSource]


def unclear_splits(folder: Path, files: Sequence[Path]) -> str:
    names = [file.relative_to(folder) for file in files]
    return (
        f"{folder} has {some(names, 6)}, and their names do not tell which split each is. Pass one of them as "
        "--data, or name the splits in a data YAML: `train: {annotations: FILE, images: FOLDER}`, and the same for "
        "`val`."
    )
