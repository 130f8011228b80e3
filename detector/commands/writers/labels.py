"""Write predictions as a data set, for a labelling tool to correct or for `train` to learn from.

A run adds to the data set that the folder holds. It replaces no image, and no label that a user has corrected.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from detector.commands.writers.pictures import image_suffix, numbered, stem_of
from detector.commands.writers.staging import Staging
from detector.config.yaml_files import dump_yaml, read_yaml
from detector.errors import UserError
from detector.inference.results import Detection, Prediction
from detector.media.frames import Frame, Source
from detector.media.images import probe_image
from detector.ops.categories import Category, Id
from detector.viz.drawing import encode_image


class _Images:
    """An image that the data set has already keeps its name. Any other gets one that is free."""

    def __init__(self, staging: Staging, subfolder: str, existing: Iterable[Path]) -> None:
        self._staging = staging
        self._subfolder = subfolder
        self._existing = {path.stem.casefold() for path in existing}  # a label names its image by the stem alone
        self._added: set[str] = set()
        self._numbers: dict[Source, int] = {}  # so that all frames of a video share one

    def add(self, frame: Frame, pixels: np.ndarray) -> str:
        suffix = image_suffix(frame.source) if frame.number is None else ".jpg"
        copied = plain_file(frame.source, suffix) if isinstance(frame.source, Path) and frame.is_whole_file else None
        content = copied or encode_image(pixels, suffix)
        for number in count(self._numbers.get(frame.source, 1)):
            stem = numbered(stem_of(frame.source), number) + _ending(frame)
            name = f"{self._subfolder}{stem}{suffix}"
            if stem.casefold() in self._added:
                continue
            if stem.casefold() not in self._existing:
                self._staging.write(name, content, frame.source)
                break
            if _has_content(self._staging.folder.path / name, content):
                break
        self._numbers[frame.source] = number
        self._added.add(stem.casefold())
        return f"{stem}{suffix}"


def _ending(frame: Frame) -> str:
    """`train` knows the frames of one video by this."""
    if frame.number is not None:
        return f"_{frame.number:06}"
    return f".page{frame.page}" if frame.page else ""


def plain_file(source: Path, suffix: str) -> bytes | None:
    """A plain JPEG or PNG is copied. Anything that another tool might show differently is saved as the model saw it."""
    if source.suffix != suffix:
        return None
    probe = probe_image(source, decode=False)
    is_as_named = probe.format == Image.registered_extensions()[suffix.lower()]
    return source.read_bytes() if is_as_named and probe.orientation == 1 and probe.mode in ("RGB", "L") else None


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _other_classes(path: Path) -> UserError:
    return UserError(f"{path} has other classes than these weights, so their labels cannot mix. Choose another --out.")


class CocoImage(NamedTuple):
    """An image and its annotations, without the ids that follow from their order."""

    record: dict[str, Any]
    annotations: list[dict[str, Any]]
    video: str | None  # its name


def coco_index(images: Iterable[CocoImage], classes: Sequence[Category]) -> dict[str, Any]:
    records = []
    annotations: list[dict[str, Any]] = []
    video_ids: dict[str, int] = {}
    for image_id, image in enumerate(images, 1):
        record = image.record | {"id": image_id}
        if image.video is not None:
            record["video_id"] = video_ids.setdefault(image.video, len(video_ids) + 1)
        records.append(record)
        for annotation in image.annotations:
            annotations.append(annotation | {"id": len(annotations) + 1, "image_id": image_id})
    coco = {"info": {}, "images": records, "annotations": annotations, "categories": _coco_categories(classes)}
    if video_ids:
        coco["videos"] = [{"id": video_id, "name": name} for name, video_id in video_ids.items()]
    return coco


def _coco_categories(classes: Sequence[Category]) -> list[dict[str, Any]]:
    return [{"id": category.id, "name": category.name, "supercategory": ""} for category in classes]


def coco_annotation(category_id: Id, xywh: list[float], area: float, is_crowd: bool = False) -> dict[str, Any]:
    return {"category_id": category_id, "iscrowd": int(is_crowd), "bbox": xywh, "area": area}


def yolo_lines(labels: Iterable[int], xyxy: np.ndarray, image_width: int, image_height: int) -> str:
    fractions = xyxy / ([image_width, image_height] * 2)
    centres = (fractions[:, :2] + fractions[:, 2:]) / 2
    sides = fractions[:, 2:] - fractions[:, :2]
    lines = []
    for label, (x, y), (width, height) in zip(labels, centres, sides, strict=True):
        lines.append(f"{label} {x:.7f} {y:.7f} {width:.7f} {height:.7f}\n")
    return "".join(lines)


class CocoLabels:
    """Images beside one JSON file, as Roboflow has them. Frames of video get COCO-VID's keys."""

    INDEX = "_annotations.coco.json"

    def __init__(self, staging: Staging, classes: Sequence[Category]) -> None:
        folder = staging.folder
        folder.check(self.INDEX)
        self._staging = staging
        self._classes = classes
        self._earlier = self._read(folder.path / self.INDEX)
        self._added: list[tuple[Source, CocoImage]] = []
        # What is neither listed nor a user's is a drawn picture, which gives way to the image itself.
        existing = [path for path in folder.path.iterdir() if path.name in self._earlier or folder.is_taken(path.name)]
        self._images = _Images(staging, "", existing)

    def _read(self, path: Path) -> dict[str, CocoImage]:
        if not path.exists():
            return {}
        coco = json.loads(path.read_bytes())
        if coco["categories"] != _coco_categories(self._classes):
            raise _other_classes(path)
        videos = {video["id"]: video["name"] for video in coco.get("videos", [])}
        by_id = {}
        for record in coco["images"]:
            by_id[record["id"]] = CocoImage(record=record, annotations=[], video=videos.get(record.get("video_id")))
        for annotation in coco["annotations"]:
            by_id[annotation["image_id"]].annotations.append(annotation)
        return {image.record["file_name"]: image for image in by_id.values()}

    def add(self, frame: Frame, pixels: np.ndarray, prediction: Prediction) -> None:
        record = {"file_name": self._images.add(frame, pixels), "width": prediction.width, "height": prediction.height}
        video = None
        if frame.number is not None:
            record["frame_id"] = frame.number
            video = str(frame.source)
        annotations = [_annotation_of(detection) for detection in prediction.detections]
        self._added.append((frame.source, CocoImage(record=record, annotations=annotations, video=video)))

    def finish(self, left_out: Collection[Source]) -> None:
        added = {image.record["file_name"]: image for source, image in self._added if source not in left_out}
        if not added:
            return
        images = []
        videos: dict[str, str] = {}
        for name, image in (self._earlier | added).items():
            video = image.video and _video_name(videos, stem=name.rpartition("_")[0], source=image.video)
            images.append(image._replace(video=video))
        self._staging.write(self.INDEX, json.dumps(coco_index(images, self._classes)))


