"""Join the label files of Pascal VOC, labelme or MOT into a split."""

from dataclasses import replace

import numpy as np

from detector.data.formats.sources import Annotation, ShapeSource
from detector.data.records import Findings, Images, Objects, Split, texts

_LEFT_OUT = {
    "not_a_box": "points, lines and other shapes that are no object's box, left out",
    "part_box": "boxes of an object's parts, left out",
    "grouped_shape": "polygons joined to the box of their group",
}
_BACKGROUND = Annotation("", (0, 0), [], [])


def read_shapes(source: ShapeSource, findings: Findings) -> Split:
    """The boxes are `xyxy`."""
    annotations = [source.annotations[item.labels] if item.labels else _BACKGROUND for item in source.items]
    for kind, message in _LEFT_OUT.items():
        places = [
            item.labels
            for item, annotation in zip(source.items, annotations, strict=True)
            for _ in range(annotation.left_out.count(kind))
        ]
        findings.add(kind, message, places, boxes=len(places))

    positions = {category.name: position for position, category in enumerate(source.categories)}
    shapes = [shape for annotation in annotations for shape in annotation.shapes]
    owners = np.repeat(np.arange(len(annotations)), [len(annotation.shapes) for annotation in annotations])
    xyxy = np.array([shape.xyxy for shape in shapes], np.float64).reshape(-1, 4)
    labels = np.array([positions[shape.name] for shape in shapes], np.int64)
    ignored = np.array([shape.ignored for shape in shapes], bool)
    images = Images.of_files([item.image for item in source.items], [annotation.size for annotation in annotations])
    videos, frames = ([annotation.frame[part] for annotation in annotations] for part in (0, 1))
    images = replace(images, videos=texts([str(video) for video in videos]), frames=np.array(frames, np.int64))
    message = "objects marked difficult or ignored, taken as crowd regions: not trained on, and no error if missed"
    findings.add("difficult_box", message, images.files[owners[ignored]])
    objects = Objects(owners, xyxy, labels, np.full(len(shapes), np.nan), ignored, ~ignored)
    return Split(findings.split, source.origin, images, objects, source.categories)
