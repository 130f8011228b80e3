"""Write one small set of boxes as each tool does."""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from detector.data.dataset import open_dataset

WIDTH, HEIGHT = 100, 80
NAMES = ["cat", "dog"]
BOX = ("dog", 60, 40, 20, 20)  # a class, then xywh


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, **options):
    """Each path has its own pixels."""
    pixels = np.random.default_rng(zlib.crc32(str(path).encode())).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    Image.fromarray(pixels).save(put(path, b""), **options)


def yolo(boxes=(BOX,), image=None):
    rows = [
        (NAMES.index(n), (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT) for n, x, y, w, h in boxes
    ]
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def voc(boxes=(BOX,), image="", extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax>"
        f"<ymax>{y + h}</ymax></bndbox></object>"
        for name, x, y, w, h in boxes
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>{image}</filename>{size}{objects}</annotation>"


def labelme(boxes=(BOX,), image="", extra=()):
    shapes = [{"label": n, "shape_type": "rectangle", "points": [[x, y], [x + w, y + h]]} for n, x, y, w, h in boxes]
    return json.dumps({"shapes": [*shapes, *extra], "imagePath": image, "imageHeight": HEIGHT, "imageWidth": WIDTH})


def coco(boxes_by_file):
    return json.dumps(
        {
            "images": [{"id": number, "file_name": file} for number, file in enumerate(boxes_by_file)],
            "categories": [{"id": number, "name": name} for number, name in enumerate(NAMES)],
            "annotations": [
                {"image_id": number, "category_id": NAMES.index(name), "bbox": xywh, "area": xywh[2] * xywh[3]}
                for number, boxes in enumerate(boxes_by_file.values())
                for name, *xywh in boxes
            ],
        }
    )


WRITERS = {".txt": yolo, ".xml": voc, ".json": labelme}


def labelled(image, labels, boxes=(BOX,)):
    picture(image)
    put(labels, WRITERS[Path(labels).suffix.lower()](boxes, Path(image).name))


def boxes_of(data):
    """By split and image stem."""
    dataset, found = open_dataset(data), {}
    for name, split in dataset.splits.items():
        found[name] = {}
        for position, file in enumerate(split.images.files):
            own = split.objects.of(position)
            rows = zip(own.labels, own.xywh.round(3).tolist(), strict=True)
            found[name][Path(file).stem] = [(dataset.classes[label].name, *xywh) for label, xywh in rows]
    return found


def counts(data):
    return {problem.kind: problem.count for problem in open_dataset(data).problems}
