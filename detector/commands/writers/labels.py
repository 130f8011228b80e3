"""Write predictions as a data set, for a labelling tool to correct or for `train` to learn from."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detector.commands.writers.pictures import OutputFolder
from detector.config.yaml_files import dump_yaml
from detector.inference.results import Prediction
from detector.media.frames import Frame
from detector.media.images import probe_image
from detector.ops.categories import Category
from detector.viz.drawing import encode_image

COCO_FILE = "_annotations.coco.json"


def _save_image(folder: OutputFolder, subfolder: str, frame: Frame, pixels: np.ndarray) -> str:
    """A plain JPEG or PNG is copied. Anything that another tool might show differently is saved as the model saw it."""
    name = Path(folder.name_of(frame))
    if frame.number is not None:
        name = Path(folder.name_of_frame(frame))
    elif isinstance(frame.source, Path) and frame.page is None and frame.source.suffix == name.suffix:
        probe = probe_image(frame.source, decode=False)
        if (
            probe.orientation == 1
            and probe.mode in ("RGB", "L")
            and probe.format == Image.registered_extensions()[name.suffix.lower()]
        ):
            folder.write(f"{subfolder}{name}", frame.source.read_bytes())
            return name.name
    folder.write(f"{subfolder}{name}", encode_image(pixels, name.suffix))
    return name.name


class CocoLabels:
    """Images beside one JSON file, as Roboflow has them. Frames of video get COCO-VID's keys."""

    def __init__(self, folder: OutputFolder, classes: Sequence[Category]) -> None:
        folder.check(COCO_FILE)
        self.folder, self.videos = folder, dict[str, int]()
        categories = [{"id": own.id, "name": own.name, "supercategory": ""} for own in classes]
        self.coco: dict[str, Any] = {"info": {}, "images": [], "annotations": [], "categories": categories}

    def add(self, frame: Frame, pixels: np.ndarray, prediction: Prediction) -> None:
        number, annotations = len(self.coco["images"]) + 1, self.coco["annotations"]
        image = {"id": number, "file_name": _save_image(self.folder, "", frame, pixels)}
        if frame.number is not None:
            image |= {
                "video_id": self.videos.setdefault(str(frame.source), len(self.videos) + 1),
                "frame_id": frame.number,
            }
        self.coco["images"].append(image | {"width": prediction.width, "height": prediction.height})
        for found in prediction.detections:
            x0, y0, x1, y1 = found.box
            width, height = round(x1 - x0, 2), round(y1 - y0, 2)
            record = {"id": len(annotations) + 1, "image_id": number, "category_id": found.category_id, "iscrowd": 0}
            annotations.append(record | {"bbox": [x0, y0, width, height], "area": width * height, "score": found.score})

    def finish(self) -> None:
        videos = (
            {"videos": [{"id": number, "name": name} for name, number in self.videos.items()]} if self.videos else {}
        )
        self.folder.write(COCO_FILE, json.dumps(self.coco | videos).encode())


class YoloLabels:
    """`images`, `labels` and `data.yaml`, as Ultralytics has them."""

    def __init__(self, folder: OutputFolder, classes: Sequence[Category]) -> None:
        folder.check("data.yaml")
        self.folder, self.names = folder, [category.name for category in classes]

    def add(self, frame: Frame, pixels: np.ndarray, prediction: Prediction) -> None:
        name = _save_image(self.folder, "images/", frame, pixels)
        xyxy = prediction.boxes / ([prediction.width, prediction.height] * 2)
        boxes = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
        lines = [
            f"{label} {' '.join(f'{x:.7f}' for x in box)}\n"
            for label, box in zip(prediction.class_ids, boxes, strict=True)
        ]
        self.folder.write(f"labels/{Path(name).stem}.txt", "".join(lines).encode())

    def finish(self) -> None:
        self.folder.write("data.yaml", dump_yaml({"train": "images", "names": self.names}).encode())


LABEL_FORMATS = {"coco": CocoLabels, "yolo": YoloLabels}
