"""A small data set of coloured shapes, generated on first use."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from platformdirs import user_cache_path

from detector.runtime.files import write_json

SHAPES = ("circle", "square", "triangle")
SIDE = 160


def demo_folder() -> Path:
    folder = user_cache_path("detector", ensure_exists=True) / "demo-1"
    if not folder.is_dir():
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            generate(partial, {"train": 256, "valid": 64})
            partial.rename(folder)
        except OSError:
            shutil.rmtree(partial)
            if not folder.is_dir():  # otherwise another process made it first
                raise
    return folder


def generate(folder: Path, counts: dict[str, int], seed: int = 0) -> None:
    """Write the splits in Roboflow's layout."""
    random = np.random.default_rng(seed)
    for split, count in counts.items():
        (folder / split).mkdir(parents=True)
        images, annotations = [], list[dict[str, Any]]()
        for number in range(1, count + 1):
            image, objects = _scene(random)
            (folder / split / f"{number:04}.png").write_bytes(cv2.imencode(".png", image)[1].tobytes())
            images.append({"id": number, "file_name": f"{number:04}.png", "width": SIDE, "height": SIDE})
            for shape, box in objects:
                record = {"image_id": number, "category_id": shape + 1, "bbox": box, "area": box[2] * box[3]}
                annotations.append({"id": len(annotations) + 1, "iscrowd": 0} | record)
        categories = [{"id": number, "name": name} for number, name in enumerate(SHAPES, 1)]
        coco = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        write_json(folder / split / "_annotations.coco.json", coco)


def _scene(random: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, list[int]]]]:
    """Colour says nothing of the class, so the shapes themselves must be learnt."""
    image = cv2.resize(random.integers(10, 100, (4, 4, 3), np.uint8), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    objects: list[tuple[int, list[int]]] = []
    for _ in range(random.integers(3, 10)):
        radius = int(random.integers(10, 30))
        side = 2 * radius + 1
        x, y = random.integers(0, SIDE - side, 2).tolist()
        if any(x < ox + w and ox < x + side and y < oy + h and oy < y + side for _, (ox, oy, w, h) in objects):
            continue
        shape, colour = int(random.integers(len(SHAPES))), random.permutation([255, *random.integers(60, 256, 2)])
        right, bottom = x + side - 1, y + side - 1
        if SHAPES[shape] == "circle":
            cv2.circle(image, (x + radius, y + radius), radius, colour.tolist(), cv2.FILLED)
        elif SHAPES[shape] == "square":
            cv2.rectangle(image, (x, y), (right, bottom), colour.tolist(), cv2.FILLED)
        else:
            cv2.fillConvexPoly(image, np.array([(x + radius, y), (right, bottom), (x, bottom)]), colour.tolist())
        objects.append((shape, [x, y, side, side]))
    return image, objects
