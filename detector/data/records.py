"""A data set in memory. Flat arrays throughout, so that loader processes share them without copying."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from detector.config.card import PixelRange
from detector.config.class_mapping import ClassMapping
from detector.config.data_source import DataSource
from detector.data.splitting.appearance import HASHES
from detector.errors import some
from detector.media.images import read_picture
from detector.ops.boxes import xywh_to_xyxy
from detector.ops.categories import Category, Id
from detector.ops.ranks import ranks

LAYOUT_BOXES = 16  # of each image
LAYOUT_SIDE = 255  # what an image's width and height measure in its layout


@dataclass(frozen=True)
class Problem:
    """Something that was counted and worked around."""

    kind: str
    split: str
    count: int
    message: str
    examples: list[str]
    boxes: int = 0  # that are not trained on because of it
    advice: str = ""
    source: str = ""  # its name, where the data has several

    def __str__(self) -> str:
        boxes = f" (boxes: {self.boxes:,})" if self.boxes not in (0, self.count) else ""
        examples = some(self.examples).removesuffix(".")
        where = f"{self.source}, {self.split}" if self.source else self.split
        return f"{where}: {self.message}: {self.count:,}{boxes}, such as {examples}. {self.advice}".rstrip()


@dataclass
class Findings:
    """Collects the problems of one split."""

    split: str
    problems: list[Problem] = field(default_factory=list)

    def add(
        self, kind: str, message: str, places: Sequence[object] | np.ndarray, boxes: int = 0, advice: str = ""
    ) -> None:
        """Nothing is added where there are no `places`."""
        if not len(places):
            return
        examples = list(dict.fromkeys(str(place) for place in places[:50]))[:3]
        problem = Problem(
            kind=kind,
            split=self.split,
            count=len(places),
            message=message,
            examples=examples,
            boxes=boxes,
            advice=advice,
        )
        self.problems.append(problem)


@dataclass(frozen=True)
class Images:
    ids: np.ndarray  # of objects: the data set's own
    files: np.ndarray  # of text: as the annotations name them, then full paths once they are located
    sizes: np.ndarray  # [images, 2]: height, width; 0 where not yet known
    apply_exif: np.ndarray  # whether the EXIF orientation applies
    digests: np.ndarray  # of each file's bytes; 0 where not read
    pixel_digests: np.ndarray  # of its decoded pixels, so the same in every lossless format; 0 where not read
    extents: np.ndarray  # [images, 2]: the darkest and brightest value; NaN for 8 bits, and where not read
    videos: np.ndarray  # of text: each frame's video; empty for a still
    frames: np.ndarray  # its number there
    windows: np.ndarray  # [images, 4]: the xyxy of a tile in its file; 0 for a whole image
    appearances: np.ndarray  # [images, HASHES]: a perceptual hash and a miniature; 0 where not read
    layouts: np.ndarray  # [images, LAYOUT_BOXES, 4] of uint8: the xyxy of its largest boxes, then zeros
    sources: np.ndarray  # positions in the split's `source_names`; 0 where there is one source
    # [images, classes]: the classes that nobody has labelled in each image. It has no columns where there are none.
    unknown: np.ndarray
    pixel_range: PixelRange = None

    @classmethod
    def listed(cls, ids: Sequence[Id], files: Sequence[str], sizes: Sequence[Sequence[int]]) -> Self:
        count = len(ids)
        return cls(
            ids=np.array(ids, object),
            files=texts(files),
            sizes=np.array(sizes, np.int64).reshape(count, 2),
            apply_exif=np.ones(count, bool),
            digests=np.zeros(count, np.uint64),
            pixel_digests=np.zeros(count, np.uint64),
            extents=np.full((count, 2), np.nan),
            videos=texts([""] * count),
            frames=np.zeros(count, np.int64),
            windows=np.zeros((count, 4), np.int64),
            appearances=np.zeros((count, HASHES), np.uint64),
            layouts=np.zeros((count, LAYOUT_BOXES, 4), np.uint8),
            sources=np.zeros(count, np.int64),
            unknown=np.zeros((count, 0), bool),
        )

    @classmethod
    def of_files(cls, files: Sequence[Path], sizes: Sequence[Sequence[int]] | None = None) -> Self:
        """For formats without ids. The stems serve if they all differ, as they do in Ultralytics' results."""
        ids: list[Id] = [int(file.stem) if file.stem.isdecimal() else file.stem for file in files]
        if len(set(ids)) < len(ids):
            ids = list(range(1, len(ids) + 1))
        return cls.listed(ids, [str(file) for file in files], sizes or [(0, 0)] * len(files))

    def take(self, rows: np.ndarray) -> Self:
        columns = {name: column[rows] for name, column in self._columns().items()}
        return replace(self, **columns)

    def joined(self, *others: Self) -> Self:
        class_count = max(part.unknown.shape[1] for part in (self, *others))
        parts = [part._with_unknown_columns(class_count) for part in (self, *others)]
        columns: dict[str, Any] = {}
        for name in self._columns():
            columns[name] = np.concatenate([getattr(part, name) for part in parts])
        return replace(self, **columns)

    def _with_unknown_columns(self, count: int) -> Self:
        return replace(self, unknown=np.pad(self.unknown, [(0, 0), (0, count - self.unknown.shape[1])]))

    @property
    def unknown_classes(self) -> np.ndarray | None:
        """[images, classes] of bool, or None where every class is labelled in every image."""
        return self.unknown if self.unknown.any() else None

    def _columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def read(self, position: int, min_side: int = 0) -> np.ndarray:
        """One image's pixels, the way up that its boxes describe. `min_side` is as in `read_picture`."""
        if self.windows[position].any():
            return self.crop(self.read_file(position), position)
        return self.read_file(position, min_side)

    def read_file(self, position: int, min_side: int = 0) -> np.ndarray:
        return read_picture(self.files[position], self.apply_exif[position], self.pixel_range, min_side).pixels

    def crop(self, pixels: np.ndarray, position: int) -> np.ndarray:
        x0, y0, x1, y1 = self.windows[position]
        return pixels[y0:y1, x0:x1]


