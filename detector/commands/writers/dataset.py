"""Write a data set as it was read, in the formats that `predict` writes."""

import json
import logging
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from detector.commands.writers.labels import (
    CocoImage,
    CocoLabels,
    YoloLabels,
    coco_annotation,
    coco_index,
    plain_file,
    yolo_lines,
)
from detector.commands.writers.pictures import image_suffix, numbered
from detector.commands.writers.staging import Staging
from detector.config.yaml_files import dump_yaml
from detector.data.formats.split_names import UNSPLIT
from detector.data.records import Dataset, Images, Split
from detector.ops.boxes import xywh_to_xyxy
from detector.runtime.console import progress_bar
from detector.viz.drawing import encode_image

log = logging.getLogger(__name__)


def write_coco(dataset: Dataset, staging: Staging) -> None:
    """A folder for each split, with its images beside one JSON file."""
    for split in dataset.splits.values():
        folder = _subfolder(split)
        images = []
        for position, name in _write_images(split, folder, staging):
            objects = split.objects.of(position)
            objects = objects.take(objects.usable | objects.crowd)
            rows = zip(objects.labels, objects.xywh.tolist(), objects.areas.tolist(), objects.crowd, strict=True)
            annotations = [coco_annotation(dataset.classes[label].id, *fields) for label, *fields in rows]
            height, width = split.images.sizes[position].tolist()
            record = {"file_name": name, "width": width, "height": height}
            video = split.images.videos[position] or None
            if video:
                record["frame_id"] = int(split.images.frames[position])
            images.append(CocoImage(record=record, annotations=annotations, video=video))
        staging.write(f"{folder}{CocoLabels.INDEX}", json.dumps(coco_index(images, dataset.classes)))


def write_yolo(dataset: Dataset, staging: Staging) -> None:
    """Boxes are clipped to their images, as Ultralytics drops an image with a box outside it."""
    spec: dict[str, object] = {}
    for split in dataset.splits.values():
        folder = _subfolder(split)
        for position, name in _write_images(split, f"images/{folder}", staging):
            objects = split.objects.of(position)
            objects = objects.take(objects.usable)
            height, width = split.images.sizes[position].tolist()
            xyxy = xywh_to_xyxy(objects.xywh).clip(0, [width, height] * 2)
            staging.write(f"labels/{folder}{Path(name).stem}.txt", yolo_lines(objects.labels, xyxy, width, height))
        spec["train" if split.name == UNSPLIT else split.name] = f"images/{folder}".rstrip("/")
    staging.write(YoloLabels.INDEX, dump_yaml(spec | {"names": [category.name for category in dataset.classes]}))

    if crowds := sum(int(split.objects.crowd.sum()) for split in dataset.splits.values()):
        log.warning(f"YOLO's format has no crowd or ignored regions, so {crowds:,} are left out. COCO's keeps them.")
    if any((split.images.videos != "").any() for split in dataset.splits.values()):
        log.warning("YOLO's format has no videos, so the frames are written as stills. COCO's keeps them.")


def _subfolder(split: Split) -> str:
    return "" if split.name == UNSPLIT else f"{split.name}/"


def _write_images(split: Split, folder: str, staging: Staging) -> Iterator[tuple[int, str]]:
    """Yields each image's position and name. The stems all differ, as a label file names its image by that alone."""
    taken: set[str] = set()
    last_numbers: dict[str, int] = {}
    with progress_bar(f"Writing {split.name}", len(split)) as advance:
        for position, file in enumerate(map(Path, split.images.files.tolist())):
            numbers = count(last_numbers.get(file.stem, 1))
            last_numbers[file.stem] = next(one for one in numbers if numbered(file.stem, one).casefold() not in taken)
            stem = numbered(file.stem, last_numbers[file.stem])
            taken.add(stem.casefold())
            suffix, content = _image_file(split.images, position, file)
            staging.write(f"{folder}{stem}{suffix}", content)
            yield position, f"{stem}{suffix}"
            advance()


def _image_file(images: Images, position: int, file: Path) -> tuple[str, bytes]:
    """An image of more than 8 bits is copied whatever its format, as saving it again would lose bits."""
    if not np.isnan(images.extents[position]).all() and images.apply_exif[position]:
        return file.suffix, file.read_bytes()
    suffix = image_suffix(file)
    return suffix, plain_file(file, suffix) or encode_image(images.read(position), suffix)
