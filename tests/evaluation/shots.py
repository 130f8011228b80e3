"""Generated pictures with their boxes, as cameras take them, and sets of them on disk."""

import json
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from detector.data.dataset import open_split

SIDE = 96
LOSSLESS = {"png": {}, "bmp": {}, "tiff": {"compression": "tiff_lzw"}, "webp": {"lossless": True, "method": 0}}
NAMINGS = {
    "random": lambda number, camera, random: random.bytes(4).hex(),
    "counted": lambda number, camera, random: f"{number:04}",
    "by class": lambda number, camera, random: f"{('disc', 'square')[number % 2]}_{number // 2:06}",
    "by camera": lambda number, camera, random: f"cam{camera}_frame_{number}",
    "phone": lambda number, camera, random: f"IMG_2025030{1 + number % 2}_{100000 + 37 * number}",
    "by day and hour": lambda number, camera, random: f"cam{camera}_{number // 12}_{number % 12}",
    "exported": lambda number, camera, random: f"{number}_png.rf.{random.bytes(8).hex()}",
}


class Shot(NamedTuple):
    picture: Image.Image
    boxes: list  # of xywh

    def mirrored(self):
        width = self.picture.width
        return Shot(self.picture.transpose(0), [(width - x - w, y, w, h) for x, y, w, h in self.boxes])

    def cropped(self, left, top, side):
        moved = [(x - left, y - top, w, h) for x, y, w, h in self.boxes]
        inside = [(x, y, w, h) for x, y, w, h in moved if 0 < x + w / 2 < side and 0 < y + h / 2 < side]
        return Shot(self.picture.crop((left, top, left + side, top + side)), inside)


def textured(random, width=SIDE, height=SIDE, contrast=1.0):
    """Texture at two scales, as photos have."""
    layers = [
        cv2.resize(random.normal(0, 1, (n * height // SIDE, n * width // SIDE, 3)), (width, height), interpolation=2)
        for n in (4, 12)
    ]
    return (contrast * (128 + 35 * layers[0] + 25 * layers[1])).clip(0, 255).astype(np.uint8)


def plain(random):
    return np.full((SIDE, SIDE, 3), random.integers(200), np.uint8)


def scattered(random, count, sizes=(8, 24), side=SIDE):
    return [
        (*random.integers(0, side - size, 2).tolist(), size, size) for size in random.integers(*sizes, count).tolist()
    ]


def shoot(background, boxes, random=None):
    """With `random`, the light changes a little and the sensor adds noise."""
    pixels = background.copy()
    for x, y, width, height in boxes:
        cv2.ellipse(pixels, ((x + width / 2, y + height / 2), (width, height), 0), (255, 255, 255), -1)
    if random is not None:
        pixels = (random.uniform(0.9, 1.1) * pixels + random.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
    return Shot(Image.fromarray(pixels), boxes)


def write(folder, shots, names=None, suffix="png"):
    """As one split in COCO's format."""
    folder = Path(folder)
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "circle"}]}
    for number, (picture, boxes) in enumerate(shots):
        name = f"{names[number] if names else number}.{suffix}"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(folder / name, **LOSSLESS.get(suffix, {"quality": 80}))
        coco["images"].append({"id": number, "file_name": name, "width": picture.width, "height": picture.height})
        coco["annotations"] += [{"image_id": number, "category_id": 1, "bbox": b, "area": b[2] * b[3]} for b in boxes]
    (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    return folder


def read(folder):
    return open_split(folder)[0].images