@dataclass(frozen=True)
class Objects:
    """Every annotation as it was written, sorted by image. Scores count them all, as pycocotools does."""

    images: np.ndarray  # positions in `Images`
    xywh: np.ndarray  # [objects, 4], in pixels
    labels: np.ndarray  # positions in the list of classes
    areas: np.ndarray
    crowd: np.ndarray
    usable: np.ndarray  # whether it is trained on
    # The crowd regions that are one object, and so excuse only a detection that matches them. By default, none is.
    distractor: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def __post_init__(self) -> None:
        if not len(self.distractor):
            object.__setattr__(self, "distractor", np.zeros(len(self.crowd), bool))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Their `images` must already be positions in one `Images`."""
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def of(self, image: int) -> Self:
        start, stop = np.searchsorted(self.images, [image, image + 1])
        return self.take(slice(start, stop))


@dataclass(frozen=True)
class Split:
    name: str
    source: Path | str  # for messages
    images: Images
    objects: Objects
    categories: list[Category]  # this file's own; several ids may share a name
    source_names: Sequence[str] = ()  # where the data has several sources
    mapping: ClassMapping = field(default_factory=ClassMapping)  # that its classes were read with
    dropped_categories: Sequence[Category] = ()  # of this file's own, those that the mapping leaves out

    def __len__(self) -> int:
        return len(self.images.files)

    def subset(self, keep: np.ndarray, name: str | None = None) -> Self:
        """The images where `keep` is true, with their objects."""
        objects = self.objects.take(keep[self.objects.images])
        new_positions = np.cumsum(keep) - 1
        objects = replace(objects, images=new_positions[objects.images])
        return replace(self, name=name or self.name, images=self.images.take(keep), objects=objects)

    def joined(self, *others: Self) -> Self:
        """With the others' images after its own. All must number their classes and their sources alike."""
        objects = []
        start = 0
        for part in (self, *others):
            objects.append(replace(part.objects, images=part.objects.images + start))
            start += len(part)
        images = self.images.joined(*(other.images for other in others))
        return replace(self, images=images, objects=Objects.concatenate(objects))

    def source_masks(self) -> dict[str, np.ndarray]:
        """By name, which images each source has here. It is empty for data of one source."""
        masks = {name: self.images.sources == number for number, name in enumerate(self.source_names)}
        return {name: mask for name, mask in masks.items() if mask.any()}

    def divided(self, is_scored: np.ndarray) -> dict[str, "Split"]:
        return {"train": self.subset(~is_scored, "train"), "val": self.subset(is_scored, "val")}

    def with_layouts(self) -> Self:
        """With each image's largest boxes noted beside its miniature, as the evidence that confirms a copy."""
        objects = self.objects.take(self.objects.usable & self.images.sizes[self.objects.images].all(axis=1))
        places = ranks(objects.images, objects.xywh[:, 2:].prod(axis=1))
        fractions = xywh_to_xyxy(objects.xywh) / np.tile(self.images.sizes[objects.images, ::-1], 2)
        corners = (LAYOUT_SIDE * fractions.clip(0, 1)).round()
        is_kept = places < LAYOUT_BOXES
        layouts = np.zeros_like(self.images.layouts)
        layouts[objects.images[is_kept], places[is_kept]] = corners[is_kept]
        return replace(self, images=replace(self.images, layouts=layouts))

    def with_pixel_range(self, pixel_range: PixelRange) -> Self:
        """A model must be shown images under its own rule, whatever this data would choose."""
        return replace(self, images=replace(self.images, pixel_range=pixel_range))


