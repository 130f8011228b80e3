"""Formats whose label files name their classes and give corners in pixels: Pascal VOC, labelme and MOT."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.formats.attributes import IGNORED_ARE
from detector.data.formats.folders import split_folder
from detector.data.formats.sources import Folder, ImageReader, Item, ItemSource, Labels, Layout
from detector.data.records import Findings, Images, Objects, Split, texts
from detector.ops.categories import Category

_LEFT_OUT = {
    "not_a_box": "points, lines and other shapes that are no object's box, left out",
    "part_box": "boxes of an object's parts, left out",
    "grouped_shape": "polygons joined to the box of their group",
    "unscored_class": "vehicles, occluders and crowds, which MOTChallenge does not score, left out",
}
_EXCUSED = "not trained on, and no error if missed or found"
_DISTRACTORS = {
    "distractor": f"static people, riders, reflections and MOTChallenge's other distractors, {_EXCUSED}",
    "invisible_box": f"boxes of visibility 0, {_EXCUSED}",
}
_IGNORED = {"difficult_box": f"objects marked difficult or ignored, {IGNORED_ARE}"} | _DISTRACTORS


class Shape(NamedTuple):
    name: str
    xyxy: tuple[float, ...]  # in pixels
    ignored_as: str = ""  # the kind of problem, for an object that is neither trained on nor scored
    degrees: float = 0.0  # by which the box is turned about its centre


@dataclass(frozen=True)
class Annotation:
    """One image's labels."""

    shapes: list[Shape]
    left_out: list[str]  # the kind of problem, for each object that gives no box
    image: str = ""  # the file that it says it is for
    size: tuple[int, int] = (0, 0)  # height, width; 0 where not stated
    video: str = ""
    frame: int = 0

    @property
    def objects(self) -> int:
        return len(self.shapes) + len(self.left_out)


@dataclass(frozen=True)
class ShapeSource(ItemSource):
    """Its files are parsed early, as they name the images and the classes."""

    by_image: Mapping[Path, Annotation]  # of the items that have labels
    viewer_frame: bool = False

    @cached_property
    def annotations(self) -> list[Annotation]:
        """One for each item."""
        return [self.by_image.get(item.image, Annotation(shapes=[], left_out=[])) for item in self.items]

    def read(self, findings: Findings, labels_only: bool) -> Labels:
        self._report_left_out(findings)
        images = self._images()
        shapes = [shape for annotation in self.annotations for shape in annotation.shapes]
        image_rows = np.repeat(np.arange(len(self.items)), [len(annotation.shapes) for annotation in self.annotations])
        for kind, message in _IGNORED.items():
            rows = np.array([shape.ignored_as == kind for shape in shapes], bool)
            findings.add(kind, message, images.files[image_rows[rows]])

        positions = {category.name: position for position, category in enumerate(self.categories)}
        ignored = np.array([bool(shape.ignored_as) for shape in shapes], bool)
        objects = Objects(
            images=image_rows,
            xywh=np.array([shape.xyxy for shape in shapes], np.float64).reshape(-1, 4),
            labels=np.array([positions[shape.name] for shape in shapes], np.int64),
            areas=np.full(len(shapes), np.nan),
            crowd=ignored,
            usable=~ignored,
            distractor=np.array([shape.ignored_as in _DISTRACTORS for shape in shapes], bool),
        )
        split = Split(
            name=findings.split, source=self.origin, images=images, objects=objects, categories=self.categories
        )
        return Labels(
            split=split,
            box_format="xyxy",
            has_images=self.has_images(labels_only),
            viewer_frame=self.viewer_frame,
            degrees=np.array([shape.degrees for shape in shapes], np.float64),
        )

    def _images(self) -> Images:
        files = [item.image for item in self.items]
        return replace(
            Images.of_files(files, [annotation.size for annotation in self.annotations]),
            videos=texts([annotation.video for annotation in self.annotations]),
            frames=np.array([annotation.frame for annotation in self.annotations], np.int64),
        )

    def _report_left_out(self, findings: Findings) -> None:
        for kind, message in _LEFT_OUT.items():
            files = []
            for item, annotation in zip(self.items, self.annotations, strict=True):
                files += [item.labels] * annotation.left_out.count(kind)
            findings.add(kind, message, files, boxes=len(files))


def categories_of(annotations: Iterable[Annotation]) -> list[Category]:
    """Give it all of a data set's annotations, so that a class has the same id in every split."""
    return [Category(number, name) for number, name in enumerate(_class_names(annotations), 1)]


def shape_reader(
    name: str, recognises: Callable[[Path], bool], read: Callable[[Path], Annotation], viewer_frame: bool = False
) -> ImageReader:
    """The reader of a format with one label file an image. `viewer_frame` says that its tool applies EXIF rotations."""
    return ImageReader(
        name=name,
        recognises=recognises,
        open=partial(_open, read=read, viewer_frame=viewer_frame),
        open_items=partial(_open_items, read=read, viewer_frame=viewer_frame),
    )


def _open(folder: Folder, read: Callable[[Path], Annotation], viewer_frame: bool) -> Layout:
    layout = Layout()
    by_file = {file: read(file) for file in folder.label_files}
    categories = categories_of(by_file.values())
    stated_images = {file: annotation.image for file, annotation in by_file.items()}
    splits = split_folder(folder, stated_images, lambda file: by_file[file].objects, layout)

    trained = set(_class_names(by_file[item.labels] for item in splits.get("train", []) if item.labels))
    for name, items in splits.items():
        by_image = {item.image: by_file[item.labels] for item in items if item.labels}
        layout.sources[name] = ShapeSource(
            origin=folder.root, items=items, categories=categories, by_image=by_image, viewer_frame=viewer_frame
        )
        if "train" in splits:
            strangers = [class_name for class_name in _class_names(by_image.values()) if class_name not in trained]
            layout.findings(name).add("unmatched_class", "classes that 'train' does not have", strangers)
    return layout


def _open_items(
    items: list[Item], split: ItemSource, read: Callable[[Path], Annotation], viewer_frame: bool
) -> ShapeSource:
    by_image = {item.image: read(item.labels) for item in items if item.labels}
    categories = categories_of(by_image.values())
    return ShapeSource(
        origin=split.origin, items=items, categories=categories, by_image=by_image, viewer_frame=viewer_frame
    )


def _class_names(annotations: Iterable[Annotation]) -> list[str]:
    return sorted({shape.name for annotation in annotations for shape in annotation.shapes})
