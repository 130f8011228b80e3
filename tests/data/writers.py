"""Write one small set of boxes as each tool does."""

import json
import shutil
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


def picture(path, seed=None, **options):
    """Each path has its own pixels, unless a `seed` stands in for it."""
    pixels = np.random.default_rng(zlib.crc32(str(seed or path).encode())).integers(
        0, 256, (HEIGHT, WIDTH, 3), np.uint8
    )
    Image.fromarray(pixels).save(put(path, b""), **options)


def yolo(boxes=(BOX,), image=None, names=NAMES):
    rows = [
        (names.index(n), (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT) for n, x, y, w, h in boxes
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


def coco(boxes_by_file, names=NAMES):
    return json.dumps(
        {
            "images": [{"id": number, "file_name": file} for number, file in enumerate(boxes_by_file)],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
            "annotations": [
                {"image_id": number, "category_id": names.index(name), "bbox": xywh, "area": xywh[2] * xywh[3]}
                for number, boxes in enumerate(boxes_by_file.values())
                for name, *xywh in boxes
            ],
        }
    )


WRITERS = {".txt": yolo, ".xml": voc, ".json": labelme}


def labelled(image, labels, boxes=(BOX,)):
    picture(image)
    put(labels, WRITERS[Path(labels).suffix.lower()](boxes, Path(image).name))


FORMATS = ["coco", "yolo", "voc", "labelme"]


def batch(folder, boxes_by_stem, form, names=NAMES):
    """A source in one of `FORMATS`, or with no labels. A stem has the same pixels in every batch."""
    for stem, boxes in boxes_by_stem.items():
        picture(f"{folder}/{'images/' if form == 'yolo' else ''}{stem}.png", seed=stem)
        if form == "yolo":
            put(f"{folder}/labels/{stem}.txt", yolo(boxes, names=names))
        elif form in ("voc", "labelme"):
            suffix = ".xml" if form == "voc" else ".json"
            put(f"{folder}/{stem}{suffix}", WRITERS[suffix](boxes, f"{stem}.png"))
    if form == "yolo":
        put(f"{folder}/data.yaml", json.dumps({"train": "images", "names": names}))
    if form == "coco":
        by_file = {f"{stem}.png": boxes for stem, boxes in boxes_by_stem.items()}
        put(f"{folder}/_annotations.coco.json", coco(by_file, names))
    return folder


def zipped(folder):
    shutil.make_archive(folder, "zip", folder)
    shutil.rmtree(folder)
    return f"{folder}.zip"


def unknown_of(data):
    """The classes that are unknown in each training image, by its stem."""
    dataset = open_dataset(data)
    images = dataset.splits["train"].images
    rows = zip(images.files, images.unknown, strict=True)
    return {Path(file).stem: [dataset.classes[label].name for label in np.flatnonzero(row)] for file, row in rows}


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