@dataclass(frozen=True)
class Dataset:
    source: Path | DataSource  # the latter for several sources
    classes: list[Category]
    splits: dict[str, Split]
    problems: list[Problem]
    annotation_files: Sequence[Path] = ()  # that its splits were read from
    unsplit_sources: Sequence[int] = ()  # of several, those that validation images are to be held out of

    @property
    def mapping(self) -> ClassMapping:
        """What its classes were read with. Weights store this."""
        return next(iter(self.splits.values())).mapping

    @property
    def pixel_range(self) -> PixelRange:
        """How all its images of more than 8 bits are read. Weights store this."""
        return next(iter(self.splits.values())).images.pixel_range

    def with_pixel_range(self, pixel_range: PixelRange) -> Self:
        return replace(self, splits={name: split.with_pixel_range(pixel_range) for name, split in self.splits.items()})

    def with_train(self, split: Split) -> Self:
        return replace(self, splits=self.splits | {"train": split})

    def fingerprint(self) -> str:
        """Changes with any image, label or class, and not with where the data lies. Stored runs resume by it."""
        digest = hashlib.sha256(repr([tuple(category) for category in self.classes]).encode())
        for split in self.splits.values():
            digest.update(split.images.digests.tobytes())
            digest.update(split.images.apply_exif.tobytes())
            for column in ("images", "xywh", "labels", "areas", "crowd", "usable"):
                digest.update(getattr(split.objects, column).tobytes())
            digest.update(split.images.unknown.tobytes())
        if self.pixel_range is not None:
            digest.update(repr(self.pixel_range).encode())
        return digest.hexdigest()


def texts(values: Sequence[str]) -> np.ndarray:
    return np.array(values, np.dtypes.StringDType())


def id_key(value: object) -> Id | None:
    """One key for 7, 7.0 and "7", which tools mix. None for what cannot be an id."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        plain = value.isascii() and value.isdecimal() and len(value) < 100 and value == str(int(value))
        return int(value) if plain else value
    return None


def id_order(value: Id) -> tuple[bool, Id]:
    """Sorts numbers by value, then text."""
    key = id_key(value)
    return isinstance(key, str), value if key is None else key
