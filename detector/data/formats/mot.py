"""MOTChallenge folders: a video is `NAME/img1/000001.jpg` and so on, with its boxes in `NAME/gt/gt.txt`."""

from collections import defaultdict
from pathlib import Path

from detector.data.formats.sources import Annotation, Item, Layout, Shape, ShapeSource
from detector.data.formats.split_names import path_split, settle
from detector.data.formats.text import read_lines
from detector.data.formats.walk import files_in, is_image
from detector.errors import UserError, brief
from detector.ops.categories import Category, class_name

_PATTERNS = "gt/gt.txt", "*/gt/gt.txt", "*/*/gt/gt.txt"


def from_mot(root: Path) -> Layout | None:
    files = sorted(file for pattern in _PATTERNS for file in root.glob(pattern))
    if not files:
        return None
    layout, annotations = Layout(), dict[Path, Annotation]()
    by_split: dict[str, list[Item]] = defaultdict(list)
    for file in files:
        video = file.parent.parent
        frames = {int(image.stem): image for image in _frames(video, layout)}
        shapes = _read_boxes(file)
        lost = [f"frame {number} of {video.name}" for number in shapes if number not in frames]
        boxes = sum(len(own) for number, own in shapes.items() if number not in frames)
        layout.findings().add("missing_image", "frames with boxes and no image, left out", lost, boxes)
        for number, image in sorted(frames.items()):
            annotations[image] = Annotation("", (0, 0), shapes.get(number, []), [], (video.resolve().name, number))
            by_split[path_split(video.relative_to(root).parts[:-1])].append(Item(image, image))
    unlabelled = [own.parent for pattern in ("*/img1", "*/*/img1") for own in root.glob(pattern)]
    unlabelled = [video for video in sorted(unlabelled) if video / "gt/gt.txt" not in files]
    layout.findings().add("unlisted_image", "videos with no gt/gt.txt, left out", unlabelled)

    shapes_of_all = [shape for annotation in annotations.values() for shape in annotation.shapes]
    names = sorted({shape.name for shape in shapes_of_all})
    categories = [Category(number, name) for number, name in enumerate(names, 1)]
    for own, name in settle(by_split).items():
        layout.sources[name] = ShapeSource(root, by_split[own], categories, annotations, viewer_frame=False)
    return layout


def _frames(video: Path, layout: Layout) -> list[Path]:
    images = list(filter(is_image, files_in([video / "img1"])))
    if not (numbered := [image for image in images if image.stem.isdecimal()]):
        raise UserError(f"{video} has MOT labels, but no frames named by their number, such as img1/000001.jpg.")
    layout.findings().add("unlisted_image", "images with no frame number, left out", sorted({*images} - {*numbered}))
    return numbered


def _read_boxes(file: Path) -> dict[int, list[Shape]]:
    """A line is frame, track, x, y, width, height, then 0 for a box to ignore, then any class and visibility."""
    labels = file.with_name("labels.txt")  # as CVAT writes it
    names = [class_name(line) for line in read_lines(labels)] if labels.exists() else []
    shapes = defaultdict(list)
    for number, line in enumerate(read_lines(file), 1):
        if not line.strip():
            continue
        try:
            frame, _, x, y, width, height, *rest = map(float, line.replace(",", " ").split())
            # MOT15's ten columns end in world coordinates, and have no class.
            label = int(rest[1]) if 2 <= len(rest) <= 3 and rest[1] > 0 else 1
            name = names[label - 1] if names else "pedestrian" if label == 1 else f"class_{label}"
            shapes[int(frame)].append(Shape(name, (x, y, x + width, y + height), ignored=rest[:1] == [0]))
        except (ValueError, IndexError, OverflowError):
            wanted = "`frame, id, x, y, width, height, flag, class, visibility`, with a class that exists"
            raise UserError(f"{file}, line {number}: {brief(line)} is not {wanted}.") from None
    return shapes