def _annotation_of(detection: Detection) -> dict[str, Any]:
    x0, y0, x1, y1 = detection.box
    width = round(x1 - x0, 2)
    height = round(y1 - y0, 2)
    return coco_annotation(detection.category_id, [x0, y0, width, height], width * height) | {"score": detection.score}


def _video_name(videos: dict[str, str], stem: str, source: str) -> str:
    """`videos` has the names so far, by the stem that a video's frames share. Two recordings of one camera get two."""
    if stem not in videos:
        videos[stem] = f"{source} ({stem})" if source in videos.values() else source
    return videos[stem]


class YoloLabels:
    """`images`, `labels` and `data.yaml`, as Ultralytics has them."""

    INDEX = "data.yaml"

    def __init__(self, staging: Staging, classes: Sequence[Category]) -> None:
        folder = staging.folder
        self._staging = staging
        self._names = [category.name for category in classes]
        if (folder.path / self.INDEX).exists():
            names = read_yaml(folder.path / self.INDEX).get("names")
            if names not in (self._names, dict(enumerate(self._names))):
                raise _other_classes(folder.path / self.INDEX)
        self._images = _Images(staging, "images/", [*folder.path.glob("images/*"), *folder.path.glob("labels/*")])
        self._is_empty = True

    def add(self, frame: Frame, pixels: np.ndarray, prediction: Prediction) -> None:
        stem = Path(self._images.add(frame, pixels)).stem
        lines = yolo_lines(prediction.class_ids, prediction.boxes, prediction.width, prediction.height)
        self._staging.write(f"labels/{stem}.txt", lines, frame.source, yields_to_user=True)
        self._is_empty = False

    def finish(self, left_out: Collection[Source]) -> None:
        if not self._is_empty:
            self._staging.write(self.INDEX, dump_yaml({"train": "images", "names": self._names}), yields_to_user=True)
