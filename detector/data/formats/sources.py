"""What finding a data set's splits hands to the readers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from detector.data.records import Findings, Problem
from detector.errors import UserError
from detector.ops.categories import Category

WHOLE = "data set"  # stands for the split in problems that belong to none


class AbsentSplitError(UserError):
    """A split whose images or labels are not there. It stops only the commands that need that split."""


class Shape(NamedTuple):
    name: str
    xyxy: tuple[float, ...]  # in pixels
    ignored: bool = False  # treated as a crowd region


class Annotation(NamedTuple):
    """One image's label file, in a format that names its classes."""

    image: str  # the file that it says it is for
    size: tuple[int, int]  # height, width; 0 where not stated
    shapes: list[Shape]
    left_out: list[str]  # the kind of problem, for each object that gives no box
    frame: tuple[str, int] = "", 0  # its video, and its number there

    @property
    def objects(self) -> int:
        return len(self.shapes) + len(self.left_out)


class Item(NamedTuple):
    image: Path
    labels: Path | None


@dataclass(frozen=True)
class CocoSource:
    annotations: Path
    images: Path | None = None  # None: look in the usual places
    box_format: str | None = None  # None: COCO's, unless the numbers say otherwise


@dataclass(frozen=True)
class YoloSource:
    origin: Path
    items: list[Item]
    categories: list[Category]
    kpt_shape: tuple[int, int] | None = None  # None: not stated


@dataclass(frozen=True)
class ShapeSource:
    """Pascal VOC or labelme. Their files are parsed early, as they name the images and the classes."""

    origin: Path
    items: list[Item]
    categories: list[Category]
    annotations: dict[Path, Annotation]
    viewer_frame: bool  # whether boxes lie on the image as a viewer shows it


@dataclass(frozen=True)
class AbsentSource:
    reason: str


Source = CocoSource | YoloSource | ShapeSource | AbsentSource


@dataclass
class Layout:
    sources: dict[str, Source] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def findings(self, split: str = WHOLE) -> Findings:
        return Findings(split, self.problems)
